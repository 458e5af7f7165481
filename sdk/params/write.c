/* A tree of params as YAML or JSON. Scalars are spelled so that both read them the same. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/config.h>
#include <trainhost/text.h>

static void write_string(const char *text, FILE *stream)
{
    json_t *string = json_string(text);
    if (!string || json_dumpf(string, stream, JSON_ENCODE_ANY) != 0) {
        /* Not UTF-8, as a path from the command line may be: spell out the bytes. */
        fputc('"', stream);
        for (const unsigned char *c = (const unsigned char *)text; *c; c++)
            fprintf(stream, *c < ' ' || *c > '~' || strchr("\"\\", *c) ? "\\u%04x" : "%c", *c);
        fputc('"', stream);
    }
    json_decref(string);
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
