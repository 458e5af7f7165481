/* All that a definition says of encoding and decoding. It does not change once it is read. */
#ifndef PIPELINE_STAGES_H
#define PIPELINE_STAGES_H

#include "added.h"
#include "files/source.h"
#include "models/bpe.h"
#include "models/unigram.h"
#include "models/wordpiece.h"

/* What the post-processor does to offsets. */
struct trimming {
    bool trims, spares_prefix;
};

/* Starts zeroed. Its memory is the reader's arena, but for the steps. */
struct stages {
    struct added_tokens added;
    struct steps normalizer, pre_tokenizer;
    struct vocabulary vocabulary;
    struct bpe bpe; /* unless the model is one of the next two */
    struct wordpiece wordpiece;
    struct unigram unigram;
    struct trimming trimming;
    struct span *decoded; /* by id */
};

th_status stages_read(struct reader *reader, const struct source *source, struct stages *stages);

#endif
