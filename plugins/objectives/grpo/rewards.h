/* The rewards that objective.reward lists. A completion's reward is their weighted sum. */
#ifndef PLUGINS_OBJECTIVES_GRPO_REWARDS_H
#define PLUGINS_OBJECTIVES_GRPO_REWARDS_H

#include <jansson.h>
#include <trainhost/objective.h>

#define BUILT_IN_REWARDS "exact_match|number|regex|json"

enum { MAX_REWARDS = 8 };

/* The keys of a reward that is written as a map. */
extern const th_key reward_keys[];

struct score {
    double total;
    double parts[MAX_REWARDS]; /* before their weights */
};

struct rewards;

/* `given` outlives them. Reports every fault; destroy them in any case. */
th_status rewards_create(const th_host *host, const th_config *given, struct rewards **rewards,
                         th_error *error);
void rewards_destroy(struct rewards *rewards);
int rewards_count(const struct rewards *rewards);
/* Such as "json", or "json_2" for a second of that kind. */
const char *reward_name(const struct rewards *rewards, int number);
/* Refuses a prompt whose row lacks what a built-in reward needs. */
th_status rewards_check(const struct rewards *rewards, const th_prompt *prompt, th_error *error);
/* `completions` and `scores` are [step->rows, each]. */
th_status rewards_score(struct rewards *rewards, const th_step *step, int each,
                        const th_completion *completions, struct score *scores, th_error *error);

/* What a command is sent: the prompt's row, with the completion. Null for no memory. */
json_t *describe_completion(const th_prompt *prompt, const th_completion *completion);
/* Writes ASCII alone, so that the model's text can neither break the line nor steer a terminal.
 * Frees `value`. False if that is null, or memory has run out. */
bool write_json_line(FILE *stream, json_t *value);

#endif
