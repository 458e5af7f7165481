/* A table file's text, and pieces of it. */
#ifndef PLUGINS_DATA_COMMON_CONTENT_H
#define PLUGINS_DATA_COMMON_CONTENT_H

#include <trainhost/plugin.h>

/* The whole file as UTF-8 with LF line ends and no NUL inside. Free `text` even after a failure. */
th_status content_read(const th_host *host, const th_config *params, const char *path, char **text,
                       th_error *error);

/* The rest give "" or null if memory has run out, which the arena remembers. */

/* A copy without its outer spaces. */
const char *trimmed(th_arena *arena, const char *text, size_t bytes);
/* The same for all texts that differ only in case, outer spaces or the form of their accents. */
const char *folded(th_arena *arena, const char *text);

struct names {
    const char **items;
    int count;
};

void names_add(th_arena *arena, struct names *names, const char *name);
/* Adds the parts that are not empty. */
void names_split(th_arena *arena, struct names *names, const char *text, const char *separator);
/* Finds the name as it is, or else folded. -1 if it is not there. */
int names_find(th_arena *arena, struct names names, const char *name);
/* The first few, in quotes, for a message. */
const char *names_text(th_arena *arena, struct names names);

#endif
