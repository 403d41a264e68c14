/* The vote step, for training and prediction alike: evaluate each clause on a tile, and add up its weights. */
#ifndef TM_KERNELS_CPU_PATH_VOTE_H
#define TM_KERNELS_CPU_PATH_VOTE_H

#include "kernels/cpu/path/patches.h"

enum method { EXAMPLE_BY_EXAMPLE, ON_COLUMNS, ON_SLICES };

/* The examples that one call votes on. */
struct tile {
    const struct batch *batch;
    uint32_t first, count;
};

/* A whole tile is evaluated at one price, however few examples it holds. */
TM_INLINE enum method method_for(const struct cpu *cpu, uint32_t count)
{
    const struct tm_shape *shape = &cpu->rule.shape;
    if (!cpu->layout.convolutional)
        return count * (cpu->layout.clause_pitch / LANES + 3) < shape->input_words ? EXAMPLE_BY_EXAMPLE : ON_COLUMNS;
    const uint64_t each = (uint64_t)count * 2 * groups_of(shape->patch_rows * cpu->layout.row_words, LANES);
    const uint64_t sliced = (uint64_t)shape->patch_rows * groups_of(shape->patch_columns, SLICES_IN_VECTOR);
    return each < sliced ? EXAMPLE_BY_EXAMPLE : ON_SLICES;
}

/* The longest flat clause that votes on slices, in a tile of so many vectors; or 0. */
TM_INLINE uint32_t few_literals(const struct cpu *cpu, uint32_t vectors)
{
    return vectors >= 4 ? cpu->layout.few_literals * vectors / (TILE / LANES) : 0;
}

static void lay_out_tile(struct workspace *workspace, struct batch *batch, uint32_t first)
{
    const struct cpu *cpu = workspace->cpu;
    const uint32_t count = smaller(TILE, batch->count - first);
    const enum method method = method_for(cpu, count);
    if (method == ON_COLUMNS) {
        make_columns(batch->inputs + first, count, cpu->rule.shape.input_words, workspace->columns);
        if (few_literals(cpu, vectors_for(count)))
            make_slices(workspace->columns, count, cpu->rule.shape.input_words, cpu->rule.machine.negated,
                        workspace->slices);
        return;
    }
    for (uint32_t done = 0; done < count; done += 64)
        make_views(cpu, batch, first + done, first_bits(count - done));
    if (method == ON_SLICES) {
        const uint32_t *canvases[TILE];
        for (uint32_t n = 0; n < count; n++)
            canvases[n] = view_of(cpu, batch, first + n);
        make_columns(canvases, count, cpu->layout.canvas_words, workspace->columns);
        make_slices(workspace->columns, count, cpu->layout.canvas_words, false, workspace->slices);
    }
}

TM_INLINE struct firing fire_each(struct workspace *workspace, const uint32_t *includes, struct tile tile, bool fuzzy)
{
    const struct cpu *cpu = workspace->cpu;
    const bool convolutional = cpu->layout.convolutional;
    const struct pattern pattern = convolutional ? read_pattern(workspace, includes) : (struct pattern){0};
    struct firing firing = {0};
    for (uint32_t n = 0; n < tile.count; n++) {
        const uint32_t *view = view_of(cpu, tile.batch, tile.first + n);
        workspace->values[n] = convolutional ? match_patches(workspace, &pattern, view, fuzzy).output
                                             : flat_output(cpu, includes, view, fuzzy);
        firing.words[n / 64] |= (uint64_t)(workspace->values[n] != 0) << (n % 64);
    }
    return firing;
}

/* Tallies. Their sums are unsigned, since spare lanes may overflow. */

TM_INLINE void tally_by_output(const struct workspace *workspace, const struct vote_request *request,
                               const int32_t *weights, struct firing firing, uint32_t vectors, bool fuzzy)
{
    uint32_t *votes = (uint32_t *)request->votes;
    for (uint32_t output = 0; output < request->width; output++, votes += TILE) {
        const lanes weight = everywhere(weights[output]);
        UNROLLED
        for (uint32_t n = 0; n < vectors * LANES; n += LANES) {
            const lanes share =
                fuzzy ? weight * load(workspace->values + n) : only(firing.words[n / 64] >> (n % 64), weight);
            store(votes + n, load(votes + n) + share);
        }
    }
}

TM_INLINE void tally_example(const struct cpu *cpu, const struct vote_request *request, const int32_t *weights,
                             size_t example, uint32_t value)
{
    uint32_t *votes = (uint32_t *)request->votes + example * cpu->layout.output_pitch;
    for (uint32_t output = 0; output < request->width; output += LANES)
        store(votes + output, load(votes + output) + load_first(weights + output, request->width - output) * value);
}

/* These tallies visit only the examples on which the clause fired. */
TM_INLINE void tally_fired(const struct workspace *workspace, const struct vote_request *request, struct tile tile,
                           size_t clause, struct firing firing, enum tally tally, bool fuzzy)
{
    const struct cpu *cpu = workspace->cpu;
    UNROLLED
    for (uint32_t word = 0; word < TILE_WORDS; word++) {
        for (uint64_t left = firing.words[word]; left; left &= left - 1) {
            const size_t n = word * 64 + __builtin_ctzll(left);
            const uint32_t value = fuzzy ? workspace->values[n] : 1;
            if (tally == TALLY_BY_EXAMPLE)
                tally_example(cpu, request, request->weights + clause * request->width, n, value);
            else if (tally == TALLY_BY_LESSON)
                request->votes[n] +=
                    (int32_t)value * request->weights[clause * request->width + tile.batch->outputs[tile.first + n]];
            else if (request->output_size == 1)
                ((uint8_t *)request->outputs)[n * cpu->rule.shape.all_clauses + clause] = value;
            else
                ((uint16_t *)request->outputs)[n * cpu->rule.shape.all_clauses + clause] = value;
        }
    }
}

