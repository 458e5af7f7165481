/* Printing tokens as UTF-8. */
#include "output.h"

#include <string.h>
#include <trainhost/prompting.h>
#include <unistd.h>

static bool could_steer_terminal(const char *character, int length)
{
    const char start[] = {character[0], (char)(length > 1 ? character[1] : 0)};
    return th_control_bytes(start) && *start != '\n' && *start != '\t' && isatty(STDOUT_FILENO);
}

void print_text(struct text_printer *p, const char *bytes, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        bool valid;
        p->pending[p->length++] = bytes[i];
        for (int length; (length = th_utf8_next(p->pending, p->length, &valid));) {
            if (valid && !could_steer_terminal(p->pending, length))
                fwrite(p->pending, 1, (size_t)length, stdout);
            else
                fputs(TH_REPLACEMENT_CHARACTER, stdout);
            p->length -= length;
            memmove(p->pending, p->pending + length, (size_t)p->length);
        }
    }
    fflush(stdout);
}
