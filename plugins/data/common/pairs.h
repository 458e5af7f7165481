/* One text or two, between the tokenizer's special tokens. A frame with no `separator` is a
 * decoder's: each text has the start and end tokens that the tokenizer adds, if any. */
#ifndef PLUGINS_DATA_COMMON_PAIRS_H
#define PLUGINS_DATA_COMMON_PAIRS_H

#include <trainhost/data.h>
#include <trainhost/random.h>

/* The first fields that a processor for an encoder offers. */
enum { PAIR_IDS, PAIR_MASK, PAIR_TYPES, PAIR_FIELDS };
#define PAIR_OFFER                                                                                 \
    {"input_ids", TH_ROLE_IDS}, {"attention_mask", TH_ROLE_WEIGHTS},                               \
    {                                                                                              \
        "token_type_ids", TH_ROLE_IDS                                                              \
    }

/* Those of pre-training, where the last is optional; of questions and answers; and of tags. */
enum { MASKED_LABELS = PAIR_FIELDS, MASKED_WEIGHTS, MASKED_NEXT, MASKED_FIELDS };
enum { SPAN_LABELS = PAIR_FIELDS, SPAN_WEIGHTS, SPAN_FIELDS };
enum { TAG_LABELS = PAIR_FIELDS, TAG_WEIGHTS, TAG_FIELDS };
extern const th_field masked_offer[MASKED_FIELDS], span_offer[SPAN_FIELDS], tag_offer[TAG_FIELDS];

/* The random numbers that mask one sample. */
th_random_run masking_run(uint64_t seed, bool training, int64_t index, int64_t epoch);

struct pair {
    const int32_t *ids[2]; /* the second is null for one text */
    int64_t counts[2];
};

/* Whether vocab_file is not there, and nothing has taken its place. */
bool pair_lacks_vocabulary(const th_data_request *request);
/* Refuses a tokenizer that has no such special tokens; one that is lacking is TH_NOT_FOUND. */
th_status pair_check_tokenizer(const th_data_request *request, th_error *error);

/* The tokenizer's, or a decoder's if the model needs none and the tokenizer adds none. */
th_frame pair_frame(const th_data_request *request);

/* The special tokens around one text or two, and where the second text starts. */
int64_t pair_overhead(const th_frame *frame, bool two);
int64_t pair_second_start(const th_frame *frame, int64_t first_count);

/* Shortens the texts until they fit with their special tokens, the longer first, as `tokenizers`
 * does. */
void pair_truncate(const th_frame *frame, struct pair *pair, int64_t length);

/* Fills the three fields, of which `numbers` gives the buffers, and pads them with zeros. The
 * number of the token types may be -1, for none. */
void pair_write(const th_frame *frame, struct pair pair, int64_t length, const int *numbers,
                void *const *buffers);

/* Gives a view the same ids, without padding. */
th_status pair_view(const th_frame *frame, struct pair pair, th_arena *arena, th_sample_view *view,
                    th_error *error);

#endif
