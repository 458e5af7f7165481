/* What a supervisor tells the launcher. */
#include "supervisor.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TAIL_LINES = 10 };

static void replace(char *text, char from, char to)
{
    while ((text = strchr(text, from)))
        *text = to;
}

void report_send(int reports, struct report *report)
{
    char line[sizeof *report + 64];
    gethostname(report->host, sizeof report->host - 1);
    replace(report->tail, '\n', REPORT_NEWLINE);
    snprintf(line, sizeof line, "%c%d %d %d %s%c%s\n", REPORT_MARK, (int)report->event,
             report->rank, report->number, report->host, REPORT_NEWLINE, report->tail);
    if (write(reports, line, strlen(line)) < 0)
        return; /* the launcher is gone */
}

/* `line` starts after the mark. */
static bool parse(const char *line, struct report *report)
{
    int numbers[3];
    for (int i = 0; i < TH_COUNT(numbers); i++) {
        char *end;
        numbers[i] = (int)strtol(line, &end, 10);
        if (end == line || *end != ' ')
            return false;
        line = end + 1;
    }
    const char *tail = strchr(line, REPORT_NEWLINE);
    if (!tail || numbers[0] < STARTED || numbers[0] > KILLED_ON_ORDER)
        return false;
    *report = (struct report){(enum event)numbers[0], numbers[1], numbers[2]};
    snprintf(report->host, sizeof report->host, "%.*s", (int)(tail - line), line);
    snprintf(report->tail, sizeof report->tail, "%.*s", (int)strcspn(tail + 1, "\n"), tail + 1);
    replace(report->tail, REPORT_NEWLINE, '\n');
    return true;
}

void report_read_tail(struct report *report, const char *log, off_t start)
{
    char text[TAIL_BYTES];
    int file = open(log, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    off_t from = th_max(start, lseek(file, 0, SEEK_END) - TAIL_BYTES);
    ssize_t end = th_max(pread(file, text, sizeof text, from), 0), first = end;
    close(file);
    for (int lines = 0; first > 0; first--)
        if (first < end && text[first - 1] == '\n' && ++lines == TAIL_LINES)
            break;
    while (first < end && (text[first] & 0xC0) == 0x80) /* the cut fell inside a UTF-8 character */
        first++;
    for (char *to = report->tail; first < end; first++) {
        bool is_control = (unsigned char)text[first] < ' ' && text[first] != '\t';
        *to++ = (char)(!is_control ? text[first] : text[first] == '\n' ? '\n' : ' ');
    }
}

enum inbox_item inbox_next(struct inbox *inbox, struct report *report)
{
    char *data = inbox->data;
    ssize_t got = read(inbox->file, data + inbox->bytes, sizeof inbox->data - inbox->bytes);
    inbox->bytes += (size_t)th_max(got, 0);
    size_t length = inbox->bytes > 0;
    while (length < inbox->bytes && data[length - 1] != '\n' && data[length] != REPORT_MARK)
        length++;
    bool may_grow = length == inbox->bytes && length < sizeof inbox->data;
    if (length == 0 || (may_grow && data[0] == REPORT_MARK && data[length - 1] != '\n'))
        return NOTHING;
    *(char *)mempcpy(inbox->text, data, length) = '\0';
    memmove(data, data + length, inbox->bytes -= length);
    return inbox->text[0] == REPORT_MARK && parse(inbox->text + 1, report) ? REPORT : TEXT;
}
