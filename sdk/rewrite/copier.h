/* Making programs out of the nodes of a finished one. Calls do nothing once memory has run out, so
 * check the arena at the end. */
#ifndef SDK_REWRITE_COPIER_H
#define SDK_REWRITE_COPIER_H

#include "../graph/internal.h"

#include <trainhost/private/rewrite.h>

struct copier {
    th_arena *arena; /* the new job's */
    const th_program *from;
    int32_t *numbers; /* for each of its buffers, the new number plus 1, or 0 */
    th_program to;
    const th_node **nodes;
    const th_buffer **buffers;
    const th_port **inputs, **outputs;
};

/* A job with the same states and no programs, or null. */
th_job *copy_states(const th_job *job);

struct copier copier_create(th_job *job, const th_program *from);

/* Adds a buffer, and returns its number. */
int32_t copier_buffer(struct copier *c, th_buffer buffer);
/* From now on, a new buffer stands for an old one. Any other is copied as it is, with its port. */
void copier_replace(struct copier *c, int32_t old, th_buffer buffer);
/* Adds an output port at the end of the block, and returns its buffer. */
int32_t copier_output(struct copier *c, th_type type, int64_t bytes);

/* The new number of an old buffer. */
int32_t copier_number(struct copier *c, int32_t old);
void copier_node(struct copier *c, const th_node *node);
/* Adds a copy between two new buffers of one size, in the scope and phase of `like`. */
void copier_copy(struct copier *c, const th_node *like, th_type type, int32_t from, int32_t to);

/* The program so far, or null. The copier starts another. */
const th_program *copier_finish(struct copier *c);

#endif
