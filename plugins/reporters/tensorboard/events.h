/* TensorBoard's event files: Event protocol buffers in TFRecord framing. */
#ifndef PLUGINS_REPORTERS_TENSORBOARD_EVENTS_H
#define PLUGINS_REPORTERS_TENSORBOARD_EVENTS_H

#include <trainhost/files.h>
#include <trainhost/reporter.h>

struct event_file {
    FILE *stream;
    th_path path;
};

/* Starts a new file in the folder, named to sort after those before it. */
th_status events_open(struct event_file *file, const char *folder, th_error *error);
/* Does nothing to a file that is zeroed. */
th_status events_close(struct event_file *file, th_error *error);

/* Tells TensorBoard to drop what earlier files hold from this step on. */
th_status events_restart(struct event_file *file, int64_t step, th_error *error);
th_status events_scalars(struct event_file *file, int64_t step, const th_named_number *scalars,
                         int count, th_error *error);

#endif
