/* What the files of th_merge_matmuls share. */
#ifndef SDK_PASSES_MERGER_H
#define SDK_PASSES_MERGER_H

#include "fuser.h"

enum { MOST_PARTS = 4 };
/* Adapters are put side by side only if together they are this much narrower than the input. */
enum { THIN = 4 };

/* One of the matmuls. */
struct part {
    const th_node *node;
    th_value weight, bias;  /* as states */
    th_value columns;       /* what becomes a slice of the whole: the result, or its gradient */
    const th_node *rope;    /* between the matmul and attention, or null */
    const th_node *adapter; /* the linear node that makes its addend, or null */
    int64_t first, width;
};

struct merger {
    struct fuser f;
    const th_job *job;
    struct part parts[MOST_PARTS]; /* in the order of their states, in both passes */
    int count;
    int64_t rows, width;
    struct kept_constant *constants; /* a list, which the model's blocks share */
};

#define EACH_PART(p, m)                                                                            \
    for (const struct part *(p) = (m)->parts; (p) < (m)->parts + (m)->count; (p)++)

static inline bool is_accepted(const struct merger *m, const th_node *node)
{
    return m->f.accepts(m->f.context, node);
}

static inline bool is_whole(const struct merger *m, th_value x, th_space space)
{
    const th_buffer *buffer = th_buffer_of(m->f.r, x);
    return buffer->space == space && th_is_dense(x) &&
           th_bytes_of(x->type, th_elements(x->shape)) == buffer->bytes;
}

static inline th_tensor dense_view(th_value x, th_shape shape)
{
    th_tensor view = th_dense_tensor(x->type, shape);
    view.buffer = x->buffer;
    return view;
}

/* ---- merge.c */

bool is_plain_linear(const th_node *node);
/* The state that x is, or is a cast of. Else null. */
th_value state_behind(const struct merger *m, th_value x);
/* Turns a view of a part into one of the whole. False if an axis runs on from row to row. */
bool slice_of_whole(const struct merger *m, const struct part *p, th_value whole, th_tensor *view);
/* Whether the backend takes each reader of the parts' columns with a slice of the whole instead. */
bool readers_take_slices(const struct merger *m, th_value whole);
void give_readers_slices(const struct merger *m, th_value whole);

/* ---- merge_adapters.c */

/* If a linear node's addend is another's result, as a LoRA adapter's is, that node. Else null. */
const th_node *adapter_of(const struct merger *m, const th_node *node);
/* Puts before `at` one matmul for the parts' adapters, which writes `change`. Returns false, and
 * does nothing, if they are unlike or the backend declines. */
bool merge_adapters(struct merger *m, const th_node *at, th_value change);

#endif
