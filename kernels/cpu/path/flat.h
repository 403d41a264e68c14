/* Evaluates a flat clause, on one example or on a tile. A miss is an included literal that is 0. */
#ifndef TM_KERNELS_CPU_PATH_FLAT_H
#define TM_KERNELS_CPU_PATH_FLAT_H

#include "kernels/cpu/path/views.h"

enum {
    COLUMN_GROUP = 8,  /* vectors of examples whose misses are kept in registers */
    WORDS_AHEAD = 128, /* clauses are read too slowly for the processor to see a stream in them */
};

/* Which examples of a tile a clause fires on. A fuzzy clause's outputs are in the workspace's `values`. */
struct firing {
    uint64_t words[TILE_WORDS];
};

TM_INLINE uint32_t count_included(const struct cpu *cpu, const uint32_t *includes)
{
    lanes counts = {0};
    for (uint32_t word = 0; word < cpu->layout.clause_pitch; word += LANES)
        counts += bit_counts(load(includes + word));
    return sum_of_lanes(counts);
}

TM_INLINE uint32_t full_output(const struct cpu *cpu, const uint32_t *includes)
{
    const struct tm_machine *machine = &cpu->rule.machine;
    return tm_full_output(machine, machine->cap_tolerance ? count_included(cpu, includes) : 0);
}

TM_INLINE bool is_empty(const struct cpu *cpu, const uint32_t *includes)
{
    lanes included = {0};
    for (uint32_t word = 0; word < cpu->layout.clause_pitch; word += LANES)
        included |= load(includes + word);
    return !any_bit(included);
}

/* A fuzzy clause counts its misses. For any other, one is enough. */
TM_INLINE uint32_t flat_output(const struct cpu *cpu, const uint32_t *includes, const uint32_t *literals, bool fuzzy)
{
    lanes misses = {0};
    for (uint32_t word = 0; word < cpu->layout.clause_pitch; word += LANES) {
        const lanes missed = load(includes + word) & ~load(literals + word);
        misses = fuzzy ? misses + bit_counts(missed) : misses | missed;
    }
    return fuzzy ? tm_output(full_output(cpu, includes), sum_of_lanes(misses)) : !any_bit(misses);
}

/* Evaluates the clause on `vectors` vectors of the columns, from example `first` on. */
TM_INLINE void fire_columns(struct workspace *workspace, const uint32_t *includes, size_t pitch, uint32_t first,
                            uint32_t vectors, bool negated, bool fuzzy, struct firing *firing)
{
    const struct tm_rule *rule = &workspace->cpu->rule;
    const uint32_t full = fuzzy ? full_output(workspace->cpu, includes) : 1;

    const uint32_t *column = workspace->columns + first, *end = includes + rule->clause_words;
    lanes misses[COLUMN_GROUP] = {0};
    for (; includes < end; includes += 1 + negated, column += pitch) {
        __builtin_prefetch(includes + WORDS_AHEAD);
        const lanes plain = everywhere(includes[0]), negations = negated ? everywhere(includes[1]) : (lanes){0};
        UNROLLED
        for (size_t n = 0; n < vectors; n++) {
            const lanes features = load(column + n * LANES);
            misses[n] = fuzzy ? misses[n] + bit_counts((plain & ~features) | (negations & features))
                              : or_selected(misses[n], plain, negations, features);
        }
    }
    UNROLLED
    for (uint32_t n = 0; n < vectors; n++) {
        const uint32_t example = first + n * LANES;
        const uint32_t fired = fuzzy ? at_most(misses[n], everywhere(full - 1)) : zero_lanes(misses[n]);
        firing->words[example / 64] |= (uint64_t)fired << (example % 64);
        if (fuzzy)
            store(workspace->values + example, only(fired, full - misses[n]));
    }
}

/* `vectors` is a constant power of two, so that all of this unrolls. */
TM_INLINE struct firing fire_flat(struct workspace *workspace, const uint32_t *includes, uint32_t vectors, bool fuzzy)
{
    const uint32_t group = smaller(vectors, COLUMN_GROUP);
    struct firing firing = {0};
    UNROLLED
    for (uint32_t first = 0; first < vectors * LANES; first += group * LANES) {
        if (workspace->cpu->rule.machine.negated)
            fire_columns(workspace, includes, (size_t)vectors * LANES, first, group, true, fuzzy, &firing);
        else
            fire_columns(workspace, includes, (size_t)vectors * LANES, first, group, false, fuzzy, &firing);
    }
    return firing;
}

/*
 * Most crisp clauses include few literals, and are quickest to evaluate on the slices of those alone. A loop over a
 * word's literals would be mispredicted each time, so each round takes the lowest and the highest of every word.
 */
TM_INLINE struct firing fire_few(const struct workspace *workspace, const uint32_t *includes)
{
    enum { WORDS_AT_ONCE = 64 };
    const uint32_t pitch = workspace->cpu->layout.clause_pitch;
    typedef uint64_t slice __attribute__((vector_size(sizeof(struct firing))));
    slice all = ~(slice){0};
    for (size_t first = 0; first < pitch; first += WORDS_AT_ONCE) {
        const slice *slices = (const slice *)workspace->slices + 32 * first;
        alignas(lanes) uint32_t left[WORDS_AT_ONCE];
        uint64_t used = 0;
        for (size_t word = 0; word < smaller(pitch - first, WORDS_AT_ONCE); word += LANES) {
            __builtin_prefetch(includes + first + word + WORDS_AHEAD);
            store(left + word, load(includes + first + word));
            used |= (uint64_t)(zero_lanes(load(left + word)) ^ ALL_LANES) << word;
        }
        while (used) {
            for (uint64_t round = used; round; round &= round - 1) {
                const size_t word = __builtin_ctzll(round);
                const uint32_t literals = left[word], highest = 31 - __builtin_clz(literals);
                all &= slices[32 * word + __builtin_ctz(literals)] & slices[32 * word + highest];
                left[word] = literals & (literals - 1) & ~(1u << highest);
                used ^= (uint64_t)!left[word] << word;
            }
        }
    }
    return (struct firing){{all[0], all[1]}};
}

#endif
