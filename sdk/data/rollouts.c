/* Checking the samples that an objective has made, and cutting them into micro-batches. */
#include <trainhost/private/rollouts.h>

enum { GRAIN = 8, FEWEST_TOKENS = 16 };

/* Most micro-batches are nearly full, so the sizes are closest at the top. */
int th_rollout_sizes(int64_t most, int64_t sequences, int64_t sizes[MAX_SIZES])
{
    int64_t least = th_max(FEWEST_TOKENS, sequences + 1); /* as th_build demands */
    int64_t size = th_round_up(th_max(most, least), GRAIN);
    int count = 0;
    double ratio = 1.04;
    while (size >= least && count < MAX_SIZES) {
        sizes[count++] = size;
        size = th_min(size - GRAIN, th_round_up((int64_t)((double)size / ratio), GRAIN));
        ratio += (ratio - 1) / 5;
    }
    return count;
}

/* ---- Copying */

/* Sums a field of weights, and checks one of ids: a backend need not. */
static th_status sum_and_check(const th_field *field, const void *data, int64_t rows, double *total,
                               th_error *error)
{
    int64_t count = rows * th_elements(field->shape);
    for (int64_t i = 0; field->role == TH_ROLE_WEIGHTS && i < count; i++)
        *total += ((const float *)data)[i];
    for (int64_t i = 0; field->role == TH_ROLE_IDS && i < count; i++) {
        int32_t id = ((const int32_t *)data)[i];
        if (id < 0 || id >= field->limit)
            return th_fail(error, TH_FAILED, "gives the id %d in %s, which takes 0 to %lld", id,
                           field->name, (long long)field->limit - 1);
    }
    return TH_OK;
}

static th_status copy_fields(th_arena *arena, const th_binding *given, th_rows *batch,
                             th_error *error)
{
    char **data = th_arena_alloc(arena, (size_t)batch->field_count * sizeof *data);
    double *totals = th_arena_alloc(arena, (size_t)batch->field_count * sizeof *totals);
    if (!data || !totals)
        return th_out_of_memory(error);
    batch->data = data;
    batch->totals = totals;
    for (int f = 0; f < batch->field_count; f++) {
        const th_field *field = &batch->fields[f];
        const void *bound = batch->count > 0 ? th_bound(given, field->name) : "";
        if (!bound)
            return th_fail(error, TH_FAILED, "gives nothing for the field %s", field->name);
        TH_TRY(sum_and_check(field, bound, batch->count, &totals[f], error));
        data[f] = th_arena_copy(arena, bound, (size_t)(batch->count * th_field_bytes(field)));
    }
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status th_copy_rollouts(th_arena *arena, const th_rollouts *rollouts, int64_t length,
                           bool shares_prefixes, th_rows *batch, th_error *error)
{
    int64_t rows = rollouts->rows, sequences = rows * batch->sequences;
    int64_t *lengths = th_arena_alloc(arena, (size_t)sequences * sizeof *lengths);
    int64_t *prefixes = th_arena_alloc(arena, (size_t)rows * sizeof *prefixes);
    if (!lengths || !prefixes)
        return th_out_of_memory(error);
    for (int64_t i = 0; i < sequences; i++) {
        lengths[i] = rollouts->lengths[i];
        if (lengths[i] < 0 || lengths[i] > length)
            return th_fail(error, TH_FAILED, "gives a sequence of %lld tokens, where %lld fit",
                           (long long)lengths[i], (long long)length);
    }
    for (int64_t row = 0; rollouts->prefixes && row < rows; row++)
        prefixes[row] = th_max(0, rollouts->prefixes[row]);
    batch->lengths = lengths;
    batch->prefixes = shares_prefixes ? prefixes : NULL;
    batch->count = batch->global_count = rows;
    return copy_fields(arena, rollouts->fields, batch, error);
}

/* ---- Cutting. Sequences count from the first of the batch. */

/* The first sequence of a process; for `processes` itself, the end of the batch. */
static int64_t first_sequence_of(const th_cuts *cuts, int rank, int processes)
{
    int64_t live = 0, sequence = 0;
    for (int64_t i = 0; i < cuts->sequences; i++)
        live += cuts->whole[i] > 0;
    for (int64_t before = th_divide_up(live * rank, processes); before > 0; sequence++)
        before -= cuts->whole[sequence] > 0;
    return sequence;
}

/* Where a micro-batch that starts at `first` must end. */
static int64_t fill_micro_batch(const th_rows *batch, int64_t first, int64_t end, int64_t most)
{
    int64_t sequence = first;
    for (int64_t tokens = 0; sequence < end; sequence++) {
        int64_t row = sequence / batch->sequences, from = th_max(first, row * batch->sequences);
        int64_t prefix = batch->prefixes ? batch->prefixes[row] : 0;
        tokens += batch->lengths[sequence] -
                  th_shared_tokens(batch->lengths + from, prefix, (int)(sequence - from));
        if (tokens > most && sequence > first)
            break;
    }
    return sequence;
}

/* Sets `bounds` to a process's, and returns how many micro-batches it needs. Any more are empty. */
static int64_t cut_part(th_cuts *cuts, const th_rows *batch, int64_t most, int rank, int processes)
{
    int64_t end = first_sequence_of(cuts, rank + 1, processes), needed = 0;
    cuts->bounds[0] = first_sequence_of(cuts, rank, processes);
    for (int64_t i = 0; i <= cuts->sequences; i++) {
        needed += cuts->bounds[i] < end;
        cuts->bounds[i + 1] = fill_micro_batch(batch, cuts->bounds[i], end, most);
    }
    return needed;
}

th_cuts *th_cut_rollouts(th_arena *arena, const th_rows *batch, int64_t most, int rank,
                         int processes)
{
    th_cuts cuts = {1, .whole = batch->lengths, .sequences = batch->count * batch->sequences};
    cuts.bounds = th_arena_alloc(arena, (size_t)(cuts.sequences + 2) * sizeof *cuts.bounds);
    cuts.lengths = th_arena_alloc(arena, (size_t)cuts.sequences * sizeof *cuts.lengths);
    if (!cuts.bounds || !cuts.lengths)
        return NULL;
    for (int other = 0; other < processes; other++)
        cuts.count = th_max(cuts.count, cut_part(&cuts, batch, most, other, processes));
    cut_part(&cuts, batch, most, rank, processes);
    for (int64_t i = cuts.bounds[0]; i < cuts.bounds[cuts.count]; i++)
        cuts.tokens += cuts.whole[i];
    return th_arena_copy(arena, &cuts, sizeof cuts);
}

const int64_t *th_select_cut(const th_cuts *cuts, int64_t number)
{
    for (int64_t i = 0; i < cuts->sequences; i++)
        cuts->lengths[i] =
            i >= cuts->bounds[number] && i < cuts->bounds[number + 1] ? cuts->whole[i] : 0;
    return cuts->lengths;
}
