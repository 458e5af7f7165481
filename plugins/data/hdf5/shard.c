/* Opening, describing and reading HDF5 files. */
#include "shard.h"

#include <hdf5.h>
#include <pthread.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/tensor.h>

enum { MAX_OPEN_FILES = 64 };

/* The library is not always built for threads. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct handle {
    const struct shard *shard;
    hid_t file, data; /* the second is negative in a file of EXAMPLES */
} handles[MAX_OPEN_FILES];
static int next_handle;

static void enter(void)
{
    pthread_mutex_lock(&lock);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL); /* each thread has its own setting */
}

/* The deepest is the most telling, but for the search for a plugin that a filter sets off. */
static herr_t keep_cause(unsigned depth, const H5E_error2_t *step, void *cause)
{
    (void)depth;
    if (step->maj_num != H5E_PLUGIN && step->desc)
        *(th_path *)cause = th_path_of("%.*s", (int)strcspn(step->desc, "\n"), step->desc);
    return 0;
}

/* Call this straight after the call that failed. */
static th_status fail(const struct shard *shard, const char *action, th_error *error)
{
    th_path cause = {"no cause given"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, keep_cause, &cause);
    return th_fail(error, TH_BAD_INPUT, "%s: cannot %s: %s; %s", shard->path, action, cause.text,
                   strstr(cause.text, "not registered")
                       ? "write the file with gzip, or set HDF5_PLUGIN_PATH"
                       : "copy the file again, or run the preprocessing again");
}

static void close_handle(struct handle *h)
{
    if (h->shard && h->data >= 0)
        H5Dclose(h->data);
    if (h->shard)
        H5Fclose(h->file);
    h->shard = NULL;
}

static th_status open_handle(const struct shard *shard, struct handle *h, th_error *error)
{
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
#if H5_VERSION_GE(1, 12, 1) || (H5_VERS_MINOR == 10 && H5_VERS_RELEASE >= 7)
    H5Pset_file_locking(access, true, true); /* network file systems may have no locks */
#endif
    *h = (struct handle){NULL, H5Fopen(shard->path, H5F_ACC_RDONLY, access), -1};
    th_status status = h->file < 0 ? fail(shard, "open it as HDF5", error) : TH_OK;
    H5Pclose(access);
    TH_TRY(status);
    h->shard = shard;
    const char *name = shard->name ? shard->name : "data";
    if (H5Lexists(h->file, name, H5P_DEFAULT) != 0 &&
        (h->data = H5Dopen2(h->file, name, H5P_DEFAULT)) < 0) {
        status = fail(shard, th_path_of("open the dataset \"%s\"", name).text, error);
        close_handle(h);
    }
    return status;
}

/* The rank is -1 unless the dataset holds integers. */
static th_shape shape_of(hid_t data)
{
    hsize_t dims[H5S_MAX_RANK];
    hid_t type = H5Dget_type(data), space = H5Dget_space(data);
    int rank =
        H5Tget_class(type) == H5T_INTEGER ? H5Sget_simple_extent_dims(space, dims, NULL) : -1;
    th_shape shape = {.rank = (int)th_min(rank, TH_COUNT(shape.dims))};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = (int64_t)dims[i];
    H5Tclose(type);
    H5Sclose(space);
    return shape;
}

static int64_t stated_count(hid_t file)
{
    int64_t count = -1;
    hid_t attribute = H5Aopen(file, "n_examples", H5P_DEFAULT);
    if (attribute < 0)
        return -1;
    hid_t space = H5Aget_space(attribute);
    if (H5Sget_simple_extent_npoints(space) != 1 ||
        H5Aread(attribute, H5T_NATIVE_INT64, &count) < 0)
        count = -1;
    H5Sclose(space);
    H5Aclose(attribute);
    return count;
}

