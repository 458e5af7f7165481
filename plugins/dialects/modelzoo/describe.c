/* The dialect's tables as Markdown. */
#include "zoo.h"

#include <string.h>

/* "a b" as "`a`, `b`". */
static void write_names(FILE *stream, const char *names)
{
    for (int length; names && *names; names += length + (names[length] != '\0')) {
        length = (int)strcspn(names, " ");
        fprintf(stream, "`%.*s`%s", length, names, names[length] ? ", " : "");
    }
}

static void write_rule(FILE *stream, const struct rule *rule)
{
    static const char *const forms[][2] = {
        [MOVE] = {"`", "`"},          [SET] = {"`", "`"},           [CONVERT] = {"", ""},
        [IGNORE] = {"Ignored: ", ""}, [ADVISE] = {"Warning: ", ""}, [REFUSE] = {"Refused: ", ""}};
    fputs("| ", stream);
    write_names(stream, strcmp(rule->place, "/") == 0 ? NULL : rule->place);
    fputs(" | ", stream);
    write_names(stream, rule->keys);
    if (rule->harmless)
        fprintf(stream, ", unless `%s`", rule->harmless);
    fprintf(stream, "%s | %s%s%s |\n", rule->old ? " (1.x)" : "", forms[rule->action][0],
            rule->text, forms[rule->action][1]);
}

static void write_rules(FILE *stream, const char *title, const struct rule *rules)
{
    fprintf(stream, "### %s\n\n| In | Keys | Become |\n|---|---|---|\n", title);
    for (const struct rule *rule = rules; rule->place; rule++)
        write_rule(stream, rule);
    fputc('\n', stream);
}

static void write_strangers(FILE *stream)
{
    fputs("### Refused models\n\n| Model | Names | Or keys | Or data |\n|---|---|---|---|\n",
          stream);
    for (const struct stranger *other = strangers; other->what; other++) {
        const char *columns[] = {other->names, other->model_keys, other->processors};
        fprintf(stream, "| %s |", other->what);
        for (int i = 0; i < TH_COUNT(columns); i++) {
            fputc(' ', stream);
            write_names(stream, columns[i]);
            fputs(" |", stream);
        }
        fputc('\n', stream);
    }
}

void describe(FILE *stream)
{
    write_rules(stream, "The five sections", section_rules);
    write_rules(stream, "Under `trainer`", trainer_rules);
    write_rules(stream, "In the `model` of `dpo`", dpo_rules);
    write_rules(stream, "In the `model` of `dpr`", dpr_rules);
    fputs("### Defaults by release\n\n", stream);
    describe_releases(stream);
    fputc('\n', stream);
    write_strangers(stream);
}
