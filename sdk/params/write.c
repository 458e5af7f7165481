/* A tree of params as YAML or JSON. Scalars are spelled so that both read them the same. */
#include <stdlib.h>
#include <string.h>
#include <trainhost/config.h>
#include <trainhost/text.h>
#include <utf8proc.h>

/* JSON takes most of these as they are, but YAML refuses them or reads a line break. */
static bool needs_escape(int32_t c)
{
    return c < ' ' || (c >= 0x7F && c <= 0x9F) || c == 0x2028 || c == 0x2029 || c == 0xFEFF ||
           c == 0xFFFE || c == 0xFFFF;
}

/* A byte that is not UTF-8, as in a path from the command line, is spelled as its number. */
static void write_string(const char *text, FILE *stream)
{
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    fputc('"', stream);
    for (int64_t bytes; *text; text += th_max(1, bytes)) {
        int32_t c;
        bytes = utf8proc_iterate((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4),
                                 &c);
        if (strchr(special, *text))
            fprintf(stream, "\\%c", letters[strchr(special, *text) - special]);
        else if (bytes < 1 || needs_escape(c))
            fprintf(stream, "\\u%04X", bytes < 1 ? (unsigned char)*text : (unsigned)c);
        else
            fwrite(text, 1, (size_t)bytes, stream);
    }
    fputc('"', stream);
}

/* PyYAML takes 1e-05 for a string, and 1.0e-05 for a number. */
static void write_number(double number, FILE *stream)
{
    th_text digits = th_number_text(number);
    int mantissa = (int)strcspn(digits.text, "e");
    fprintf(stream, "%.*s%s%s", mantissa, digits.text, strchr(digits.text, '.') ? "" : ".0",
            digits.text + mantissa);
}

static void write_json(const th_config *value, FILE *stream)
{
    if (!value || value->type == TH_NULL) {
        fputs("null", stream);
    } else if (value->type == TH_BOOL) {
        fputs(value->integer ? "true" : "false", stream);
    } else if (value->type == TH_INTEGER) {
        fprintf(stream, "%lld", (long long)value->integer);
    } else if (value->type == TH_NUMBER) {
        write_number(value->number, stream);
    } else if (value->type == TH_STRING) {
        write_string(value->text, stream);
    } else {
        fputc(value->type == TH_MAP ? '{' : '[', stream);
        for (const th_config *child = value->first; child; child = child->next) {
            if (value->type == TH_MAP) {
                write_string(child->key, stream);
                fputs(": ", stream);
            }
            write_json(child, stream);
            fputs(child->next ? ", " : "", stream);
        }
        fputc(value->type == TH_MAP ? '}' : ']', stream);
    }
}

const char *th_config_json(th_arena *arena, const th_config *value)
{
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (stream)
        write_json(value, stream);
    bool written = stream && fclose(stream) == 0 && text;
    const char *result = written ? th_arena_printf(arena, "%s", text) : "";
    arena->failed |= !written;
    free(text);
    return result;
}

static void write_block(const th_config *map, int indent, FILE *stream)
{
    for (const th_config *child = map->first; child; child = child->next) {
        fprintf(stream, "%*s", indent, "");
        if (child->key[0] &&
            !child->key[strspn(child->key, "abcdefghijklmnopqrstuvwxyz_0123456789")])
            fputs(child->key, stream);
        else
            write_string(child->key, stream);
        if (child->type == TH_MAP && child->first) {
            fputs(":\n", stream);
            write_block(child, indent + 2, stream);
        } else if (child->type == TH_LIST && child->first && child->first->type == TH_MAP) {
            fputs(":\n", stream);
            for (const th_config *item = child->first; item; item = item->next) {
                fprintf(stream, "%*s  - ", indent, "");
                write_json(item, stream);
                fputc('\n', stream);
            }
        } else {
            fputs(": ", stream);
            write_json(child, stream);
            fputc('\n', stream);
        }
    }
}

void th_config_write_yaml(const th_config *root, FILE *stream)
{
    if (root->type != TH_LIST)
        write_block(root, 0, stream);
    for (const th_config *item = root->first; root->type == TH_LIST && item; item = item->next) {
        fputs("-\n", stream);
        write_block(item, 2, stream);
    }
}
