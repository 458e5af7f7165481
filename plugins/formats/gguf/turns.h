/* A chat template as the texts that it puts between messages, which a Go template can write too.
 * They come from rendering conversations, not from reading the Jinja. */
#ifndef PLUGINS_FORMATS_GGUF_TURNS_H
#define PLUGINS_FORMATS_GGUF_TURNS_H

#include "runner.h"

#include <trainhost/chat.h>

enum role { SYSTEM, USER, ASSISTANT, ROLES };

/* Where a text stands: before a message, or at the end of the prompt. */
enum gap {
    ONLY_QUESTION,
    FIRST_QUESTION,
    LATER_QUESTION,
    LAST_QUESTION,
    FIRST_ANSWER, /* before any question; null if the template refuses that */
    LATER_ANSWER,
    ENDING,
    GAPS
};

/* A gap's text has a mark for each of these: two bytes, of which UTF-8 never has the first. */
enum field { SYSTEM_MESSAGE, YEAR, MONTH_NAME, SHORT_MONTH_NAME, MONTH, DAY, FIELDS };
#define FIELD_MARK '\xFF'
#define FIELD_LETTER(field) ((char)('a' + (field)))

#define END_OF_REASONING "</think>"

/* The white space that the template strips from a message. */
struct trimming {
    char left[8], right[8];
};

struct turns {
    th_chat_format format; /* its source is null if the model does not chat */
    const char *sample;    /* the prompt for a conversation, or null */
    const char *closing;   /* of an answer, or null */
    size_t begin_bytes;    /* of the BOS token that starts each prompt, and that llama.cpp adds */
    const char *problem;   /* why the rest does not describe the template, or null */

    /* Without a system message, and with one. A row is null if the template refuses its case. */
    const char *gaps[2][GAPS];
    struct trimming trimming[ROLES];
    bool drops_reasoning; /* of earlier answers */
    bool freezes_time;    /* it shows more of the clock than the fields do */
    bool trims_otherwise; /* than `trimming` can say */
};

/* Fails only for lack of memory. The texts are in the model's arena. */
th_status find_turns(const struct exported *model, struct turns *turns, th_error *error);

/* go_template.c: writes what Ollama's TEMPLATE takes. No line ends in a quotation mark. */
void write_go_template(const struct turns *turns, FILE *out);
/* The bytes of the first character, if Ollama keeps that when it reads a Modelfile; or 0. */
int printable_bytes(const char *text);

#endif
