/* The inside of a th_rewriter, shared by its edits and by what runs it on a program or a graph. */
#ifndef SDK_PASSES_REWRITER_H
#define SDK_PASSES_REWRITER_H

#include <trainhost/rewrite.h>

/* A handle points at one of these. A dropped node stays in the list, so walks can go on from it. */
struct entry {
    th_node node;
    const th_node *original; /* null once it differs from the original program's */
    th_node *in_graph;       /* in a graph: its own copy, which its values point to */
    struct entry *previous, *next;
    int place;
    bool dropped;
};

/* What is known of a buffer while a program is being exported. It is all zeros at other times. */
struct use {
    bool used, written, read_old; /* read_old: read with no writer before it */
    int32_t number;               /* in the new program */
};

/* A buffer, and the nodes that use it. */
struct storage {
    const th_buffer *buffer;
    const th_buffer *original; /* null if it is new */
    const void *data;          /* of a constant */
    struct entry *writer;
    struct entry **readers;
    int reader_count, reader_capacity;
    struct use use;
};

struct th_rewriter {
    th_arena arena;
    const th_program *from; /* or null, and then: */
    th_graph *graph;
    struct entry *building; /* the builder's nodes go before this */
    bool *states_in_use;    /* by the job's programs; null until it is needed */
    struct entry ends;      /* the list is a ring through this */
    struct storage *storages;
    int buffer_count, buffer_capacity;
    int64_t state_count; /* above the number of every state that a buffer is */
    const th_port **new_outputs;
    int new_output_count;
    int64_t output_end; /* where the next new output goes, or -1 if that must be worked out */
    th_tensor poison;   /* what a new value is once memory has run out */
};

static inline struct entry *entry_of(const th_node *node)
{
    union {
        const th_node *node;
        struct entry *entry;
    } handle = {node};
    return handle.entry;
}

/* ---- rewriter.c */

/* Indexes the program. False if memory has run out; free the arena either way. */
bool rewriter_open(th_rewriter *r, const th_program *program);
/* Indexes a node of the graph, and puts it before `building`. */
void rewriter_add_node(th_rewriter *r, th_node *node);
/* Memory has run out, or the graph has failed. */
bool has_stopped(const th_rewriter *r);

/* ---- rewrite_graph.c */

/* A copy in the graph's arena, which becomes the producer of its output. */
th_node *graph_keep_node(th_graph *g, const th_node *node);
th_value graph_same_view(th_graph *g, th_value x, th_value storage);
void graph_retype_weight(th_rewriter *r, th_value x, th_type type);
/* Whether x is the loss or a state's new value, which no node need read. */
bool graph_holds(const th_graph *g, th_value x);

#endif
