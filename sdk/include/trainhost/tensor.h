/* Types, shapes and strided views of buffers. */
#ifndef TRAINHOST_TENSOR_H
#define TRAINHOST_TENSOR_H

#include <trainhost/text.h>

#define TH_MAX_RANK 6

/* Arithmetic is on TH_F32. TH_I32 holds indices. A copy converts between any two of the first
 * three. The others are quantised: a copy expands them to TH_F32, or leaves them as they are. A
 * copy also quantises TH_F32 to TH_Q8. */
typedef enum th_type { TH_F32, TH_BF16, TH_I32, TH_Q8, TH_NF4 } th_type;

/* A quantised tensor is a row of blocks, each for this many elements in row-major order. The last
 * block is padded with zeros. A block's scale is the largest magnitude among its elements. */
#define TH_QUANTIZED_BLOCK 64

/* An element is scale * (code / 127). */
typedef struct th_q8_block {
    float scale;
    int8_t codes[TH_QUANTIZED_BLOCK];
} th_q8_block;

/* 4-bit NormalFloat, with the codes and scales of bitsandbytes. An element is scale *
 * th_nf4_values[code]. A byte holds two codes, the first in its high bits. */
typedef struct th_nf4_block {
    float scale;
    uint8_t codes[TH_QUANTIZED_BLOCK / 2];
} th_nf4_block;

TH_API const float th_nf4_values[16];

typedef struct th_shape {
    int rank;
    int64_t dims[TH_MAX_RANK]; /* each at least 1 */
} th_shape;

/* TH_SHAPE(4, 256) is a th_shape. */
#ifdef __cplusplus
extern "C++" template <typename... Lengths> constexpr th_shape th_shape_of(Lengths... lengths)
{
    return th_shape{sizeof...(lengths), {static_cast<int64_t>(lengths)...}};
}
#define TH_SCALAR th_shape_of()
#define TH_SHAPE(...) th_shape_of(__VA_ARGS__)
#else
#define TH_SCALAR ((th_shape){0, {0}})
#define TH_SHAPE(...) ((th_shape){TH_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#endif

/* Element (i, j, ...) is at offset + i * strides[0] + j * strides[1] + ... elements into the
 * buffer. A transpose swaps strides, a broadcast has a stride of 0, and a slice has an offset. */
typedef struct th_tensor {
    th_type type;
    int32_t buffer;
    th_shape shape;
    int64_t strides[TH_MAX_RANK];
    int64_t offset; /* 0 in every output, and for a backend that does not claim TH_OP_SLICE */
    TH_RESERVED(4);
} th_tensor;

typedef const th_tensor *th_value;

/* The size of `count` elements, in whole blocks if quantised; and how many fit in a size. */
TH_API int64_t th_bytes_of(th_type type, int64_t count);
TH_API int64_t th_count_of(th_type type, int64_t bytes);
TH_API int64_t th_type_bytes(th_type type); /* of one element, or of one block */
TH_API bool th_is_quantized(th_type type);
TH_API const char *th_type_name(th_type type);
TH_API int64_t th_elements(th_shape shape);
TH_API bool th_same_shape(th_shape a, th_shape b);
TH_API th_text th_shape_text(th_shape shape); /* "[4, 256]" */

/* The length of an axis; -1 is the last. An axis that the value lacks has length 1. */
TH_API int64_t th_dim(th_value value, int axis);
/* Whether the elements lie in row-major order with no gaps and no repeats. A slice may be dense
 * and yet cover only part of its buffer. */
TH_API bool th_is_dense(th_value value);
TH_API th_tensor th_dense_tensor(th_type type, th_shape shape);
/* Where the element with this row-major index is, in elements from the value's first. */
TH_API int64_t th_element_offset(th_value value, int64_t index);
/* The address of a value's first element, given that of its buffer. */
TH_API const void *th_first_element(th_value value, const void *buffer);

TH_API float th_bf16_to_float(uint16_t value);
TH_API uint16_t th_float_to_bf16(float value); /* to the nearest, ties to even */

/* IEEE half precision, which files may hold but graphs do not. */
TH_API float th_f16_to_float(uint16_t value);
TH_API uint16_t th_float_to_f16(float value);

/* One element of an array of any type. */
TH_API double th_read_element(th_type type, const void *data, int64_t index);
/* Converting arrays of any type but TH_I32. `data` starts a block; th_from_floats may write over
 * `values`, if that has room for whole blocks. Expanding quantised data and quantising it again
 * gives the same values. */
TH_API void th_to_floats(th_type type, const void *data, int64_t count, float *values);
TH_API void th_from_floats(th_type type, const float *values, int64_t count, void *data);

#endif
