/* Writing to the terminal. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static FILE *usual_stream(const struct console *console)
{
    return console->only_stderr ? stderr : stdout;
}

static void draw_status(const struct console *console, const char *line)
{
    fprintf(usual_stream(console), "\r%s\033[K", line);
    fflush(usual_stream(console));
}

/* In one write, since other ranks may share the stream. */
void console_show(void *data, th_level level, const char *lines)
{
    const struct console *console = data;
    FILE *stream = level >= TH_WARNING ? stderr : usual_stream(console);
    if (console->status_line[0])
        draw_status(console, "");
    fputs(lines, stream);
    fflush(stream);
    if (console->status_line[0])
        draw_status(console, console->status_line);
}

int console_width(void *data)
{
    const char *terminal = getenv("TERM");
    struct winsize size;
    if (ioctl(fileno(usual_stream(data)), TIOCGWINSZ, &size) != 0 ||
        (terminal && strcmp(terminal, "dumb") == 0))
        return 0;
    return size.ws_col ? size.ws_col : 80;
}

void console_show_status(void *data, const char *line)
{
    struct console *console = data;
    if (line[0] || console->status_line[0])
        draw_status(console, line);
    snprintf(console->status_line, sizeof console->status_line, "%s", line);
}
