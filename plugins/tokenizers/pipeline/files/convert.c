/* What the conversions from GPT-2's files and from BERT's share. */
#include "source.h"

#include <stdio.h>

void add_json_string(struct buffer *out, struct span text)
{
    int64_t done = 0;
    buffer_add(out, span_of("\""));
    for (int64_t at = 0; at < text.bytes; at++) {
        unsigned char byte = (unsigned char)text.text[at];
        char escape[8];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        snprintf(escape, sizeof escape, "\\u%04X", byte);
        buffer_add(out, span_part(text, done, at));
        buffer_add(out, span_of(escape));
        done = at + 1;
    }
    buffer_add(out, span_part(text, done, text.bytes));
    buffer_add(out, span_of("\""));
}

const char *role_text(const struct source *source, const char *role)
{
    const char *text = json_string_value(token_content(member(source->config, role)));
    return text ? text : "";
}

th_status assume_roles(struct reader *reader, struct source *source, const char *roles)
{
    json_t *usual = json_loads(roles, 0, NULL), *token;
    const char *role;
    json_object_foreach (usual, role, token)
        if (!member(source->config, role))
            check_memory(reader, json_object_set(source->config, role, token) == 0);
    check_memory(reader, usual);
    json_decref(usual);
    return reader->status;
}

json_t *added_id(struct reader *reader, const struct source *source, const char *name)
{
    const json_t *added = member(source->definition, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        if (strcmp(name_member(reader, json_array_get(added, i), "content"), name) == 0)
            return member(json_array_get(added, i), "id");
    return NULL;
}

th_status add_processor(struct reader *reader, struct source *source, json_t *processor)
{
    static const char *const keys[][2] = {{"sep", "sep_token"}, {"cls", "cls_token"}};
    TH_TRY(check_memory(reader,
                        !json_object_set_new(source->definition, "post_processor", processor)));
    for (int i = 0; i < TH_COUNT(keys); i++) {
        const char *name = role_text(source, keys[i][1]);
        json_t *id = added_id(reader, source, name);
        if (!id)
            return refuse(reader, "the config's %s: expected a token's text", keys[i][1]);
        check_memory(reader,
                     !json_object_set_new(processor, keys[i][0], json_pack("[sO]", name, id)));
    }
    return reader->status;
}

th_status refuse_class(struct reader *reader, const struct source *source)
{
    return refuse(reader,
                  "the tokenizer_class %s is not supported without a tokenizer.json; write "
                  "one with save_pretrained in transformers",
                  name_member(reader, source->config, "tokenizer_class"));
}
