/* Which template a chat has: the tokenizer's, a built-in one, a file, or the key's own text. */
#include <string.h>
#include <trainhost/data.h>
#include <trainhost/files.h>

th_status th_choose_chat_format(th_arena *arena, const th_config *params,
                                const th_open_tokenizer *tokenizer, th_chat_format *format,
                                th_error *error)
{
    const th_tokenizer_info *info = &tokenizer->info;
    const char *given = th_config_string(params, "chat_template");
    *format = (th_chat_format){info->chat_template,
                               th_arena_printf(arena, "the chat template of %s", tokenizer->origin),
                               info->bos_token, info->eos_token};
    if (!given)
        return TH_OK;
    bool written_out = strstr(given, "{{") || strstr(given, "{%");
    format->origin = written_out ? "chat_template" : given;
    format->source = written_out ? given : th_chat_built_in(given);
    if (format->source && !written_out && info->begin >= 0 && info->bos_token &&
        !strstr(format->source, info->bos_token))
        format->source = th_arena_printf(arena, "{{ bos_token }}%s", format->source);
    if (format->source)
        return TH_OK;
    if (!th_path_exists(given))
        return th_config_fail(
            error, params, "chat_template",
            "%s is not a file; give " TH_CHAT_BUILT_INS ", a Jinja file or its text", given);
    int64_t bytes;
    TH_TRY(th_read_file(arena, given, &format->source, &bytes, error));
    if (th_utf8_length(format->source, bytes) < bytes || (int64_t)strlen(format->source) < bytes)
        return th_fail(error, TH_BAD_INPUT, "%s: is not UTF-8; convert it with iconv -t UTF-8",
                       given);
    format->source += strncmp(format->source, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    return TH_OK;
}
