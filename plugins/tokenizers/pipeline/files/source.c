/* Finding a tokenizer's files, and gathering the settings that lie beside them. */
#include "source.h"

#include <libgen.h>
#include <sys/stat.h>
#include <trainhost/files.h>

#define DEFINITION "tokenizer.json"

static const char *const pairs[][2] = {{"vocab.json", "merges.txt"}, {"encoder.json", "vocab.bpe"}};

static bool has(const char *folder, const char *name)
{
    return th_path_exists(th_path_of("%s/%s", folder, name).text);
}

/* The file that stands for a folder's tokenizer, or null. */
static const char *main_file(const char *folder)
{
    const char *const others[] = {pairs[0][0],
                                  pairs[0][1],
                                  pairs[1][0],
                                  pairs[1][1],
                                  "vocab.txt",
                                  "tokenizer.model",
                                  "sentencepiece.bpe.model",
                                  "spiece.model",
                                  "spm.model"};
    if (has(folder, DEFINITION))
        return DEFINITION;
    for (int i = 0; i < TH_COUNT(pairs); i++)
        if (has(folder, pairs[i][0]) && has(folder, pairs[i][1]))
            return pairs[i][0];
    for (int i = 0; i < TH_COUNT(others); i++)
        if (has(folder, others[i]))
            return others[i];
    return NULL;
}

bool source_exists(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && (S_ISREG(about.st_mode) || main_file(path));
}

/* Numbers are read as reals, since model_max_length is often an integer of 31 digits. */
static th_status read_optional(struct reader *reader, const char *folder, const char *name,
                               json_t **object)
{
    const char *text = "{}";
    th_path path = th_path_of("%s/%s", folder, name);
    if (th_path_exists(path.text))
        TH_TRY(read_text(reader, path.text, &text));
    return parse_json(reader, path.text, text, JSON_DECODE_INT_AS_REAL, object);
}

/* The older files count for less once the config lists its added tokens. */
static int take_special_tokens(json_t *config, json_t *file)
{
    return member(config, "added_tokens_decoder") ? json_object_update_missing(config, file)
                                                  : json_object_update(config, file);
}

static int take_added_tokens(json_t *config, json_t *file)
{
    return member(config, "added_tokens_decoder") ? 0
                                                  : json_object_set(config, "added_tokens", file);
}

static int take_stops(json_t *config, json_t *file)
{
    json_t *ids = member(file, "eos_token_id");
    if (!member(config, STOPS_KEY) && json_object_set_new(config, STOPS_KEY, json_array()) != 0)
        return -1;
    json_t *stops = member(config, STOPS_KEY);
    if (!ids || !json_is_array(stops))
        return 0;
    return json_is_array(ids) ? json_array_extend(stops, ids) : json_array_append(stops, ids);
}

/* A multimodal model may have its stop tokens only in its language model's config. */
static int take_model(json_t *config, json_t *file)
{
    json_t *type = member(file, "model_type");
    json_t *stopping = member(file, "eos_token_id") ? file : member(file, "text_config");
    return take_stops(config, stopping) || (type && json_object_set(config, "model_type", type));
}

/* Some models have their template only in the file that transformers' processors read. */
static int take_template(json_t *config, json_t *file)
{
    json_t *template = member(file, "chat_template");
    return template && !member(config, "chat_template") &&
           json_object_set(config, "chat_template", template);
}

static th_status read_config(struct reader *reader, const char *folder, json_t **config)
{
    static const struct {
        const char *name;
        int (*take)(json_t *config, json_t *file); /* 0 unless memory has run out */
    } neighbours[] = {{"special_tokens_map.json", take_special_tokens},
                      {"added_tokens.json", take_added_tokens},
                      {"chat_template.json", take_template},
                      {"generation_config.json", take_stops},
                      {"config.json", take_model}};
    TH_TRY(read_optional(reader, folder, "tokenizer_config.json", config));
    for (int i = 0; i < TH_COUNT(neighbours); i++) {
        json_t *file = NULL;
        th_status status = read_optional(reader, folder, neighbours[i].name, &file);
        if (status == TH_OK)
            status = check_memory(reader, neighbours[i].take(*config, file) == 0);
        json_decref(file);
        TH_TRY(status);
    }
    return take_template_files(reader, folder, *config);
}

