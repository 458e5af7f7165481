/* From the normalizers and pre-tokenizers of a tokenizer.json to steps. */
#include "steps.h"

#include "../text/unicode.h"
#include "bert.h"
#include "metaspace.h"

static th_status add(struct reader *reader, struct steps *steps, struct step step)
{
    if (steps->count == MAX_STEPS)
        return refuse(reader, "a Sequence of more than %d steps is not supported", MAX_STEPS);
    steps->items[steps->count++] = step;
    return reader->status;
}

static th_status add_with_regex(struct reader *reader, struct steps *steps, struct step step,
                                struct span regex)
{
    if (step.kind == SPLIT && step.behavior == ISOLATED && rule_of_regex(regex))
        return add(reader, steps, (struct step){WORDS, .rule = rule_of_regex(regex)});
    TH_TRY(add(reader, steps, step));
    return pattern_compile(reader, regex, &steps->items[steps->count - 1].pattern);
}

static th_status add_with_pattern(struct reader *reader, struct steps *steps, struct step step,
                                  const json_t *description)
{
    const json_t *pattern = typed_member(reader, description, "pattern", JSON_OBJECT);
    bool literal = member(pattern, "String");
    struct span text = text_member(reader, pattern, literal ? "String" : "Regex");
    if (!literal || !text.bytes)
        return add_with_regex(reader, steps, step, text);
    step.pattern.literal = text;
    return add(reader, steps, step);
}

static th_status add_each(struct reader *reader, const json_t *sequence, const char *key,
                          th_status (*read)(struct reader *, const json_t *, struct steps *),
                          struct steps *steps)
{
    const json_t *list = typed_member(reader, sequence, key, JSON_ARRAY);
    if (!list)
        return refuse(reader, "%s: is missing from a Sequence", key);
    for (size_t i = 0; i < json_array_size(list); i++)
        TH_TRY(read(reader, json_array_get(list, i), steps));
    return TH_OK;
}

