/* A turn starts at a speaker's name after an empty line. Turns of one speaker in a row become one
 * message, and a last question with no answer is left out, since many templates refuse both. */
#include "transcript.h"

#include <string.h>

#define HUMAN "\n\nHuman:"
#define ASSISTANT "\n\nAssistant:"
#define SPACES " \t\r\n"

struct stretch {
    const char *first, *end;
};

static bool is_space(char c)
{
    return c && strchr(SPACES, c);
}

static struct stretch stripped(struct stretch s)
{
    while (s.first < s.end && is_space(*s.first))
        s.first++;
    while (s.first < s.end && is_space(s.end[-1]))
        s.end--;
    return s;
}

static bool starts_with(struct stretch s, const char *start)
{
    return (size_t)(s.end - s.first) >= strlen(start) && memcmp(s.first, start, strlen(start)) == 0;
}

/* Where the next turn's empty line starts, or the end. */
static const char *next_turn(struct stretch s)
{
    while (s.first < s.end && !starts_with(s, HUMAN) && !starts_with(s, ASSISTANT))
        s.first++;
    return s.first;
}

/* What follows the first speaker's name, whose empty line a table may have lost; or nulls. */
static struct stretch after_opening(const char *text, int64_t bytes)
{
    const char *name = &HUMAN[strlen("\n\n")];
    struct stretch s = stripped((struct stretch){text, text + bytes});
    if (!starts_with(s, name) ||
        !memmem(s.first, (size_t)(s.end - s.first), ASSISTANT, strlen(ASSISTANT)))
        return (struct stretch){0};
    return (struct stretch){s.first + strlen(name), s.end};
}

bool transcript_asks(const char *text, int64_t bytes)
{
    struct stretch s = after_opening(text, bytes);
    return s.first && starts_with((struct stretch){s.end - strlen(ASSISTANT), s.end}, ASSISTANT);
}

static void add_turn(struct dialog *d, json_t *messages, const char *role, struct stretch text)
{
    json_t *content = own(d, json_stringn_nocheck(text.first, (size_t)(text.end - text.first)));
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (last && strcmp(message_role(last), role) == 0)
        put(d, last, "content",
            joined(d, own(d, json_pack("[OO]", member(last, "content"), content)), "\n\n"));
    else
        add(d, messages, own(d, json_pack("{s:s, s:O}", "role", role, "content", content)));
}

json_t *transcript_messages(struct dialog *d, const char *text, int64_t bytes)
{
    struct stretch rest = after_opening(text, bytes);
    json_t *messages = rest.first ? own(d, json_array()) : NULL;
    for (bool asks = true; messages;) {
        const char *end = next_turn(rest);
        add_turn(d, messages, asks ? "user" : "assistant",
                 stripped((struct stretch){rest.first, end}));
        if (end == rest.end) {
            if (asks)
                json_array_remove(messages, json_array_size(messages) - 1);
            break;
        }
        asks = starts_with((struct stretch){end, rest.end}, HUMAN);
        rest.first = end + strlen(asks ? HUMAN : ASSISTANT);
    }
    return messages;
}
