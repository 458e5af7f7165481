/* The narrowest type that holds a frozen weight exactly. A base that came as bf16 or fp16 is fp32
 * on the device, and so goes back to its own width in the file. */
#include "internal.h"

#include <string.h>

static bool fits(const float *values, int64_t count, enum narrow_type type)
{
    uint32_t lost = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits, kept;
        memcpy(&bits, &values[i], sizeof bits);
        kept = bits & 0xFFFF0000;
        if (type == NARROW_F16)
            memcpy(&kept, &(float){th_f16_to_float(th_float_to_f16(values[i]))}, sizeof kept);
        lost |= bits ^ kept;
    }
    return !lost;
}

struct scan {
    const struct device *device;
    const th_job *job;
    float *piece;
    bool fits, varies;
};

/* Stops at the first piece that does not fit. */
static th_status scan_state(struct scan *s, int number, enum narrow_type type, th_error *error)
{
    int64_t total = s->job->states[number]->bytes;
    float first = 0;
    s->fits = true;
    s->varies = false;
    for (int64_t done = 0; s->fits && done < total; done += PIECE_BYTES) {
        int64_t bytes = th_min(PIECE_BYTES, total - done);
        TH_TRY(th_device_read(s->device, number, done, bytes, s->piece, error));
        first = done ? first : s->piece[0];
        for (int64_t i = 0; !s->varies && i < bytes / 4; i++)
            s->varies = s->piece[i] != first;
        s->fits = fits(s->piece, bytes / 4, type);
    }
    return TH_OK;
}

/* A constant, such as a norm's initial ones, fits a type whatever it came as. So it takes only one
 * that other weights have, and the file of an fp32 base stays readable by NumPy, which lacks bf16.
 */
th_status choose_narrow_types(const struct device *device, const th_job *job, th_state_kind kind,
                              float *piece, enum narrow_type *types, th_error *error)
{
    struct scan s = {device, job, piece};
    for (enum narrow_type type = NARROW_BF16; type <= NARROW_F16; type++) {
        bool is_used = false;
        for (int i = 0; i < job->state_count; i++) {
            if (!is_own(job->states[i], kind) || job->states[i]->type != TH_F32 ||
                types[i] != NARROW_NONE)
                continue;
            TH_TRY(scan_state(&s, i, type, error));
            types[i] = s.fits ? type : NARROW_NONE;
            is_used |= s.fits && s.varies;
        }
        for (int i = 0; !is_used && i < job->state_count; i++)
            types[i] = types[i] == type ? NARROW_NONE : types[i];
    }
    return TH_OK;
}

void narrow_in_place(void *values, int64_t count, enum narrow_type type)
{
    for (int64_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, (char *)values + 4 * i, sizeof value);
        uint16_t bits = type == NARROW_F16 ? th_float_to_f16(value) : th_float_to_bf16(value);
        memcpy((char *)values + 2 * i, &bits, sizeof bits);
    }
}