static th_status describe(struct shard *s, const struct handle *h, th_error *error)
{
    bool examples = h->data < 0;
    const char *name = examples ? "example_0" : "data";
    hid_t data = examples ? H5Dopen2(h->file, name, H5P_DEFAULT) : h->data;
    s->stated = stated_count(h->file);
    s->form = EXAMPLES;
    if (data < 0 && s->stated == 0)
        return TH_OK;
    if (data < 0)
        return th_fail(
            error, TH_BAD_INPUT,
            "%s: has no dataset \"data\"; give files from the Model Zoo's preprocessing for GPT",
            s->path);
    th_shape shape = shape_of(data);
    if (examples)
        H5Dclose(data);
    if (shape.rank < 0)
        return th_fail(error, TH_BAD_INPUT, "%s: \"%s\" does not hold integers; write it as int32",
                       s->path, name);
    if (examples ? shape.rank != 2 : shape.rank != 1 && shape.rank != 3)
        return th_fail(error, TH_BAD_INPUT, "%s: \"%s\" has the shape %s; write %s", s->path, name,
                       th_shape_text(shape).text,
                       examples ? "[3, length]"
                                : "samples as [count, 3, length], or a corpus as [tokens]");
    if (examples && s->stated < 0)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has no attribute n_examples to count its examples; add it", s->path);
    s->form = examples ? EXAMPLES : shape.rank == 1 ? CORPUS : SAMPLES;
    s->count = examples ? s->stated : shape.dims[0];
    if (s->form != CORPUS) {
        s->features = shape.dims[shape.rank - 2];
        s->length = shape.dims[shape.rank - 1];
    }
    return TH_OK;
}

static th_status describe_named(struct shard *s, const struct handle *h, th_error *error)
{
    th_shape shape = h->data < 0 ? TH_SCALAR : shape_of(h->data);
    if (shape.rank != 3 && shape.rank != 4)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has no dataset \"%s\" with samples of integers; give files from the "
                       "Model Zoo's preprocessing for this model",
                       s->path, s->name);
    s->form = SAMPLES;
    s->count = shape.dims[0];
    s->features = shape.dims[1];
    s->texts = shape.rank == 4 ? shape.dims[2] : 0;
    s->length = shape.dims[shape.rank - 1];
    return TH_OK;
}

th_status shard_describe(struct shard *shard, th_error *error)
{
    struct handle h;
    enter();
    th_status status = open_handle(shard, &h, error);
    if (status == TH_OK)
        status = (shard->name ? describe_named : describe)(shard, &h, error);
    close_handle(&h);
    pthread_mutex_unlock(&lock);
    return status;
}

static th_status find_handle(const struct shard *shard, struct handle **h, th_error *error)
{
    for (*h = handles; *h < handles + MAX_OPEN_FILES; ++*h)
        if ((*h)->shard == shard)
            return TH_OK;
    *h = &handles[next_handle];
    next_handle = (next_handle + 1) % MAX_OPEN_FILES;
    close_handle(*h);
    return open_handle(shard, *h, error);
}

/* The memory's space is given, so a file that has changed cannot write past the values. */
static th_status read_values(const struct shard *s, const struct handle *h, int64_t first,
                             int64_t count, int32_t *values, th_error *error)
{
    hsize_t start[H5S_MAX_RANK] = {(hsize_t)first};
    hsize_t size[H5S_MAX_RANK] = {(hsize_t)count, (hsize_t)s->features,
                                  (hsize_t)(s->texts ? s->texts : s->length), (hsize_t)s->length};
    th_path action =
        th_path_of("read %s %lld", s->form == CORPUS ? "token" : "sample", (long long)first);
    hid_t data =
        s->form == EXAMPLES
            ? H5Dopen2(h->file, th_path_of("example_%lld", (long long)first).text, H5P_DEFAULT)
            : h->data;
    if (data < 0)
        return fail(s, action.text, error);
    hid_t memory = H5Screate_simple(s->form == CORPUS ? 1 : 3 + (s->texts > 0), size, NULL),
          space = H5Dget_space(data);
    bool sound = (s->form == EXAMPLES ||
                  H5Sselect_hyperslab(space, H5S_SELECT_SET, start, NULL, size, NULL) >= 0) &&
                 H5Dread(data, H5T_NATIVE_INT32, memory, space, H5P_DEFAULT, values) >= 0;
    th_status status = sound ? TH_OK : fail(s, action.text, error);
    H5Sclose(memory);
    H5Sclose(space);
    if (s->form == EXAMPLES)
        H5Dclose(data);
    return status;
}

th_status shard_read(const struct shard *shard, int64_t first, int64_t count, int32_t *values,
                     th_error *error)
{
    struct handle *h;
    enter();
    th_status status = find_handle(shard, &h, error);
    if (status == TH_OK)
        status = read_values(shard, h, first, count, values, error);
    pthread_mutex_unlock(&lock);
    return status;
}

void shards_close(void)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < MAX_OPEN_FILES; i++)
        close_handle(&handles[i]);
    pthread_mutex_unlock(&lock);
}
