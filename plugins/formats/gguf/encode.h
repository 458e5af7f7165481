/* The types that GGUF stores tensors in. */
#ifndef PLUGINS_FORMATS_GGUF_ENCODE_H
#define PLUGINS_FORMATS_GGUF_ENCODE_H

#include <trainhost/base.h>

struct encoding {
    const char *name;  /* as --dtype has it */
    int32_t number;    /* the specification's, for a tensor of this type */
    int32_t file_type; /* and for a file that has mostly such tensors */
    int64_t block, block_bytes;
    /* False if a value is too large for the type, or is not a number. */
    bool (*encode)(const float *values, int64_t count, uint8_t *bytes);
};

enum { FLOAT32, FLOAT16, BFLOAT16, Q8_0, Q4_0, ENCODINGS };

extern const struct encoding encodings[ENCODINGS];

/* `count` is whole blocks, in both. */
int64_t encoded_bytes(const struct encoding *type, int64_t count);
bool encode_in_parallel(const struct encoding *type, const float *values, int64_t count,
                        uint8_t *bytes);

#endif