TM_INLINE void tally(const struct workspace *workspace, const struct vote_request *request, struct tile tile,
                     size_t clause, struct firing firing, uint32_t vectors, bool fuzzy)
{
    if (request->tally == TALLY_BY_OUTPUT)
        tally_by_output(workspace, request, request->weights + clause * request->width, firing, vectors, fuzzy);
    else if (request->tally == TALLY_BY_EXAMPLE)
        tally_fired(workspace, request, tile, clause, firing, TALLY_BY_EXAMPLE, fuzzy);
    else if (request->tally == TALLY_BY_LESSON)
        tally_fired(workspace, request, tile, clause, firing, TALLY_BY_LESSON, fuzzy);
    else
        tally_fired(workspace, request, tile, clause, firing, TALLY_NOTHING, fuzzy);
}

/* The last three arguments are constants wherever speed depends on it. */
TM_INLINE void vote_clauses(struct workspace *workspace, struct tile tile, const struct vote_request request,
                            enum method method, uint32_t vectors, bool fuzzy)
{
    const struct cpu *cpu = workspace->cpu;
    const bool skip_empty = !request.training && !tm_empty_clause_predicts(&cpu->rule);
    const uint32_t few = fuzzy ? 0 : few_literals(cpu, vectors);
    for (size_t clause = request.clauses.first; clause < request.clauses.end; clause++) {
        const uint32_t *includes = cpu->includes + clause * cpu->layout.clause_pitch;
        if ((request.training && !cpu->clause_keys[clause]) || (skip_empty && is_empty(cpu, includes)))
            continue;

        struct firing firing;
        if (method == ON_COLUMNS && few && count_included(cpu, includes) <= few) {
            firing = fire_few(workspace, includes);
        } else if (method == ON_COLUMNS) {
            firing = fire_flat(workspace, includes, vectors, fuzzy);
        } else if (method == ON_SLICES) {
            const struct pattern pattern = read_pattern(workspace, includes);
            firing = fuzzy ? fire_fuzzy_slices(workspace, &pattern) : fire_slices(workspace, &pattern);
        } else {
            firing = fire_each(workspace, includes, tile, fuzzy);
        }
        UNROLLED
        for (uint32_t word = 0; word < TILE_WORDS; word++) {
            firing.words[word] &= first_bits(tile.count - smaller(tile.count, word * 64));
            if (request.training)
                cpu->fired[(clause * cpu->layout.batch_pitch + tile.first) / 64 + word] = firing.words[word];
        }
        tally(workspace, &request, tile, clause, firing, vectors, fuzzy);
        note_progress(workspace);
    }
}

TM_INLINE void vote_on_columns(struct workspace *workspace, struct tile tile, const struct vote_request *request,
                               bool fuzzy)
{
    UNROLLED
    for (int power = 0; power <= __builtin_ctz(TILE / LANES); power++) {
        if (vectors_for(tile.count) == 1u << power)
            vote_clauses(workspace, tile, *request, ON_COLUMNS, 1u << power, fuzzy);
    }
}

static void vote(struct workspace *workspace, const struct batch *batch, uint32_t first,
                 const struct vote_request *request)
{
    const struct tile tile = {batch, first, smaller(TILE, batch->count - first)};
    const enum method method = method_for(workspace->cpu, tile.count);
    const bool fuzzy = workspace->cpu->rule.machine.kind == TM_FUZZY;
    if (method == ON_COLUMNS && fuzzy)
        vote_on_columns(workspace, tile, request, true);
    else if (method == ON_COLUMNS)
        vote_on_columns(workspace, tile, request, false);
    else if (method == ON_SLICES)
        vote_clauses(workspace, tile, *request, ON_SLICES, TILE / LANES, fuzzy);
    else if (fuzzy)
        vote_clauses(workspace, tile, *request, EXAMPLE_BY_EXAMPLE, vectors_for(tile.count), true);
    else
        vote_clauses(workspace, tile, *request, EXAMPLE_BY_EXAMPLE, vectors_for(tile.count), false);
}

/* Turns each lesson's vote into its chance of choosing a clause, and the way that it pushes. */
static void find_gaps(const struct tm_rule *rule, const struct batch *batch, const int32_t *votes, struct gaps *gaps)
{

    for (size_t first = 0; first < batch->count; first += 64) {
        const uint32_t count = smaller(64, batch->count - first);
        uint64_t rising = 0, settled = 0;
        for (size_t n = 0; n < count; n += LANES) {
            int32_t gap[LANES];
            uint32_t chances[LANES];
            for (size_t lane = 0; lane < LANES; lane++) {
                gap[lane] = tm_gap(rule, batch->goals[first + n + lane], votes[first + n + lane]);
                chances[lane] = tm_chance(rule, gap[lane]);
            }
            store(gaps->chances + first + n, load(chances));
            rising |= (uint64_t)top_bits(-load(gap)) << n;
            settled |= (uint64_t)zero_lanes(load(gap)) << n;
        }
        gaps->rising[first / 64] = rising;
        gaps->unsettled[first / 64] = ~settled & first_bits(count);
    }
}

#endif
