/* Initializing or quantising state on all the cores. Threads draw pieces of it into a ring buffer.
 * The main thread writes them to the device in order, and draws too while the next is not ready. A
 * piece's bits do not depend on who draws it. */
#include "internal.h"

#include <pthread.h>
#include <stdlib.h>
#include <trainhost/private/restore.h>
#include <trainhost/system.h>

enum { PIECE_ELEMENTS = 1 << 16, PIECES_PER_THREAD = 4, MOST_THREADS = 256 };

struct piece {
    int state;
    int64_t first, count;
    bool ready;
    float values[PIECE_ELEMENTS];
};

struct drawing {
    const th_job *job;
    const bool *wanted;
    uint64_t seed;
    const float *given; /* if not null, the values of `state`, which alone is wanted */
    struct piece *ring;
    int ring_size;

    pthread_mutex_t lock; /* of all below, and of each piece's `ready` */
    pthread_cond_t has_room, has_piece;
    int64_t pieces, taken, written;
    int state; /* where the last piece taken ends */
    int64_t element;
};

static int64_t elements_to_draw(const struct drawing *d, int state)
{
    bool wanted = d->wanted ? d->wanted[state] : state == d->state;
    return wanted ? th_elements(d->job->states[state]->shape) : 0;
}

/* Lets go of the lock meanwhile. False if no piece is left, or the ring is full. */
static bool draw_next(struct drawing *d)
{
    if (d->taken >= d->pieces || d->taken - d->written == d->ring_size)
        return false;
    for (; d->element == elements_to_draw(d, d->state); d->state++)
        d->element = 0;
    const th_state *state = d->job->states[d->state];
    struct piece *piece = &d->ring[d->taken++ % d->ring_size];
    piece->state = d->state;
    piece->first = d->element;
    piece->count = th_min(PIECE_ELEMENTS, th_elements(state->shape) - d->element);
    d->element += piece->count;

    pthread_mutex_unlock(&d->lock);
    if (!d->given)
        th_initialize(&state->initializer, d->seed, state->name, piece->first, piece->count,
                      piece->values);
    th_from_floats(state->type, d->given ? d->given + piece->first : piece->values, piece->count,
                   piece->values);
    pthread_mutex_lock(&d->lock);
    piece->ready = true;
    pthread_cond_signal(&d->has_piece);
    return true;
}

static void *help(void *context)
{
    struct drawing *d = context;
    pthread_mutex_lock(&d->lock);
    while (d->taken < d->pieces)
        if (!draw_next(d))
            pthread_cond_wait(&d->has_room, &d->lock);
    pthread_mutex_unlock(&d->lock);
    return NULL;
}

static th_status write_pieces(struct drawing *d, const struct device *device, th_error *error)
{
    th_status status = TH_OK;
    pthread_mutex_lock(&d->lock);
    while (status == TH_OK && d->written < d->pieces) {
        struct piece *piece = &d->ring[d->written % d->ring_size];
        while (!piece->ready)
            if (!draw_next(d))
                pthread_cond_wait(&d->has_piece, &d->lock);
        pthread_mutex_unlock(&d->lock);
        th_type type = d->job->states[piece->state]->type;
        status = th_device_write(device, piece->state, th_bytes_of(type, piece->first),
                                 th_bytes_of(type, piece->count), piece->values, error);
        pthread_mutex_lock(&d->lock);
        piece->ready = false;
        d->written++;
        pthread_cond_signal(&d->has_room);
    }
    d->pieces = 0; /* stops the other threads, after a failure too */
    pthread_cond_broadcast(&d->has_room);
    pthread_mutex_unlock(&d->lock);
    return status;
}

static th_status draw_all(struct drawing *d, const struct device *device, th_error *error)
{
    for (int i = 0; i < d->job->state_count; i++)
        d->pieces += th_divide_up(elements_to_draw(d, i), PIECE_ELEMENTS);
    if (d->pieces == 0)
        return TH_OK;
    int threads = (int)th_min(th_min(th_usable_threads(), MOST_THREADS), d->pieces), started = 0;
    d->ring_size = (int)th_min(PIECES_PER_THREAD * threads, d->pieces);
    if (!(d->ring = calloc((size_t)d->ring_size, sizeof *d->ring)))
        return th_out_of_memory(error);
    pthread_t helpers[MOST_THREADS]; /* one that cannot start only makes it slower */
    while (started < threads - 1 && pthread_create(&helpers[started], NULL, help, d) == 0)
        started++;
    th_status status = write_pieces(d, device, error);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    free(d->ring);
    return status;
}

#define UNLOCKED                                                                                   \
    .lock = PTHREAD_MUTEX_INITIALIZER, .has_room = PTHREAD_COND_INITIALIZER,                       \
    .has_piece = PTHREAD_COND_INITIALIZER

th_status initialize_states(const struct device *device, const th_job *job, const bool *wanted,
                            uint64_t seed, th_error *error)
{
    return draw_all(&(struct drawing){job, wanted, seed, UNLOCKED}, device, error);
}

th_status write_as_stored(const struct device *device, const th_job *job, int state,
                          const float *values, th_error *error)
{
    if (job->states[state]->type == TH_F32)
        return th_device_write(device, state, 0, job->states[state]->bytes, values, error);
    return draw_all(&(struct drawing){job, .given = values, UNLOCKED, .state = state}, device,
                    error);
}
