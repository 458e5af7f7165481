/* Selecting whole groups of rows. */
#include "groups.h"

#include "selection.h"

#include <stdlib.h>

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int by_index(const void *first, const void *second)
{
    return compare(((const struct grouped_row *)first)->index,
                   ((const struct grouped_row *)second)->index);
}

static int by_group(const void *first, const void *second)
{
    const struct grouped_row *a = first, *b = second;
    return a->group != b->group ? compare(a->group, b->group) : by_index(a, b);
}

void groups_sort(struct grouped_row *rows, int64_t count)
{
    qsort(rows, (size_t)count, sizeof *rows, by_group);
}

/* Sorts the groups by their first rows, whose indexes replace the hashes. */
static void sort_groups(const struct groups *g)
{
    struct grouped_row first = {0};
    groups_sort(g->rows, g->row_count);
    for (struct grouped_row *row = g->rows; row < g->rows + g->row_count; row++) {
        first = row > g->rows && row->group == first.group ? first : *row;
        row->group = first.index;
        row->path = first.path;
    }
    groups_sort(g->rows, g->row_count);
}

/* Numbers the sorted groups, and adds each file's to the selection. */
static th_status number_groups(const struct groups *g, th_arena *arena, struct selection *selection,
                               th_error *error)
{
    int64_t count = 0;
    for (struct grouped_row *row = g->rows, *end = row + g->row_count; row < end; row++) {
        count += row->group == row->index;
        row->group = count - 1;
        if (row + 1 == end || row[1].path != row->path)
            TH_TRY(selection_add_rows(arena, selection, count - selection->all, error));
    }
    return TH_OK;
}

static th_status take_groups(const th_data_request *request, const char *files, struct groups *g,
                             th_arena *arena, th_error *error)
{
    struct selection selection;
    TH_TRY(selection_begin(request, &selection, error));
    sort_groups(g);
    TH_TRY(number_groups(g, arena, &selection, error));
    if ((g->count = selection_size(&selection)) == 0)
        return th_config_fail(error, request->params,
                              selection.side ? "data_subset" : "validation_split",
                              "takes whole %s, and gives none of the %lld of %s; %s", g->name,
                              (long long)selection.all, files, selection_remedy(&selection));
    bool *taken = th_arena_alloc(arena, (size_t)selection.all);
    if (!taken)
        return th_out_of_memory(error);
    for (int64_t i = 0; i < g->count; i++)
        taken[selection_row(&selection, i)] = true;
    int64_t kept = 0;
    for (int64_t i = 0; i < g->row_count; i++)
        if (taken[g->rows[i].group])
            g->rows[kept++] = g->rows[i];
    g->row_count = kept;
    qsort(g->rows, (size_t)kept, sizeof *g->rows, by_index);
    return TH_OK;
}

th_status groups_select(const th_data_request *request, const char *files, struct groups *groups,
                        th_error *error)
{
    th_arena arena = {0};
    th_status status = take_groups(request, files, groups, &arena, error);
    th_arena_free(&arena);
    return status;
}
