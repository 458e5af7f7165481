/* Text takes the page's colour, and the fills are mid-tones, so all reads on light and on dark. */
#include "drawing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const phase_colours[PHASES] = {"#4c8dd6", "#e08a3c", "#4aa877"};

th_status attach_drawing(const th_host *host, const char *title,
                         void (*draw)(FILE *svg, const void *context), const void *context,
                         th_error *error)
{
    char *text = NULL;
    size_t length = 0;
    FILE *svg = open_memstream(&text, &length);
    if (!svg)
        return th_out_of_memory(error);
    draw(svg, context);
    th_status status =
        fclose(svg) == 0 && text ? host->attach(title, text, error) : th_out_of_memory(error);
    free(text);
    return status;
}

void draw_text(FILE *svg, const char *text)
{
    for (; *text; text++)
        fprintf(svg, strchr("<>&'\"\x1b", *text) ? "&#%d;" : "%c", *text);
}

void draw_label(FILE *svg, double x, int y, const char *anchor, const char *text)
{
    fprintf(svg, "<text x='%.1f' y='%d' text-anchor='%s'>", x, y, anchor);
    draw_text(svg, text);
    fputs("</text>", svg);
}

void draw_box(FILE *svg, double x, int y, double width, int height, const char *colour)
{
    fprintf(svg, "<rect x='%.1f' y='%d' width='%.1f' height='%d' fill='%s'/>", x, y, width, height,
            colour);
}

void draw_legend(FILE *svg, int x, int y, const char *colour, const char *text)
{
    draw_box(svg, x, y - 9, 10, 10, colour);
    draw_label(svg, x + 15, y, "start", text);
}
