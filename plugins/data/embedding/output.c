/* Predictions. The embeddings wait in a spool, so memory does not grow with the rows. */
#include "dataset.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/npy.h>

enum { NUMBER_BYTES = 24 };

const char *const output_formats[] = {"csv", "tsv", "npy", NULL};

static int64_t output_size(const th_dataset *d)
{
    int64_t asked = th_config_integer(d->request.params, "truncate_dim");
    return asked ? asked : d->size;
}

th_status output_observe(th_dataset *d, int64_t index, const float *embedding, th_error *error)
{
    int64_t size = output_size(d), bytes = size * (int64_t)sizeof *embedding;
    if (size > d->size)
        return th_config_fail(error, d->request.params, "truncate_dim",
                              "%lld is more than the %lld that an embedding has; lower it",
                              (long long)size, (long long)d->size);
    if (index * bytes != d->predictions.bytes)
        return th_config_fail(error, d->request.params, "shuffle",
                              "would part the lines from their rows; leave it out");
    for (int64_t i = 0; i < size; i++)
        if (!isfinite(embedding[i]))
            return th_fail(error, TH_FAILED, "row %lld: the model's output is not finite",
                           (long long)index + 1);
    return spool_add(&d->predictions, embedding, bytes, error);
}

/* A model's embeddings of unit length still have that after they are cut. */
static th_status read_embedding(const th_dataset *d, int64_t row, float *values, th_error *error)
{
    int64_t size = output_size(d), bytes = size * (int64_t)sizeof *values;
    TH_TRY(spool_read(&d->predictions, row * bytes, bytes, values, error));
    if (size == d->size || !th_config_bool(d->request.model, "normalize"))
        return TH_OK;
    double squares = 0;
    for (int64_t i = 0; i < size; i++)
        squares += (double)values[i] * values[i];
    for (int64_t i = 0; squares > 0 && i < size; i++)
        values[i] = (float)(values[i] / sqrt(squares));
    return TH_OK;
}

/* Nine significant digits, which read back as the same float. printf would take longer than a small
 * model does. Returns the end. */
static char *put_number(char *at, float value)
{
    double scaled = fabs((double)value);
    if (scaled < 1e-6 || scaled >= 1e7)
        return at + snprintf(at, NUMBER_BYTES, value == 0 ? "%.1f" : "%.9g", (double)value);
    int decimals = 0, count = 0;
    for (; scaled < 1e8; decimals++)
        scaled *= 10;
    char digits[NUMBER_BYTES]; /* from the last */
    for (int64_t rest = llround(scaled); rest > 0 || count <= decimals; rest /= 10)
        digits[count++] = (char)('0' + rest % 10);
    if (value < 0)
        *at++ = '-';
    while (count-- > 0) {
        *at++ = digits[count];
        if (count == decimals)
            *at++ = '.';
    }
    while (at[-1] == '0' && at[-2] != '.')
        at--;
    return at;
}

/* Room for one row. */
struct writer {
    const th_dataset *d;
    float *values;
    char *text;
};

/* Puts the row's embedding in `text`, as a JSON list. */
static th_status format_row(const struct writer *w, int64_t row, th_error *error)
{
    char *at = w->text;
    TH_TRY(read_embedding(w->d, row, w->values, error));
    for (int64_t i = 0, size = output_size(w->d); i < size; i++)
        at = put_number(stpcpy(at, i == 0 ? "[" : ", "), w->values[i]);
    stpcpy(at, "]");
    return TH_OK;
}

static th_status write_lines(const struct writer *w, FILE *stream, th_error *error)
{
    for (int64_t row = 0; row < w->d->samples && !ferror(stream); row++) {
        TH_TRY(format_row(w, row, error));
        fprintf(stream, "{\"embedding\": %s}\n", w->text);
    }
    return TH_OK;
}

static th_status write_array(const struct writer *w, FILE *stream, th_error *error)
{
    int64_t size = output_size(w->d);
    th_write_npy(stream, TH_F32, w->d->samples, TH_SHAPE(size), NULL);
    for (int64_t row = 0; row < w->d->samples && !ferror(stream); row++) {
        TH_TRY(read_embedding(w->d, row, w->values, error));
        fwrite(w->values, sizeof *w->values, (size_t)size, stream);
    }
    return TH_OK;
}

static th_status make_cell(const void *writer, int64_t row, json_t **results, th_error *error)
{
    const struct writer *w = writer;
    TH_TRY(format_row(w, row, error));
    *results = json_pack("{s:s}", "embedding", w->text);
    return *results ? TH_OK : th_out_of_memory(error);
}

th_status output_as(const th_dataset *d, const char *format, FILE *stream, th_error *error)
{
    size_t size = (size_t)output_size(d);
    struct writer w = {d, calloc(size, sizeof *w.values), malloc((size + 1) * (NUMBER_BYTES + 2))};
    th_status status = !w.values || !w.text ? th_out_of_memory(error)
                       : !format            ? write_lines(&w, stream, error)
                       : strcmp(format, "npy") == 0
                           ? write_array(&w, stream, error)
                           : sheet_write(&d->sheet, format, make_cell, &w, stream, error);
    free(w.values);
    free(w.text);
    return status;
}

th_status output_lines(const th_dataset *d, FILE *stream, th_error *error)
{
    return output_as(d, NULL, stream, error);
}
