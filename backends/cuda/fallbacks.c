/* Counting the nodes that miss their fast kernel, so that a slow run says why it is slow. */
#include "device.h"

/* Its place in the list, which is at the end if the op is new. */
static int entry_of(struct fallbacks *f, th_op op)
{
    int i = 0;
    while (f->list[i].nodes && f->list[i].op != op)
        i++;
    f->list[i].op = op;
    return i;
}

void count_fallback(th_device *d, th_op op, const char *cause)
{
    struct fallbacks *f = &d->fallbacks;
    int i = entry_of(f, op);
    if (f->list[i].nodes++ == 0)
        snprintf(f->causes[i].text, sizeof f->causes[i].text, "%s", cause);
}

static void count_slow_layers(th_device *d)
{
    for (const struct routine *r = d->routines; r < d->routines + d->routine_count; r++) {
        for (int n = 0; n < r->program->node_count; n++) {
            const th_node *node = r->program->nodes[n];
            const char *cause = is_grouped(node)      ? why_grouped_is_slow(d, node)
                                : is_delta_rule(node) ? why_delta_is_slow(node)
                                                      : NULL;
            if (cause)
                count_fallback(d, node->op, cause);
        }
    }
}

/* They need no cause: the params asked for the lowering, or the self-test has warned of it. */
void list_fallbacks(th_device *d)
{
    struct fallbacks fresh = {0};
    for (th_op op = 0; op < TH_OP_END; op++)
        if (d->fallbacks.declined[op])
            fresh.list[entry_of(&fresh, op)].nodes = d->fallbacks.declined[op];
    d->fallbacks = fresh;
    count_slow_attention(d);
    if (d->job->mixed_precision)
        count_slow_layers(d);
}

void log_fallbacks(th_device *d)
{
    struct fallbacks *f = &d->fallbacks;
    for (int i = 0; f->list[i].nodes; i++) {
        if (f->causes[i].text[0])
            d->host->log(TH_WARNING, "%s runs on a slow kernel in %d node(s): %s",
                         th_op_name(f->list[i].op), f->list[i].nodes, f->causes[i].text);
        f->causes[i].text[0] = '\0';
    }
}
