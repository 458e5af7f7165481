/* Which rows are skipped, and the line of the log that says so. */
#include "sieve.h"

#include <string.h>

/* A list and not a pattern, since a label may be a hashtag. First Excel's and Google's, then their
 * German, French, Spanish, Portuguese, Italian, Dutch, Nordic, Polish, Czech, Hungarian, Turkish
 * and Russian forms. */
// clang-format off
static const char *const sheet_errors[] = {
    "#N/A", "#N/A!", "#N/A N/A", "#NA", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!", "#NULL!",
    "#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#UNKNOWN!", "#PYTHON!",
    "#GETTING_DATA", "#ERROR!",
    "#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#ÜBERLAUF!", "#KALK!",
    "#VALEUR!", "#NOM?", "#NOMBRE!", "#NUL!",
    "#N/D", "#¡VALOR!", "#¡DIV/0!", "#¡REF!", "#¿NOMBRE?", "#¡NUM!", "#¡NULO!",
    "#VALOR!", "#NOME?", "#NÚM!", "#NULO!",
    "#VALORE!", "#RIF!", "#NULLO!",
    "#N/B", "#WAARDE!", "#DEEL/0!", "#DELING.DOOR.0!", "#VERW!", "#NAAM?", "#GETAL!", "#LEEG!",
    "#SAKNAS!", "#VÄRDEFEL!", "#DIVISION/0!", "#REFERENS!", "#NAMN?", "#OGILTIGT!", "#SKÄRNING!",
    "#I/T", "#VÆRDI!", "#VERDI!", "#REFERENCE!", "#NAVN?",
    "#PUUTTUU!", "#ARVO!", "#JAKO/0!", "#VIITTAUS!", "#NIMI?", "#LUKU!", "#TYHJÄ!",
    "#N/D!", "#ARG!", "#DZIEL/0!", "#ADR!", "#NAZWA?", "#LICZBA!", "#ZERO!",
    "#NENÍ_K_DISPOZICI", "#HODNOTA!", "#DĚLENÍ_NULOU!", "#ODKAZ!", "#NÁZEV?", "#ČÍSLO!",
    "#HIÁNYZIK", "#ÉRTÉK!", "#ZÉRÓOSZTÓ!", "#HIV!", "#NÉV?", "#SZÁM!", "#NULLA!",
    "#YOK", "#DEĞER!", "#SAYI/0!", "#BAŞV!", "#AD?", "#SAYI!", "#BOŞ!",
    "#Н/Д", "#ЗНАЧ!", "#ДЕЛ/0!", "#ССЫЛКА!", "#ИМЯ?", "#ЧИСЛО!", "#ПУСТО!"};
// clang-format on

static bool is_sheet_error(const char *text)
{
    bool found = strncmp(text, "Err:", 4) == 0 && strspn(text + 4, "0123456789") == 3 &&
                 !text[7]; /* LibreOffice's */
    for (int i = 0; !found && *text == '#' && i < TH_COUNT(sheet_errors); i++)
        found = strcmp(sheet_errors[i], text) == 0;
    return found || strcmp(text, "#n/a") == 0;
}

static enum verdict judge(const struct sieve *s, const struct row *row, struct cells cells)
{
    const struct names labels = row->labels;
    bool faulty = is_sheet_error(row->texts[0]) || (row->texts[1] && is_sheet_error(row->texts[1]));
    int blanks = 0;
    for (int i = 0; i < labels.count; i++) {
        blanks += !*labels.items[i];
        faulty |= is_sheet_error(labels.items[i]) || strcmp(labels.items[i], "NaN") == 0;
    }
    if (blanks && blanks == labels.count)
        return BLANK;
    /* So MNLI marks a pair on which its annotators did not agree. */
    if (labels.count == 1 && strcmp(labels.items[0], "-") == 0 &&
        strcasecmp(s->layout->columns.labels.items[0], "gold_label") == 0)
        return DISPUTED;
    if (faulty)
        return SHEET_ERROR;
    bool total = totals_match(&s->totals, row, cells);
    if (blanks)
        return total ? BLANK : PARTLY_BLANK;
    bool lacks_one = table_kind.needs_pair && !(*row->texts[0] && row->texts[1] && *row->texts[1]);
    return total ? TOTAL : row_is_wordless(row) || lacks_one ? NO_TEXT : EXAMPLE;
}

