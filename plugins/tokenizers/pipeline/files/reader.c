/* Reading a tokenizer's files and their JSON. */
#include "reader.h"

#include <stdlib.h>
#include <trainhost/files.h>
#include <trainhost/json.h>
#include <trainhost/tokenizer.h>

/* A token, a pattern or a piece of JSON may hold line breaks. */
static const char *on_one_line(char *text)
{
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = '?';
    return text;
}

th_status refuse(struct reader *reader, const char *format, ...)
{
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (reader->status == TH_OK)
        reader->status =
            th_fail(reader->error, TH_BAD_INPUT, "%s: %s", reader->origin, on_one_line(cause));
    return reader->status;
}

th_status refuse_feature(struct reader *reader, const char *kind, const char *name)
{
    return refuse(reader,
                  "the %s %s is not supported; use a tokenizer of the kind that GPT-2, Llama, "
                  "Mistral, Qwen, BERT or XLM-RoBERTa has",
                  kind, *name ? name : "without a type");
}

th_status check_memory(struct reader *reader, bool allocated)
{
    if (!allocated && reader->status == TH_OK)
        reader->status = th_out_of_memory(reader->error);
    return reader->status;
}

th_status check_text(struct reader *reader, const char *path, struct span whole)
{
    const char *text = whole.text;
    int64_t valid = th_min(th_utf8_length(text, whole.bytes), strchrnul(text, '\1') - text),
            line = 1;
    if (valid == whole.bytes)
        return TH_OK;
    for (int64_t at = 0; at < valid; at++)
        line += text[at] == '\n';
    return th_fail(reader->error, TH_BAD_INPUT,
                   "%s:%lld: the byte 0x%02X is not UTF-8 text; fetch or export the file again",
                   path, (long long)line, (unsigned char)text[valid]);
}

th_status read_text(struct reader *reader, const char *path, const char **text)
{
    struct span whole;
    th_error problem = {0};
    *text = "";
    if (th_read_file(reader->arena, path, &whole.text, &whole.bytes, &problem) != TH_OK)
        return th_fail(reader->error,
                       problem.status == TH_NOT_FOUND ? TH_BAD_INPUT : problem.status, "%s",
                       problem.message);
    *text = whole.text + (strncmp(whole.text, "\uFEFF", 3) == 0 ? 3 : 0);
    return check_text(reader, path, whole);
}

/* Copies JSON text, with either of two escapes put as its counterpart. */
static void swap_escapes(struct buffer *out, const char *text, const char *const from[2],
                         const char *const to[2])
{
    for (const char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2)
        for (int i = 0; i < 2; i++)
            if (strncmp(at, from[i], strlen(from[i])) == 0) {
                buffer_add(out, (struct span){text, at - text});
                buffer_add(out, span_of(to[i]));
                text = at + strlen(from[i]);
            }
    buffer_add(out, span_of(text));
}

static const char *const in_file[] = {"\\u0000", "\\u0001"};
static const char *const in_tree[] = {"\\u00010", "\\u00011"};

th_status parse_json(struct reader *reader, const char *origin, const char *text, size_t flags,
                     json_t **object)
{
    struct buffer safe = {0};
    json_error_t problem;
    swap_escapes(&safe, text, in_file, in_tree);
    *object = safe.failed ? NULL : th_json_parse(safe.data, (size_t)safe.bytes, flags, &problem);
    free(safe.data);
    if (json_is_object(*object))
        return TH_OK;
    if (safe.failed)
        return th_out_of_memory(reader->error);
    return th_fail(reader->error, TH_BAD_INPUT,
                   "%s:%d: is not a JSON object: %s; fetch or export the file again", origin,
                   *object ? 1 : problem.line,
                   *object ? "it is a list" : on_one_line(problem.text));
}

th_status print_json(struct reader *reader, const json_t *object, const char **text)
{
    struct buffer out = {0};
    char *printed = th_json_text(object, JSON_COMPACT);
    if (printed)
        swap_escapes(&out, printed, in_tree, in_file);
    *text = keep_text(reader, buffer_span(&out)).text;
    check_memory(reader, printed && !out.failed);
    free(printed);
    free(out.data);
    return reader->status;
}

json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

json_t *typed_member(struct reader *reader, const json_t *object, const char *key, json_type type)
{
    json_t *value = member(object, key);
    if (!value || json_typeof(value) == type)
        return value;
    refuse(reader, "%s: expected %s", key,
           type == JSON_OBJECT  ? "an object"
           : type == JSON_ARRAY ? "a list"
                                : "a string");
    return NULL;
}

const char *name_member(struct reader *reader, const json_t *object, const char *key)
{
    const char *name = json_string_value(typed_member(reader, object, key, JSON_STRING));
    return name ? name : "";
}

bool flag_member(struct reader *reader, const json_t *object, const char *key, bool otherwise)
{
    const json_t *value = member(object, key);
    if (value && !json_is_boolean(value))
        refuse(reader, "%s: expected true or false", key);
    return value ? json_is_true(value) : otherwise;
}

struct span text_member(struct reader *reader, const json_t *object, const char *key)
{
    if (!member(object, key))
        refuse(reader, "%s: is missing; fetch or export the tokenizer again", key);
    return read_string(reader, name_member(reader, object, key));
}

struct span read_string(struct reader *reader, const char *string)
{
    char *text = th_arena_alloc(reader->arena, strlen(string) + 1);
    int64_t bytes = 0;
    check_memory(reader, text);
    for (; text && *string; string++)
        text[bytes++] = (char)(*string == '\1' ? *++string - '0' : *string);
    return (struct span){text ? text : "", bytes};
}

json_t *make_string(struct span text)
{
    struct buffer safe = {0};
    for (int64_t at = 0; at < text.bytes; at++)
        buffer_add(&safe, text.text[at] == '\0'   ? span_of("\0010")
                          : text.text[at] == '\1' ? span_of("\0011")
                                                  : span_part(text, at, at + 1));
    json_t *string = safe.failed ? NULL : json_stringn(buffer_span(&safe).text, (size_t)safe.bytes);
    free(safe.data);
    return string;
}

struct span keep_text(struct reader *reader, struct span text)
{
    char *kept = th_arena_alloc(reader->arena, (size_t)text.bytes + 1);
    check_memory(reader, kept);
    return kept ? (struct span){memcpy(kept, text.text, (size_t)text.bytes), text.bytes}
                : span_of("");
}

int32_t read_id(const json_t *value)
{
    double number = json_is_number(value) ? json_number_value(value) : -1;
    return number >= 0 && number < MAX_IDS && number == (int32_t)number ? (int32_t)number : -1;
}
