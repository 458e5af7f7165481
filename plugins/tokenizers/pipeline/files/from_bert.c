/* From BERT's vocab.txt and its config to the tokenizer.json that means the same. */
#include "../text/unicode.h"
#include "source.h"

#include <stdio.h>
#include <stdlib.h>

/* A token's id is its line. As in transformers, space at a line's end is not part of it. */
static th_status read_lines(struct reader *reader, const char *path, struct vocabulary *vocabulary)
{
    const char *text;
    TH_TRY(read_text(reader, path, &text));
    for (int32_t id = 0; *text; id++) {
        struct span line = {text, (int64_t)strcspn(text, "\n")};
        text += line.bytes + (text[line.bytes] == '\n');
        line.bytes -= trailing_space(line);
        if (id == MAX_IDS)
            return refuse(reader, "has over %d lines; give a WordPiece vocabulary", MAX_IDS);
        TH_TRY(vocabulary_add(reader, vocabulary, line, id));
    }
    return TH_OK;
}

static th_status print_vocab(struct reader *reader, struct source *source)
{
    struct buffer out = {0};
    for (int32_t id = 0; id < source->vocabulary.size; id++) {
        char number[16];
        if (!source->vocabulary.texts[id].text)
            continue;
        buffer_add(&out, span_of(out.bytes ? "," : "{"));
        add_json_string(&out, source->vocabulary.texts[id]);
        buffer_add(&out, (struct span){number, snprintf(number, sizeof number, ":%d", id)});
    }
    buffer_add(&out, span_of("}"));
    source->bulk.vocab = keep_text(reader, buffer_span(&out));
    free(out.data);
    return check_memory(reader, !out.failed);
}

/* Tokens in brackets, such as [CLS] and <S>, are not words. */
static bool has_capitals(const struct vocabulary *vocabulary)
{
    for (int32_t id = 0; id < vocabulary->size; id++) {
        struct span token = vocabulary->texts[id];
        for (int64_t at = 0; at < token.bytes && !strchr("[<", *token.text); at++)
            if (within(token.text[at], 'A', 'Z'))
                return true;
    }
    return false;
}

static json_t *skeleton(const char *unknown, bool lowercase)
{
    return json_pack("{ss s[] s{ss sb sb sn sb} s{ss} s{ss ss sb} s{ss ss ss si s{}}}", "version",
                     "1.0", "added_tokens", "normalizer", "type", "BertNormalizer", "clean_text",
                     true, "handle_chinese_chars", true, "strip_accents", "lowercase", lowercase,
                     "pre_tokenizer", "type", "BertPreTokenizer", "decoder", "type", "WordPiece",
                     "prefix", "##", "cleanup", true, "model", "type", "WordPiece", "unk_token",
                     unknown, "continuing_subword_prefix", "##", "max_input_chars_per_word", 100,
                     "vocab");
}

static bool has_class(struct reader *reader, const struct source *source, const char *part)
{
    return strstr(name_member(reader, source->config, "tokenizer_class"), part);
}

th_status configure_bert_normalizer(struct reader *reader, struct source *source)
{
    static const char *const keys[][2] = {{"do_lower_case", "lowercase"},
                                          {"strip_accents", "strip_accents"},
                                          {"tokenize_chinese_chars", "handle_chinese_chars"}};
    json_t *normalizer = member(source->definition, "normalizer");
    if (strcmp(name_member(reader, normalizer, "type"), "BertNormalizer") != 0 ||
        (source->text && (has_class(reader, source, "PreTrainedTokenizer") ||
                          has_class(reader, source, "TokenizersBackend"))))
        return reader->status;
    for (int i = 0; i < TH_COUNT(keys); i++) {
        json_t *value = json_boolean(flag_member(reader, source->config, keys[i][0], false));
        if (!member(source->config, keys[i][0]) || value == member(normalizer, keys[i][1]))
            continue;
        check_memory(reader, json_object_set(normalizer, keys[i][1], value) == 0);
        source->text = NULL;
    }
    return reader->status;
}

/* These classes have a vocab.txt too, but split words in other ways. */
static th_status check_config(struct reader *reader, const struct source *source)
{
    static const char *const others[] = {"Japanese", "Bertweet", "Phobert", "RoFormer",
                                         "Esm",      "MPNet",    "CpmAnt"};
    for (int i = 0; i < TH_COUNT(others); i++)
        if (has_class(reader, source, others[i]))
            return refuse_class(reader, source);
    if (!flag_member(reader, source->config, "do_basic_tokenize", true) ||
        json_array_size(member(source->config, "never_split")))
        return refuse(reader, "do_basic_tokenize and never_split are not supported; remove them "
                              "from tokenizer_config.json");
    return reader->status;
}

th_status convert_bert(struct reader *reader, const char *path, struct source *source)
{
    TH_TRY(check_config(reader, source));
    TH_TRY(read_lines(reader, path, &source->vocabulary));
    TH_TRY(assume_roles(reader, source,
                        "{\"unk_token\": \"[UNK]\", \"sep_token\": \"[SEP]\", \"pad_token\": "
                        "\"[PAD]\", \"cls_token\": \"[CLS]\", \"mask_token\": \"[MASK]\"}"));
    const char *unknown = role_text(source, "unk_token");
    if (!source->vocabulary.size ||
        vocabulary_find(&source->vocabulary, read_string(reader, unknown)) < 0)
        return refuse(reader, "has no line %s; give a WordPiece vocabulary, with a token a line",
                      unknown);
    bool cased = has_capitals(&source->vocabulary);
    if (!member(source->config, "do_lower_case"))
        source->guess =
            cased ? "cased, since it has capitals" : "uncased, since it has no capitals";
    source->definition = skeleton(unknown, !cased);
    TH_TRY(check_memory(reader, source->definition));
    TH_TRY(print_vocab(reader, source));
    TH_TRY(configure_bert_normalizer(reader, source));
    TH_TRY(add_special_tokens(reader, source, NULL));
    return add_processor(reader, source, json_pack("{ss}", "type", "BertProcessing"));
}
