/* The keys that the core itself declares. Plugins declare the rest. */
#ifndef CORE_PARAMS_KEYS_H
#define CORE_PARAMS_KEYS_H

#include <trainhost/private/sections.h>

extern const th_key section_keys[], run_keys[], model_keys[], input_keys[];

th_params_layout params_layout(void);

/* The tables of `runconfig`: the core's, and those of the rendezvous, reporter and dialect plugins;
 * then `more`, which may be null. Null without memory. */
const th_key *const *run_key_tables(th_arena *arena, const th_key *more);

#endif