static bool is(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static th_status add_bert(struct reader *reader, const json_t *description, struct steps *steps)
{
    bool lowercase = flag_member(reader, description, "lowercase", true);
    if (flag_member(reader, description, "clean_text", true))
        add(reader, steps, (struct step){MAP, .map = add_clean_text});
    if (flag_member(reader, description, "handle_chinese_chars", true))
        add(reader, steps, (struct step){MAP, .map = add_spaced_chinese});
    if (flag_member(reader, description, "strip_accents", lowercase)) {
        add(reader, steps, (struct step){NORMAL_FORM});
        add(reader, steps, (struct step){MAP, .map = add_without_accents});
    }
    if (lowercase)
        add(reader, steps, (struct step){MAP, .map = add_lowercase});
    return reader->status;
}

static th_status add_charsmap(struct reader *reader, const json_t *description, struct steps *steps)
{
    struct step step = {CHARSMAP};
    TH_TRY(charsmap_read(reader, text_member(reader, description, "precompiled_charsmap"),
                         &step.charsmap));
    return add(reader, steps, step);
}

th_status read_normalizer(struct reader *reader, const json_t *description, struct steps *steps)
{
    const char *type = name_member(reader, description, "type");
    if (!description)
        return reader->status;
    if (is(type, "Sequence"))
        return add_each(reader, description, "normalizers", read_normalizer, steps);
    if (is(type, "NFC") || is(type, "NFD") || is(type, "NFKC") || is(type, "NFKD"))
        return add(reader, steps,
                   (struct step){NORMAL_FORM, .composed = strchr(type, 'C') != NULL,
                                 .compatible = strchr(type, 'K') != NULL});
    if (is(type, "Lowercase"))
        return add(reader, steps, (struct step){MAP, .map = add_lowercase});
    if (is(type, "StripAccents"))
        return add(reader, steps, (struct step){MAP, .map = add_without_marks});
    if (is(type, "BertNormalizer"))
        return add_bert(reader, description, steps);
    if (is(type, "Precompiled"))
        return add_charsmap(reader, description, steps);
    if (is(type, "Strip"))
        return add(reader, steps,
                   (struct step){STRIP,
                                 .left = flag_member(reader, description, "strip_left", true),
                                 .right = flag_member(reader, description, "strip_right", true)});
    if (is(type, "Prepend"))
        return add(reader, steps,
                   (struct step){PREFIX, .text = text_member(reader, description, "prepend")});
    if (is(type, "Replace"))
        return add_with_pattern(
            reader, steps,
            (struct step){REPLACE, .text = text_member(reader, description, "content")},
            description);
    return refuse_feature(reader, "normalizer", type);
}

static th_status add_byte_level(struct reader *reader, const json_t *description,
                                struct steps *steps)
{
    if (flag_member(reader, description, "add_prefix_space", true))
        add(reader, steps, (struct step){PREFIX, .text = span_of(" "), .unless_present = true});
    if (flag_member(reader, description, "use_regex", true))
        add_with_regex(reader, steps, (struct step){SPLIT, .behavior = ISOLATED},
                       span_of(GPT2_WORDS));
    return add(reader, steps, (struct step){SPELL_BYTES, .map = add_byte_characters});
}

static th_status add_split(struct reader *reader, const json_t *description, struct steps *steps)
{
    static const char *const names[BEHAVIORS] = {"Removed", "Isolated", "MergedWithPrevious",
                                                 "MergedWithNext", "Contiguous"};
    const char *name = text_member(reader, description, "behavior").text;
    bool invert = flag_member(reader, description, "invert", false);
    for (enum behavior behavior = 0; behavior < BEHAVIORS; behavior++)
        if (is(name, names[behavior]))
            return add_with_pattern(reader, steps,
                                    (struct step){SPLIT, .behavior = behavior, .invert = invert},
                                    description);
    return refuse_feature(reader, "Split behavior", name);
}

static th_status add_digits(struct reader *reader, const json_t *description, struct steps *steps)
{
    bool apart = flag_member(reader, description, "individual_digits", false);
    return add(reader, steps,
               (struct step){WORDS, .rule = apart ? numerals_apart : numerals_together});
}

static void add_marking(struct reader *reader, struct span mark, const char *scheme, bool splits,
                        struct steps *steps)
{
    bool usual = splits && span_equals(mark, span_of(USUAL_MARK));
    struct step *last = steps->count ? &steps->items[steps->count - 1] : NULL;
    if (usual && is(scheme, "always") && last && last->rule == spaced_word) {
        /* One pass does the work of WhitespaceSplit too, since each word will start at a mark. */
        *last = (struct step){MARK_WORDS, .text = mark};
    } else {
        add(reader, steps, (struct step){REPLACE, .text = mark, .pattern = {span_of(" ")}});
        if (!is(scheme, "never"))
            add(reader, steps,
                (struct step){PREFIX, .text = mark, .unless_present = true,
                              .first_only = is(scheme, "first")});
    }
    if (usual)
        add(reader, steps, (struct step){WORDS, .rule = marked_word});
    else if (splits)
        add(reader, steps, (struct step){SPLIT, .pattern = {mark}, .behavior = MERGED_WITH_NEXT});
}

static th_status add_metaspace(struct reader *reader, const json_t *description,
                               struct steps *steps)
{
    struct span mark = text_member(reader, description, "replacement");
    if (!is_one_character(mark))
        return refuse(reader, "replacement: expected one character");
    const char *scheme = name_member(reader, description, "prepend_scheme");
    bool prefixed = flag_member(reader, description, "add_prefix_space", true);
    if (!*scheme)
        scheme = prefixed ? "always" : "never";
    if (!is(scheme, "always") && !is(scheme, "first") && !is(scheme, "never"))
        return refuse_feature(reader, "prepend_scheme", scheme);
    if (!prefixed && !is(scheme, "never"))
        return refuse(reader, "add_prefix_space is false, but prepend_scheme is %s; remove one",
                      scheme);
    add_marking(reader, mark, scheme, flag_member(reader, description, "split", true), steps);
    return reader->status;
}

th_status read_pre_tokenizer(struct reader *reader, const json_t *description, struct steps *steps)
{
    const char *type = name_member(reader, description, "type");
    if (!description)
        return reader->status;
    if (is(type, "Sequence"))
        return add_each(reader, description, "pretokenizers", read_pre_tokenizer, steps);
    if (is(type, "ByteLevel"))
        return add_byte_level(reader, description, steps);
    if (is(type, "Split"))
        return add_split(reader, description, steps);
    if (is(type, "Digits"))
        return add_digits(reader, description, steps);
    if (is(type, "Metaspace"))
        return add_metaspace(reader, description, steps);
    if (is(type, "BertPreTokenizer"))
        return add(reader, steps, (struct step){WORDS, .rule = bert_word, .drops_space = true});
    if (is(type, "WhitespaceSplit"))
        return add(reader, steps, (struct step){WORDS, .rule = spaced_word, .drops_space = true});
    if (is(type, "Whitespace"))
        return add(reader, steps, (struct step){WORDS, .rule = word_or_signs, .drops_space = true});
    return refuse_feature(reader, "pre-tokenizer", type);
}

void steps_free(struct steps *steps)
{
    for (int i = 0; i < steps->count; i++)
        pcre2_code_free(steps->items[i].pattern.code);
}
