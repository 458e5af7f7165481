/* Whose vocabulary limits the ids. It is inline since not every processor links the common code. */
#ifndef PLUGINS_DATA_COMMON_VOCABULARY_H
#define PLUGINS_DATA_COMMON_VOCABULARY_H

#include <trainhost/data.h>

/* What to do about an id past the limit of its field: `usual`, unless that limit is the vocabulary
 * of an objective's other model, which no key of `model` can raise. */
static inline const char *id_remedy(const th_data_request *request, int64_t limit,
                                    const char *usual)
{
    if (limit >= th_config_integer(request->model, "vocab_size"))
        return usual;
    return "that is the limit of the objective's other model, such as its teacher, so name one "
           "that has this token";
}

#endif