static th_status read_pair(struct reader *reader, const char *folder, const char *const names[2],
                           struct source *source)
{
    for (int i = 0; i < 2; i++)
        if (!has(folder, names[i]))
            return refuse(reader, "%s has no %s beside it; put the two in one folder", names[!i],
                          names[i]);
    TH_TRY(read_config(reader, folder, &source->config));
    return convert_pair(reader, th_path_of("%s/%s", folder, names[0]).text,
                        th_path_of("%s/%s", folder, names[1]).text, source);
}

static th_status read_definition(struct reader *reader, struct source *source)
{
    TH_TRY(parse_definition(reader, source->text, &source->definition, &source->bulk));
    struct span vocab = source->bulk.vocab;
    if (lists_scores(&source->bulk))
        return vocabulary_read_scored(reader, vocab, source->bulk.most_tokens, &source->vocabulary);
    return vocabulary_read(reader, vocab.text ? vocab : span_of("{}"), &source->vocabulary);
}

static th_status override_config(struct reader *reader, const char *settings, json_t *config)
{
    json_t *given = json_loads(settings ? settings : "{}", 0, NULL);
    int failed = json_object_update(config, given);
    json_decref(given);
    return check_memory(reader, !failed);
}

static th_status read_files(struct reader *reader, const char *path, const char *settings,
                            struct source *source)
{
    th_path folder_part = th_path_of("%s", path), name_part = folder_part;
    const char *folder = dirname(folder_part.text), *name = basename(name_part.text);
    const char *extension = strrchr(name, '.');
    for (int i = 0; i < TH_COUNT(pairs); i++)
        if (strcmp(name, pairs[i][0]) == 0 || strcmp(name, pairs[i][1]) == 0)
            return read_pair(reader, folder, pairs[i], source);
    if (extension && strcasecmp(extension, ".txt") == 0) {
        TH_TRY(read_config(reader, folder, &source->config));
        TH_TRY(override_config(reader, settings, source->config));
        return convert_bert(reader, path, source);
    }
    if (extension && strcasecmp(extension, ".model") == 0)
        return refuse(reader,
                      "%s is a SentencePiece model, which is not supported; write a tokenizer.json "
                      "beside it with transformers: "
                      "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)",
                      name);
    TH_TRY(read_text(reader, path, &source->text));
    TH_TRY(read_definition(reader, source));
    if (strcmp(name, DEFINITION) != 0) /* what lies beside it may belong to another */
        return TH_OK;
    TH_TRY(read_config(reader, folder, &source->config));
    TH_TRY(configure_bert_normalizer(reader, source));
    return add_special_tokens(reader, source, NULL);
}

th_status source_read(struct reader *reader, const th_tokenizer_source *from, struct source *source)
{
    if (from->definition) {
        source->text = keep_text(reader, span_of(from->definition)).text;
        TH_TRY(check_text(reader, reader->origin, span_of(source->text)));
        TH_TRY(read_definition(reader, source));
        return parse_json(reader, reader->origin, from->settings ? from->settings : "{}",
                          JSON_DECODE_INT_AS_REAL, &source->config);
    }
    if (!from->path || !source_exists(from->path))
        return refuse(reader, "has no files; give a tokenizer.json or a folder that has one");
    const char *name = main_file(from->path);
    if (name)
        reader->origin = th_arena_printf(reader->arena, "%s/%s", from->path, name);
    TH_TRY(check_memory(reader, !reader->arena->failed));
    return read_files(reader, reader->origin, from->settings, source);
}
