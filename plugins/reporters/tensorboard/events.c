/* Encoding events. The few fields needed do not justify a protocol buffer library. */
#include "events.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

enum { VARINT = 0, FIXED_64 = 1, BYTES = 2, FIXED_32 = 5 };

/* Field numbers, from TensorFlow's event.proto and summary.proto. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SCALAR = 2, SESSION_STATUS = 1, SESSION_START = 1 };

enum { MAX_TAG = 200 };

struct message {
    unsigned char data[MAX_TAG + 100];
    size_t length;
};

static void put_raw(struct message *m, const void *data, size_t length)
{
    memcpy(m->data + m->length, data, length);
    m->length += length;
}

static void put_varint(struct message *m, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        m->data[m->length++] = (unsigned char)(value | 0x80);
    m->data[m->length++] = (unsigned char)value;
}

static void put_key(struct message *m, unsigned field, unsigned wire_type)
{
    put_varint(m, field << 3 | wire_type);
}

static void put_bytes(struct message *m, unsigned field, const void *data, size_t length)
{
    put_key(m, field, BYTES);
    put_varint(m, length);
    put_raw(m, data, length);
}

/* CRC-32C, rotated and offset as TFRecord stores it. */
static uint32_t masked_crc(const void *data, size_t length)
{
    uint32_t crc = ~0U;
    for (const unsigned char *byte = data; length > 0; length--) {
        crc ^= *byte++;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (-(crc & 1) & 0x82F63B78U);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8U;
}

static void write_checked(FILE *stream, const void *data, size_t length)
{
    fwrite(data, 1, length, stream);
    fwrite(&(uint32_t){masked_crc(data, length)}, sizeof(uint32_t), 1, stream);
}

static void write_event(struct event_file *file, int64_t step, unsigned field, const void *data,
                        size_t length)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct message event = {.length = 0};
    put_key(&event, EVENT_TIME, FIXED_64);
    put_raw(&event, &(double){(double)now.tv_sec + (double)now.tv_nsec * 1e-9}, sizeof(double));
    put_key(&event, EVENT_STEP, VARINT);
    put_varint(&event, (uint64_t)step);
    put_bytes(&event, field, data, length);
    write_checked(file->stream, &(uint64_t){event.length}, sizeof(uint64_t));
    write_checked(file->stream, event.data, event.length);
}

static th_status flush(struct event_file *file, th_error *error)
{
    bool written = fflush(file->stream) == 0 && !ferror(file->stream);
    return written ? TH_OK : th_fail_errno(error, TH_FAILED, file->path.text, "write");
}

th_status events_open(struct event_file *file, const char *folder, th_error *error)
{
    static const char version[] = "brain.Event:2";
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    file->path = th_path_of("%s/events.out.tfevents.%lld.%06ld.%d", folder, (long long)now.tv_sec,
                            now.tv_nsec / 1000, (int)getpid());
    if (!(file->stream = fopen(file->path.text, "wbxe")))
        return th_fail_errno(error, TH_FAILED, file->path.text, "create");
    write_event(file, 0, EVENT_VERSION, version, strlen(version));
    return flush(file, error);
}

th_status events_close(struct event_file *file, th_error *error)
{
    bool closed = !file->stream || fclose(file->stream) == 0;
    file->stream = NULL;
    return closed ? TH_OK : th_fail_errno(error, TH_FAILED, file->path.text, "write");
}

th_status events_restart(struct event_file *file, int64_t step, th_error *error)
{
    struct message session = {.length = 0};
    put_key(&session, SESSION_STATUS, VARINT);
    put_varint(&session, SESSION_START);
    write_event(file, step, EVENT_SESSION, session.data, session.length);
    return flush(file, error);
}

th_status events_scalars(struct event_file *file, int64_t step, const th_named_number *scalars,
                         int count, th_error *error)
{
    for (int i = 0; i < count; i++) {
        struct message value = {.length = 0}, summary = {.length = 0};
        put_bytes(&value, VALUE_TAG, scalars[i].name, strnlen(scalars[i].name, MAX_TAG));
        put_key(&value, VALUE_SCALAR, FIXED_32);
        put_raw(&value, &(float){(float)scalars[i].value}, sizeof(float));
        put_bytes(&summary, SUMMARY_VALUE, value.data, value.length);
        write_event(file, step, EVENT_SUMMARY, summary.data, summary.length);
    }
    return flush(file, error);
}
