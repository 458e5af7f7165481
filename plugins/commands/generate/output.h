/* Printing generated tokens as text. */
#ifndef COMMANDS_GENERATE_OUTPUT_H
#define COMMANDS_GENERATE_OUTPUT_H

#include <trainhost/base.h>

/* Tokens may end inside a character, and a model may make bytes that are none. Starts zeroed. */
struct text_printer {
    char pending[4];
    int length;
};

/* Prints whole characters, and U+FFFD for the rest. On a terminal, control characters too. */
void print_text(struct text_printer *printer, const char *bytes, int64_t count);

#endif
