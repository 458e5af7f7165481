/* trainhost tokenize --tokenizer PATH */
#include "../loader/tokenizers.h"
#include "../log.h"
#include "../params/flags.h"
#include "../params/keys.h"
#include "commands.h"

#include <stdlib.h>
#include <trainhost/files.h>

static th_status read_input(char **text, size_t *bytes, th_error *error)
{
    FILE *all = open_memstream(text, bytes);
    char piece[1 << 16];
    for (size_t got; all && (got = fread(piece, 1, sizeof piece, stdin)) > 0;)
        fwrite(piece, 1, got, all);
    if (!all || ferror(all) | fclose(all))
        return th_out_of_memory(error);
    return ferror(stdin) ? th_fail_errno(error, TH_BAD_INPUT, "standard input", "read") : TH_OK;
}

static th_status check_encoding(const char *text, int64_t bytes, th_error *error)
{
    int64_t valid = th_utf8_length(text, bytes), line = 1;
    if (valid == bytes)
        return TH_OK;
    for (int64_t i = 0; i < valid; i++)
        line += text[i] == '\n';
    return th_fail(error, TH_BAD_INPUT,
                   "standard input:%lld: the byte 0x%02X is not UTF-8; convert the text with iconv "
                   "-t UTF-8",
                   (long long)line, (unsigned char)text[valid]);
}

/* printf would take longer than the tokenizer. */
static void print_ids(const th_ids *ids)
{
    for (int64_t i = 0; i < ids->count; i++) {
        char digits[16], *first = digits + sizeof digits;
        for (int32_t id = ids->items[i]; id || first == digits + sizeof digits; id /= 10)
            *--first = (char)('0' + id % 10);
        if (i > 0)
            *--first = ' ';
        fwrite_unlocked(first, 1, (size_t)(digits + sizeof digits - first), stdout);
    }
    putchar('\n');
}

th_status command_tokenize(th_arena *arena, char **arguments, th_error *error)
{
    struct flag_rules rules = {(const th_key *[]){tokenize_keys, NULL}};
    const char *operand;
    th_config *options;
    const th_open_tokenizer *tokenizer;
    TH_TRY(flags_read(arena, arguments, &rules, &operand, &options, error));
    log_set_level(options);
    TH_TRY(tokenizer_open(th_config_string(options, "tokenizer"), &tokenizer, error));
    char *text = NULL;
    size_t bytes = 0;
    th_ids ids = {0};
    th_status status = read_input(&text, &bytes, error);
    if (status == TH_OK && !tokenizer->info.raw_bytes)
        status = check_encoding(text, (int64_t)bytes, error);
    if (status == TH_OK)
        status = tokenizer->table->encode(tokenizer->handle, text, (int64_t)bytes, 0, &ids, error);
    if (status == TH_OK)
        print_ids(&ids);
    free(ids.items);
    free(text);
    return status;
}
