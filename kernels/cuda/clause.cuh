/*
 * A clause's automata in the hands of a warp. Lane l has clause words l, l + 32, and so on; each round of 32 is a slot.
 *
 * Both kinds offer the same two walks, which every lane takes together. A lane past the last word sees automata at 0,
 * which no feedback moves.
 *   each_include(visit)   visit(word, include bits)
 *   each_word(change)     change(word, planes)
 */
#pragma once

#include "kernels/cuda/model.cuh"

namespace gpu
{

/* Automata pass the L1 cache by: they would push out the pool and the batch, which every clause reads. */
DEVICE void load_planes(uint32_t *plane, const uint4 *cells, Word word, uint32_t words)
{
    uint4 low = {}, high = {};
    if (word < words) {
        low = __ldcg(word.in(cells));
        high = __ldcg(word.in(cells + words));
    }
    plane[0] = low.x, plane[1] = low.y, plane[2] = low.z, plane[3] = low.w;
    plane[4] = high.x, plane[5] = high.y, plane[6] = high.z, plane[7] = high.w;
}

DEVICE void store_planes(const uint32_t *plane, uint4 *cells, Word word, uint32_t words)
{
    if (word < words) {
        __stcg(word.in(cells), uint4{plane[0], plane[1], plane[2], plane[3]});
        __stcg(word.in(cells + words), uint4{plane[4], plane[5], plane[6], plane[7]});
    }
}

/* Stays in registers for a whole step. Up to two slots are worked on whether they are in use or not. */
template <uint32_t SLOTS>
class HeldClause
{
public:
    static constexpr uint32_t MOST_WORDS = SLOTS * LANES;
    static constexpr uint32_t BLOCKS_PER_PROCESSOR = SLOTS <= 2 ? 2 : 1;

    DEVICE HeldClause(const Model &model, ClauseIndex clause)
        : cells(model.cells.row(clause)), words(model.rule.clause_words)
    {
#pragma unroll
        for (uint32_t slot = 0; slot < SLOTS; slot++)
            load_planes(plane[slot], cells, Word{slot * LANES}, words);
    }

    template <class Visit>
    DEVICE void each_include(Visit visit) const
    {
#pragma unroll
        for (uint32_t slot = 0; slot < SLOTS; slot++)
            if (in_use(slot))
                visit(Word{slot * LANES}, plane[slot][TM_INCLUDE_PLANE]);
    }

    template <class Change>
    DEVICE void each_word(Change change)
    {
#pragma unroll
        for (uint32_t slot = 0; slot < SLOTS; slot++)
            if (in_use(slot))
                change(Word{slot * LANES}, plane[slot]);
    }

    DEVICE void write_back() const
    {
#pragma unroll
        for (uint32_t slot = 0; slot < SLOTS; slot++)
            store_planes(plane[slot], cells, Word{slot * LANES}, words);
    }

private:
    DEVICE bool in_use(uint32_t slot) const
    {
        return SLOTS <= 2 || slot * LANES < words;
    }

    uint4 *cells;
    uint32_t words;
    uint32_t plane[SLOTS][TM_PLANES];
};

/* Is read and changed where it lies: for clauses too long for registers, and for scoring, which changes nothing. */
class StoredClause
{
public:
    static constexpr uint32_t MOST_WORDS = UINT32_MAX;
    static constexpr uint32_t BLOCKS_PER_PROCESSOR = 2;

    DEVICE StoredClause(const Model &model, ClauseIndex clause)
        : cells(model.cells.row(clause)), words(model.rule.clause_words)
    {
    }

    template <class Visit>
    DEVICE void each_include(Visit visit) const
    {
        for (Word word = {0}; word.first_in_slot < words; word.first_in_slot += LANES)
            visit(word, word < words ? word.in(cells + words)->w : 0);
    }

    template <class Change>
    DEVICE void each_word(Change change)
    {
        for (Word word = {0}; word.first_in_slot < words; word.first_in_slot += LANES) {
            uint32_t plane[TM_PLANES];
            load_planes(plane, cells, word, words);
            change(word, plane);
            store_planes(plane, cells, word, words);
        }
    }

    DEVICE void write_back() const
    {
    }

private:
    uint4 *cells;
    uint32_t words;
};

template <class Clause>
DEVICE uint32_t count_included(const Clause &clause)
{
    uint32_t count = 0;
    clause.each_include([&](Word, uint32_t include) { count += __popc(include); });
    return warp::sum(count);
}

} // namespace gpu
