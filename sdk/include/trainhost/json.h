/* For plugins that read and write JSON with Jansson. */
#ifndef TRAINHOST_JSON_H
#define TRAINHOST_JSON_H

#include <trainhost/base.h>

struct json_t;
struct json_error_t;

/* As Jansson's json_loadb, which drops a character if it lacks memory just then. This gives null,
 * and errno is ENOMEM in that case alone. */
TH_API struct json_t *th_json_parse(const char *text, size_t bytes, size_t flags,
                                    struct json_error_t *problem);
/* As Jansson's json_dumps, which leaves out a key if it lacks memory just then. This gives null. */
TH_API char *th_json_text(const struct json_t *value, size_t flags);

/* Through th_read_file, and past a byte-order mark. `root` is null after a failure. */
TH_API th_status th_json_read(const char *path, struct json_t **root, th_error *error);

/* Writes a file atomically, and frees `content`. Null stands for no memory. */
TH_API th_status th_json_write(const char *path, struct json_t *content, th_error *error);
/* Prints a line to standard output, which the caller checks at its end. `flags` are Jansson's. */
TH_API th_status th_json_print(const struct json_t *content, size_t flags, th_error *error);

#endif
