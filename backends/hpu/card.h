/* A card at work: recipes run for real, through memories of the modelled sizes. */
#ifndef BACKENDS_HPU_CARD_H
#define BACKENDS_HPU_CARD_H

#include "../common/sim/computer.h"
#include "recipe.h"

enum memory { STATES, BLOCKS, ARENA, SRAM, REGISTERS, TERMS, MEMORIES };

/* The first three memories are HBM. Terms are results on their way to being added to a sum. */
struct card {
    struct computer *computer;
    const th_job *job;
    const struct recipe *recipes;
    /* The host holds in fp32 what the card would in bf16, so it spreads addresses by this. */
    int64_t spread;
    int64_t bytes[MEMORIES], most_tasks;
    char *memories[MEMORIES];
    char **states;
    double *ends;
};

/* Takes no memory. Returns how much card_load would. */
int64_t card_plan(struct card *card, struct computer *computer, const th_job *job,
                  const struct recipe *recipes);
/* Unload it even after a failure. */
th_status card_load(struct card *card, th_error *error);
void card_unload(struct card *card);

th_status card_run(const struct card *card, int program, const void *inputs, void *outputs,
                   th_error *error);

#endif
