/* JSON from a file, and as text. */
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/json.h>

json_t *th_json_parse(const char *text, size_t bytes, size_t flags, json_error_t *problem)
{
    /* Twice, since a malloc that succeeds may set errno too. */
    for (int attempt = 0; attempt < 2; attempt++) {
        errno = 0;
        json_t *value = json_loadb(text, bytes, flags, problem);
        if (errno != ENOMEM)
            return value;
        json_decref(value);
    }
    errno = ENOMEM;
    return NULL;
}

static th_status parse(const char *path, const char *text, int64_t bytes, json_t **root,
                       th_error *error)
{
    json_error_t problem;
    *root = th_json_parse(text, (size_t)bytes, 0, &problem);
    if (!*root && json_error_code(&problem) == json_error_numeric_overflow)
        *root = th_json_parse(text, (size_t)bytes, JSON_DECODE_INT_AS_REAL, &problem);
    if (*root)
        return TH_OK;
    if (errno == ENOMEM)
        return th_out_of_memory(error);
    return th_fail(error, TH_BAD_INPUT,
                   "%s:%d: not JSON in UTF-8: %s; correct it, or get the file again", path,
                   problem.line, problem.text);
}

th_status th_json_read(const char *path, json_t **root, th_error *error)
{
    th_arena arena = {0};
    const char *text = "";
    int64_t bytes = 0;
    *root = NULL;
    th_status status = th_read_file(&arena, path, &text, &bytes, error);
    int mark = status == TH_OK && strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (status == TH_OK)
        status = parse(path, text + mark, bytes - mark, root, error);
    th_arena_free(&arena);
    return status;
}

char *th_json_text(const json_t *value, size_t flags)
{
    size_t bytes = json_dumpb(value, NULL, 0, flags);
    char *text = bytes ? calloc(bytes + 1, 1) : NULL;
    if (text && json_dumpb(value, text, bytes, flags) == bytes)
        return text;
    free(text);
    return NULL;
}

th_status th_json_write(const char *path, json_t *content, th_error *error)
{
    th_draft draft;
    char *text = th_json_text(content, JSON_INDENT(2));
    th_status status = text ? th_draft_open(&draft, path, error) : th_out_of_memory(error);
    if (text && status == TH_OK) {
        fprintf(draft.stream, "%s\n", text);
        status = th_draft_commit(&draft, error);
    }
    free(text);
    json_decref(content);
    return status;
}

th_status th_json_print(const json_t *content, size_t flags, th_error *error)
{
    char *text = th_json_text(content, flags);
    if (!text)
        return th_out_of_memory(error);
    puts(text);
    free(text);
    return TH_OK;
}
