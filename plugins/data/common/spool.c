/* A buffer in front of a temporary file. */
#include "spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <unistd.h>

enum { TAIL_BYTES = 1 << 20 };

/* /tmp is often memory. */
static const char *folder(void)
{
    const char *given = getenv("TMPDIR");
    return given && *given ? given : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

static th_status cannot_write(th_error *error)
{
    return th_fail(error, TH_FAILED,
                   "%s: cannot write a temporary file for the data's rows: %s; make room, or set "
                   "TMPDIR to another folder",
                   folder(), strerror(errno));
}

static th_status store_tail(struct spool *s, th_error *error)
{
    if (!s->has_file) {
        th_path path = th_path_of("%s/trainhost-XXXXXX", folder());
        if ((s->file = mkostemp(path.text, O_CLOEXEC)) < 0)
            return cannot_write(error);
        s->has_file = true;
        unlink(path.text);
    }
    for (ssize_t done = 0, some; done<TAIL_BYTES; done += some> 0 ? some : 0) {
        some = pwrite(s->file, s->tail + done, (size_t)(TAIL_BYTES - done), s->stored + done);
        if (some < 0 && errno != EINTR)
            return cannot_write(error);
    }
    s->stored = s->bytes;
    return TH_OK;
}

th_status spool_add(struct spool *s, const void *data, int64_t bytes, th_error *error)
{
    if (!s->tail && !(s->tail = malloc(TAIL_BYTES)))
        return th_out_of_memory(error);
    for (int64_t done = 0, some; done < bytes; done += some) {
        if (s->bytes - s->stored == TAIL_BYTES)
            TH_TRY(store_tail(s, error));
        some = th_min(bytes - done, TAIL_BYTES - (s->bytes - s->stored));
        memcpy(s->tail + (s->bytes - s->stored), (const char *)data + done, (size_t)some);
        s->bytes += some;
    }
    return TH_OK;
}

th_status spool_read(const struct spool *s, int64_t offset, int64_t bytes, void *data,
                     th_error *error)
{
    int64_t early = th_max(0, th_min(bytes, s->stored - offset));
    if (early < bytes)
        memcpy((char *)data + early, s->tail + (offset + early - s->stored),
               (size_t)(bytes - early));
    return th_read_at(s->file, "the temporary file of the data's rows", data, early, offset, error);
}

void spool_close(struct spool *s)
{
    if (s->has_file)
        close(s->file);
    free(s->tail);
    *s = (struct spool){0};
}

th_status records_end(struct records *r, th_error *error)
{
    r->count++;
    return spool_add(&r->ends, &r->content.bytes, sizeof r->content.bytes, error);
}

th_status records_locate(const struct records *r, int64_t index, int64_t *offset, int64_t *bytes,
                         th_error *error)
{
    int64_t ends[2] = {0}, first = index == 0, size = sizeof *ends;
    th_status status =
        spool_read(&r->ends, (index - 1 + first) * size, (2 - first) * size, ends + first, error);
    *offset = ends[0];
    *bytes = ends[1] - ends[0];
    return status;
}

th_status records_read(const struct records *r, int64_t index, void **data, th_error *error)
{
    int64_t offset, bytes;
    TH_TRY(records_locate(r, index, &offset, &bytes, error));
    free(*data);
    if ((*data = malloc((size_t)bytes + 1)))
        return spool_read(&r->content, offset, bytes, *data, error);
    th_out_of_memory(error);
    return TH_FAILED;
}

void records_close(struct records *r)
{
    spool_close(&r->content);
    spool_close(&r->ends);
    r->count = 0;
}
