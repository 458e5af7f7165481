/* Our own kernels, as the host code calls them. A launch only queues its work, and leaves any
 * failure to cudaGetLastError. On a null queue it loads its kernels, and runs none. Every pointer
 * is to device memory, aligned to 16 bytes. */
#ifndef CUDA_KERNELS_H
#define CUDA_KERNELS_H

#include <trainhost/ops.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CUstream_st *queue; /* a cudaStream_t */

/* Numbers to read, in fp32 or bf16. */
struct source {
    const void *data;
    bool bf16;
};

/* A result goes to each of these that is not null. */
struct target {
    float *fp32;
    uint16_t *bf16;
};

/* The inputs of random.h's draw. */
struct draw {
    const int32_t *key, *rows;
    uint32_t stream;
    float rate; /* of dropout */
};

/* ---- elementwise.cu */

/* A kernel that is given `sum_parts`, [column_parts(rows), columns], also writes there the sums of
 * y's columns over each chunk of rows. */
int64_t column_parts(int64_t rows);

/* An elementwise primitive. The layouts have one shape, of rank 1 or more. */
struct map {
    th_op op;
    struct source inputs[3];
    th_tensor layouts[3];
    struct target y;
};

/* y = f(x) * factor. With a dy, y = dy * factor * f'(x) and dfactor = dy * f(x). A null factor
 * is 1.
 */
struct activation {
    uint32_t kind;
    struct source x, factor, dy;
    struct target y, dfactor;
    int64_t rows, columns;
    int64_t pitches[4]; /* between the rows of x, factor, dy, and both results */
    float *sum_parts;
};

void launch_map(queue q, const struct map *map);
/* y = x if the condition is not 0, else zeros. Where y is x, the first case touches no memory. */
void launch_keep_or_clear(queue q, const float *condition, const float *x, float *y, int64_t count);
/* A copy to or from int32. */
void launch_convert(queue q, const void *x, th_value layout, void *y, th_type type);
void launch_activation(queue q, const struct activation *activation);
/* Without an x, the random numbers themselves. */
void launch_dropout(queue q, struct draw draw, struct source x, struct target y, th_shape shape,
                    float *sum_parts);
/* The last `unturned` heads are copied, unless y is x. */
void launch_rope(queue q, struct source x, const float *cosines, const float *sines, float turn,
                 struct target y, th_shape shape, int64_t unturned);

/* ---- optimizer.cu */

/* A kernel's arguments must fit in 4 KiB. */
enum { MOST_ADAM_TENSORS = 32, MOST_SQUARED_TENSORS = 128, MOST_SQUARES_PARTS = 1024 };
enum { SQUARES_SCRATCH = MOST_SQUARED_TENSORS * MOST_SQUARES_PARTS }; /* in floats */

struct adam {
    const float *inputs[TH_ADAM_DITHER + 1];
    struct target weight;
    void *mean, *variance; /* with a dither, these and the old moments are th_q8_block */
    int64_t count;
};

struct adam_batch {
    struct adam tensors[MOST_ADAM_TENSORS];
    float numbers[4];
    int count;
};

struct squares_batch {
    struct {
        const float *x;
        int64_t count;
    } tensors[MOST_SQUARED_TENSORS];
    const float *addend; /* a scalar, or null */
    int count;
};

void launch_adam(queue q, const struct adam_batch *batch);
/* One sum over all the tensors, in two launches. */
void launch_sum_squares(queue q, const struct squares_batch *batch, float *y, float *scratch);

/* ---- index.cu */

/* Rows of a table, chosen by ids. The other side has one row for each id. */
struct lookup {
    const int32_t *ids;
    int64_t count, id_stride;
    int64_t table_rows, columns;
    struct source from;
    int64_t row_stride, column_stride; /* of `from` */
    struct target to;
};

void launch_gather(queue q, const struct lookup *lookup);
/* Replaces rows of the table in `to.fp32`. */
void launch_scatter(queue q, const struct lookup *lookup);
/* Adds to the table in `to.fp32`. */
void launch_scatter_add(queue q, const struct lookup *lookup, void *scratch);
int64_t scatter_add_scratch(int64_t count, int64_t columns); /* in bytes */
int scatter_add_launches(int64_t count);
/* Writes the dense matrix x into y, whose rows are `pitch` apart, from column `first` on. */
void launch_place_columns(queue q, struct source x, th_shape shape, struct target y, int64_t first,
                          int64_t pitch);

/* ---- reduce.cu */

/* A sum or max along the last axis of a layout of rank 2 or more. */
void launch_reduce(queue q, th_op op, struct source x, th_tensor layout, float *y, float *scratch);
int64_t reduce_scratch(th_tensor layout); /* in floats */
int reduce_launches(th_tensor layout);

/* ---- rows.cu */

struct norm_rows {
    struct source x, dy;
    const float *gain, *bias;
    struct source addend; /* rows to add to x, or for the gradient to dx; or null */
    struct target y, sum; /* y or dx; and x + addend, in one type */
    int64_t rows, columns;
    float epsilon;
    bool rms;
};

/* Each is null or [norm_parts(rows), columns], and is still to be summed over its rows. */
struct norm_sums {
    float *dgain, *dbias, *dx;
};

void launch_norm(queue q, const struct norm_rows *norm);
void launch_norm_gradient(queue q, const struct norm_rows *norm, struct norm_sums parts);
int64_t norm_parts(int64_t rows);

/* ---- loss.cu */

/* Rows of logits, each `pitch` long, which have yet to get their bias and soft cap. */
struct logit_rows {
    struct source values;
    const float *bias;
    int64_t classes, pitch;
    float cap; /* or 0 */
};

/* Results by row are weighted. All but `losses` may be null. */
struct cross_entropy {
    struct logit_rows logits;
    const float *weights;
    const int32_t *labels;
    int64_t rows;
    float *losses, *correct, *entropies;
    struct target gradient; /* with zeros past the classes; it may be the logits' memory */
    /* A second loss, or zeros: its gradient by the capped logits is added to ours, and `totals`
     * gets the sum of both losses. */
    struct logit_rows other_gradient;
    const float *other_losses;
    float *totals;
};

/* That of TH_LOSS_TEACHER. Both have the same number of classes. */
struct divergence {
    struct logit_rows student, teacher;
    const float *weights;
    int64_t rows;
    float temperature, beta;
    float *losses;
    float *gradient; /* by the student's capped logits, in the teacher's memory; or null */
};

void launch_cross_entropy(queue q, const struct cross_entropy *loss);
void launch_divergence(queue q, const struct divergence *loss);

/* ---- gemm.cu */

/* y = scale a b + bias + addend, where y and the addend are dense, and the last two may be null. */
struct gemm {
    struct source a, b, bias;
    th_tensor a_layout, b_layout;
    const void *addend; /* in the type of y */
    struct target y;
    float scale; /* 0 stands for 1 */
};

void launch_gemm(queue q, const struct gemm *gemm);

#ifdef __cplusplus
}
#endif

#endif
