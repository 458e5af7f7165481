/* Offering and filling the fields of `embed`. */
#include "texts.h"

/* A hash goes as floats, each of which holds so many bits exactly. */
enum { HASH_PARTS = 2, PART_BITS = 24 };

th_status texts_match_fields(const th_config *params, const th_field *fields, int count,
                             int *numbers, th_error *error)
{
    th_field offered[TEXT_FIELDS] = {PAIR_OFFER,
                                     {"prompt_lengths", TH_ROLE_FEATURES},
                                     {"text_hashes", TH_ROLE_FEATURES},
                                     {"text_weights", TH_ROLE_WEIGHTS},
                                     {"label_weights", TH_ROLE_WEIGHTS},
                                     {"labels", TH_ROLE_FEATURES}};
    offered[PAIR_TYPES].optional = true;
    return th_match_fields(params, fields, count, offered, TEXT_FIELDS, numbers, error);
}

void texts_write_facts(const int *numbers, void *const *buffers, int64_t place,
                       struct text_facts facts)
{
    float *parts = (float *)buffers[numbers[TEXT_HASHES]] + place * HASH_PARTS;
    for (int i = 0; i < HASH_PARTS; i++)
        parts[i] = (float)(facts.hash >> (i * PART_BITS) & ((1U << PART_BITS) - 1));
    ((float *)buffers[numbers[PROMPT_LENGTHS]])[place] = (float)facts.prompt_length;
    ((float *)buffers[numbers[TEXT_WEIGHTS]])[place] = facts.weight;
}
