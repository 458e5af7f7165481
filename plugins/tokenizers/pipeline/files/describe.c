/* A tokenizer's info, and the settings from which the same info follows again. */
#include "source.h"

#include <math.h>
#include <trainhost/chat.h>

static bool has_id(const struct vocabulary *vocabulary, int32_t id)
{
    return id >= 0 && id < vocabulary->size && vocabulary->texts[id].text;
}

static void put_first(struct reader *reader, const json_t *id, int32_t *begin)
{
    if (*begin >= 0)
        refuse(reader, "a post-processor that puts two tokens before a text is not supported");
    if ((*begin = read_id(id)) < 0)
        refuse(reader, "post_processor: a special token has no id; export the tokenizer again");
}

static void read_template(struct reader *reader, const json_t *processor, int32_t *begin)
{
    const json_t *items = typed_member(reader, processor, "single", JSON_ARRAY), *token;
    for (size_t i = 0; (token = member(json_array_get(items, i), "SpecialToken")); i++) {
        const json_t *ids = member(
            member(member(processor, "special_tokens"), name_member(reader, token, "id")), "ids");
        for (size_t j = 0; j == 0 || j < json_array_size(ids); j++)
            put_first(reader, json_array_get(ids, j), begin);
    }
}

static void read_begin(struct reader *reader, const json_t *processor, int32_t *begin)
{
    const char *type = name_member(reader, processor, "type");
    const json_t *list = member(processor, "processors");
    if (strcmp(type, "Sequence") == 0)
        for (size_t i = 0; i < json_array_size(list); i++)
            read_begin(reader, json_array_get(list, i), begin);
    else if (strcmp(type, "TemplateProcessing") == 0)
        read_template(reader, processor, begin);
    else if (strcmp(type, "RobertaProcessing") == 0 || strcmp(type, "BertProcessing") == 0)
        put_first(reader, json_array_get(member(processor, "cls"), 1), begin);
    else if (processor && strcmp(type, "ByteLevel") != 0)
        refuse_feature(reader, "post-processor", type);
}

static int32_t id_of_role(struct reader *reader, const json_t *config, const char *role,
                          const struct vocabulary *vocabulary)
{
    const char *string = json_string_value(token_content(member(config, role)));
    return string ? vocabulary_find(vocabulary, read_string(reader, string)) : -1;
}

/* An encoder's config seldom names its special tokens, since their class in transformers does. */
static int32_t usual_id(const th_frame *frame, const struct vocabulary *vocabulary,
                        const char *berts, const char *robertas)
{
    if (!frame->between)
        return -1;
    int32_t id = vocabulary_find(vocabulary, span_of(berts));
    return id >= 0 ? id : vocabulary_find(vocabulary, span_of(robertas));
}

static th_status describe_frame(struct reader *reader, const struct source *source,
                                const struct vocabulary *vocabulary, th_frame *frame)
{
    *frame = read_frame(reader, member(source->definition, "post_processor"), vocabulary);
    if (!frame->between)
        return TH_OK;
    if (!has_id(vocabulary, frame->open) || !has_id(vocabulary, frame->separator))
        return refuse(reader, "post_processor: the vocabulary lacks one of its special tokens; "
                              "export the tokenizer again");
    if ((frame->mask = id_of_role(reader, source->config, "mask_token", vocabulary)) < 0)
        frame->mask = usual_id(frame, vocabulary, "[MASK]", "<mask>");
    return TH_OK;
}

static void add_stop(struct reader *reader, const struct vocabulary *vocabulary, int32_t id,
                     th_tokenizer_info *info)
{
    for (int i = 0; i < info->stop_count; i++)
        if (info->stops[i] == id)
            return;
    if (has_id(vocabulary, id) && info->stop_count == TH_MAX_STOPS)
        refuse(reader, "eos_token_id: more than %d tokens end a text; list fewer", TH_MAX_STOPS);
    else if (has_id(vocabulary, id))
        info->stops[info->stop_count++] = id;
}

/* The first stop is the end of a document. */
static void read_stops(struct reader *reader, const json_t *config,
                       const struct vocabulary *vocabulary, th_tokenizer_info *info)
{
    static const char *const usual[] = {END_OF_TEXT, "</s>"};
    const json_t *ids = typed_member(reader, config, STOPS_KEY, JSON_ARRAY);
    add_stop(reader, vocabulary, id_of_role(reader, config, "eos_token", vocabulary), info);
    if (!info->stop_count)
        add_stop(reader, vocabulary, info->frame.separator, info);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        if (!json_is_number(json_array_get(ids, i)))
            refuse(reader, "the config's eos_token_id: expected a number or a list of numbers");
        add_stop(reader, vocabulary, read_id(json_array_get(ids, i)), info);
    }
    for (int i = 0; i < TH_COUNT(usual) && !info->stop_count; i++)
        add_stop(reader, vocabulary, vocabulary_find(vocabulary, span_of(usual[i])), info);
    info->end = info->stop_count ? info->stops[0] : -1;
}

