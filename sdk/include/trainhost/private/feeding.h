/* From the rows of a micro-batch to a program's input ports, by each port's source and axis. */
#ifndef TRAINHOST_PRIVATE_FEEDING_H
#define TRAINHOST_PRIVATE_FEEDING_H

#include <trainhost/objective.h>

/* One process's part of a global batch. */
typedef struct th_rows {
    const th_field *fields; /* as the data processor has them */
    int field_count, sequences;
    char *const *data;      /* by field: dense, [count, ...] */
    const int64_t *lengths; /* [count, sequences], if they are packed */
    const double *totals;   /* by field: the sum of weights over the global batch */
    int64_t first, count;   /* where these lie in the global batch; there may be none */
    int64_t global_count;
    const int64_t *prefixes; /* [count], as th_data_table.prefix_length; null unless shared */
} th_rows;

/* So many of those rows from `first` on, and then padding up to `slots`. */
typedef struct th_micro_batch {
    th_rows batch;
    int64_t first, count, slots;
    int64_t tokens; /* that hold the packed sequences; 0 if they are not packed */
    int32_t random_key[2];
    const th_binding *bindings; /* or null */
    bool continues;             /* it is not the first of its batch */
} th_micro_batch;

/* The fields that a program of `request` takes from the data, each with one sample's shape. */
TH_API th_status th_list_fields(th_arena *arena, const th_program *program, th_build request,
                                th_field **fields, int *count, th_error *error);
/* The size of one sample's field. */
TH_API int64_t th_field_bytes(const th_field *field);
/* Of a weights field, over the global batch. */
TH_API double th_field_total(const th_rows *batch, const char *field);
/* How many tokens the micro-batch's sequences take up when they are packed. */
TH_API int64_t th_packed_tokens(const th_micro_batch *m);
/* A field of one of the rows that breaks the rules of th_data_table.prefix_length, or null. */
TH_API const th_field *th_unshareable_field(const th_rows *batch, int64_t row);
/* The memory bound to this name, or null. */
TH_API void *th_bound(const th_binding *bindings, const char *name);
/* An input that neither the batch nor a binding fills, or null. The optimizer fills its own
 * inputs in a program that `updates`. */
TH_API const th_port *th_unfed_input(const th_micro_batch *m, const th_program *program,
                                     bool updates);
/* Leaves alone an input that is the caller's and is not bound, such as the optimizer's. */
TH_API void th_fill_inputs(const th_micro_batch *m, const th_program *program, char *block);

#endif