/* data_subset takes the rows that it took in release 0.1, or a model of that release would be
 * evaluated on some that it learned. That release had no validation_split. */
static bool keeps_its_place(const struct sieve *s, enum verdict verdict)
{
    const th_data_request *request = s->layout->request;
    bool parted = th_config_get(request->params, "data_subset") && s->table->selection.split == 0;
    return (verdict == SHEET_ERROR || verdict == NO_TEXT || verdict == TOTAL) &&
           (parted || request->from_first_release);
}

static th_status settle(struct sieve *s, struct row row, enum verdict verdict, th_error *error)
{
    if (s->counts[verdict]++ == 0)
        s->first_lines[verdict] = row.line;
    /* A spreadsheet sums a label whatever text is beside it. */
    if (verdict == EXAMPLE || verdict == NO_TEXT || is_sheet_error(row.texts[0]))
        totals_add(&s->totals, &row);
    row.retired = keeps_its_place(s, verdict);
    s->table->retired += row.retired;
    return verdict == EXAMPLE || row.retired ? table_add(s->table, &row, error) : TH_OK;
}

static th_status settle_waiting(struct sieve *s, enum verdict verdict, th_error *error)
{
    for (int i = 0; i < s->waiting_count; i++)
        TH_TRY(settle(s, s->waiting[i], verdict, error));
    s->waiting_count = 0;
    return TH_OK;
}

th_status sieve_add(struct sieve *s, const struct row *row, struct cells cells, th_error *error)
{
    enum verdict verdict = judge(s, row, cells);
    /* A retired row must not overtake one that is waiting. */
    bool stored = verdict != TOTAL && keeps_its_place(s, verdict);
    if (verdict == EXAMPLE || stored || (verdict == TOTAL && s->waiting_count == MOST_TOTALS))
        TH_TRY(settle_waiting(s, EXAMPLE, error));
    if (verdict != TOTAL)
        return settle(s, *row, verdict, error);
    s->waiting[s->waiting_count++] = *row;
    return TH_OK;
}

th_status sieve_end(struct sieve *s, const th_host *host, const char *path, th_error *error)
{
    static const char *const causes[VERDICTS] = {
        [BLANK] = "with a blank label",
        [PARTLY_BLANK] = "with a blank among their labels",
        [DISPUTED] = "with the label \"-\"",
        [SHEET_ERROR] = "with a spreadsheet's error, such as #N/A",
        [NO_TEXT] = "with no text",
        [TOTAL] = "with a closing total"};
    TH_TRY(settle_waiting(s, TOTAL, error));
    th_path list = {""};
    int64_t skipped = 0;
    for (int v = EXAMPLE + 1; v < VERDICTS; v++) {
        if (s->counts[v])
            list = th_path_of("%s%s%s %s (%s%s)", list.text, skipped ? "; " : "",
                              th_count_text(s->counts[v]).text, causes[v],
                              s->counts[v] > 1 ? "first " : "",
                              place_text(path, s->first_lines[v]).text);
        skipped += s->counts[v];
    }
    /* The training's side of a split has said the same. */
    if (skipped && !s->layout->request->held_out)
        host->log(skipped > s->counts[DISPUTED] ? TH_WARNING : TH_INFO, "%s: %s row%s skipped: %s",
                  th_config_path(s->layout->request->params).text, th_count_text(skipped).text,
                  skipped == 1 ? "" : "s", list.text);
    return TH_OK;
}