/* Takes the value, which is null if memory has run out. */
static void set(struct reader *reader, json_t *settings, const char *key, json_t *value)
{
    check_memory(reader, json_object_set_new(settings, key, value) == 0);
}

/* GPT-2's class in transformers has a start token, for templates, that its config does not name. */
static int32_t gpt2_start(struct reader *reader, const json_t *config,
                          const struct vocabulary *vocabulary)
{
    const char *class = name_member(reader, config, "tokenizer_class");
    bool gpt2 =
        strncasecmp(*class ? class : name_member(reader, config, "model_type"), "gpt2", 4) == 0;
    return gpt2 && !json_object_get(config, "bos_token")
               ? vocabulary_find(vocabulary, span_of(END_OF_TEXT))
               : -1;
}

/* The config's numbers were all read as reals, but a template must print 2 as "2". Returns a copy
 * in which whole numbers are integers again. */
static json_t *with_integers(struct reader *reader, json_t *value)
{
    double number = json_real_value(value);
    if (json_is_real(value) && fabs(number) <= 0x1p53 && number == floor(number))
        return json_integer((json_int_t)number);
    json_t *copy = json_copy(value), *item;
    const char *key;
    json_object_foreach (value, key, item)
        set(reader, copy, key, with_integers(reader, item));
    for (size_t i = 0; (item = json_array_get(value, i)); i++)
        check_memory(reader, json_array_set_new(copy, i, with_integers(reader, item)) == 0);
    return copy;
}

static void write_settings(struct reader *reader, const json_t *config,
                           const struct vocabulary *vocabulary, const th_tokenizer_info *info,
                           json_t *templates, json_t *settings)
{
    const struct {
        const char *key;
        int32_t otherwise;
        bool needs_frame;
    } roles[] = {
        {"bos_token", info->begin >= 0 ? info->begin : gpt2_start(reader, config, vocabulary)},
        {"eos_token", info->end},
        {"pad_token", usual_id(&info->frame, vocabulary, "[PAD]", "<pad>")},
        {"unk_token", usual_id(&info->frame, vocabulary, "[UNK]", "<unk>")},
        {"cls_token", info->frame.open, true},
        {"sep_token", info->frame.separator, true},
        {"mask_token", info->frame.mask, true}};
    for (int i = 0; i < TH_COUNT(roles) && (info->frame.between || !roles[i].needs_frame); i++) {
        int32_t id = id_of_role(reader, config, roles[i].key, vocabulary);
        if (id >= 0 || (id = roles[i].otherwise) >= 0)
            set(reader, settings, roles[i].key, make_string(vocabulary->texts[id]));
    }
    if (info->frame.second_type) /* transformers gives no token types unless it is asked */
        set(reader, settings, "model_input_names",
            json_pack("[sss]", "input_ids", "token_type_ids", "attention_mask"));
    if (flag_member(reader, config, SPLIT_KEY, false))
        set(reader, settings, SPLIT_KEY, json_true());
    put_templates(reader, templates, settings);
    json_t *variables = json_object_get(config, TH_CHAT_VARIABLES_KEY);
    if (json_is_object(variables))
        set(reader, settings, TH_CHAT_VARIABLES_KEY, with_integers(reader, variables));
    /* transformers writes 10^30 for no limit, and assumes it when there is none. */
    double length = json_number_value(member(config, "model_max_length"));
    if (length >= 1 && length < 1e18)
        set(reader, settings, "model_max_length", json_integer((json_int_t)length));
    json_t *stops = json_array();
    for (int i = 0; i < info->stop_count; i++)
        check_memory(reader, json_array_append_new(stops, json_integer(info->stops[i])) == 0);
    set(reader, settings, STOPS_KEY, stops);
}

static const char *setting(struct reader *reader, const json_t *settings, const char *key)
{
    const char *text = read_string(reader, name_member(reader, settings, key)).text;
    return *text ? text : NULL;
}

th_status describe(struct reader *reader, const struct source *source,
                   const struct vocabulary *vocabulary, th_tokenizer_info *info)
{
    *info = (th_tokenizer_info){vocabulary->size, .begin = -1};
    read_begin(reader, member(source->definition, "post_processor"), &info->begin);
    if (info->begin >= 0 && !has_id(vocabulary, info->begin))
        return refuse(reader, "post_processor: no token has the id %d; export the tokenizer again",
                      info->begin);
    TH_TRY(describe_frame(reader, source, vocabulary, &info->frame));
    read_stops(reader, source->config, vocabulary, info);
    int32_t padding = id_of_role(reader, source->config, "pad_token", vocabulary);
    info->frame.close_pads = info->frame.close == (padding >= 0 ? padding : info->end);
    json_t *settings = json_object(), *templates = templates_by_name(reader, source->config);
    write_settings(reader, source->config, vocabulary, info, templates, settings);
    info->bos_token = setting(reader, settings, "bos_token");
    info->eos_token = setting(reader, settings, "eos_token");
    info->chat_template = setting(reader, templates, "default");
    info->tool_template = setting(reader, templates, "tool_use");
    print_json(reader, settings, &info->settings);
    json_decref(settings);
    json_decref(templates);
    return reader->status;
}
