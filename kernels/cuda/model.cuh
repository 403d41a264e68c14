/*
 * The machine and its examples as the kernels see them. A Model is passed by value to every kernel, and points into the
 * one allocation that memory.cu lays out.
 */
#pragma once

#include "kernels/cuda/checked.cuh"
#include "kernels/rule.h"

namespace gpu
{

/* The train and score kernels give a clause to a warp. This many warps fit a block whatever registers they use. */
constexpr uint32_t WARPS = 16;
constexpr uint32_t THREADS = WARPS * LANES;

/* A tile is 128 examples turned on their side: a uint4 for each input bit, holding that bit of every example. */
constexpr uint32_t TILE_WORDS = 4;
constexpr uint32_t TILE_EXAMPLES = TILE_WORDS * LANES;

/* Lanes past a clause's last word read on, and ignore what they find. The pool and the inputs end with this slack. */
constexpr uint32_t MOST_HELD_SLOTS = 20;
constexpr uint32_t SLACK_WORDS = MOST_HELD_SLOTS * LANES;

/* The shared memory whose size a launch asks for. */
extern __shared__ uint4 block_memory[];

/* Where a block's warps draw their clauses. Only lane 0's counts, but one for each spares electing it. */
static __shared__ uint32_t next_clause[LANES];

/* Words of a flat example that misses.cuh takes at a time. Its rows start on 16 bytes. */
constexpr uint32_t STRETCH_WORDS = 16;

/* fuzzy_patches.cuh looks at this many corners at a time, and keeps lists up to this long in shared memory. */
constexpr uint32_t CORNERS_AT_ONCE = 4 * LANES, SHORT_LIST_WORDS = 256;

struct alignas(8) PatchPlace {
    static constexpr uint32_t NONE = UINT32_MAX;
    uint32_t row, column;
};

using ClauseIndex = Index<Array::clauses>;

/* The clause word that this lane has in a slot. The two parts stay apart so that a slot costs no arithmetic. */
struct Word {
    uint32_t first_in_slot;

    DEVICE operator uint32_t() const
    {
        return first_in_slot + lane();
    }

    DEVICE uint32_t slot() const
    {
        return first_in_slot / LANES;
    }
};

using Inputs = Checked<const uint32_t, Array::examples>; /* [examples][input_words, or a few more] */

struct Model {
    tm_rule rule;
    Checked<uint4, Array::clauses> cells;     /* [all_clauses][2][clause_words]: planes 0-3, then planes 4-7 */
    Checked<int32_t, Array::clauses> weights; /* [all_clauses][weights_per_clause] */
    const uint32_t *pool;

    /* What each clause includes, and how many. A fuzzy machine keeps them true; a flat crisp one makes them to score.
     */
    Checked<uint32_t, Array::clauses> includes; /* [all_clauses][clause_words, and zeros to fill a stretch] */
    Checked<uint32_t, Array::clauses> sizes;

    /* Convolution. A patch is never written out: its pixel lies at the patch's corner plus the pixel's offset. */
    const uint32_t *pixel_offsets; /* [pixel_features] */
    const PatchPlace *places;      /* [corners], fuzzy only: the patch that has its corner there */
    const uint32_t *implied;       /* [LANES], or null: the literals that one in a neighbouring channel implies */
    uint32_t corners;              /* one past the last patch's corner */
    uint32_t strip_corners, strip_length; /* the corners among 32 pixels of a row that start with one, and how many */
    uint32_t list_words;    /* the room that a warp has to list a clause's literals, and its scratch at the end */
    uint32_t scratch_words; /* that a warp needs for a fuzzy clause's feedback */
    uint32_t *lists;        /* [warps in the grid][list_words], or null: in the block */

    __host__ DEVICE bool convolutional() const
    {
        return rule.machine.patch_height != 0;
    }

    __host__ DEVICE bool fuzzy() const
    {
        return rule.machine.kind == TM_FUZZY;
    }

    /* The first feature that a clause word speaks of. */
    DEVICE uint32_t first_feature(uint32_t word) const
    {
        return (word >> rule.machine.negated) * LANES;
    }

    /* Turns features into the literals of a clause word by exclusive or. Lanes keep their parity from slot to slot. */
    DEVICE uint32_t lane_flip() const
    {
        return -(lane() & rule.machine.negated);
    }

    /* Checks a word's 32 literal indexes at once, and returns the good ones. */
    DEVICE uint32_t checked_literals(Word word, uint32_t include) const
    {
        const uint32_t real = tm_real_literals(&rule, word);
        if (include & ~real)
            in_bounds(Array::literals, first_feature(word) + 31 - __clz(include), rule.shape.features);
        return include & real;
    }

    /* Which it is must be known when compiling, or every read of a list would have to find out. */
    template <bool LISTS_IN_BLOCK>
    DEVICE uint32_t *list_of_warp(uint32_t *lists_in_block) const
    {
        if (LISTS_IN_BLOCK)
            return lists_in_block + threadIdx.x / LANES * list_words;
        return kept(lists + uint64_t{(blockIdx.x * blockDim.x + threadIdx.x) / LANES} * list_words);
    }
};

/* A clause's outputs on a tile. A crisp clause has a bit for each example, the same in every lane. */
struct CrispOutputs {
    uint32_t bits[TILE_WORDS];

    static DEVICE CrispOutputs of_any_lane(uint4 mine)
    {
        return {warp::bit_or(mine.x), warp::bit_or(mine.y), warp::bit_or(mine.z), warp::bit_or(mine.w)};
    }

    /* The output on example 32 * word + lane, times `weight`. */
    DEVICE int32_t times(int32_t weight, uint32_t word) const
    {
        return bits[word] & 1u << lane() ? weight : 0;
    }

    DEVICE uint4 fired() const
    {
        return {bits[0], bits[1], bits[2], bits[3]};
    }

    /* The outputs on the first 64 examples, each twice over. */
    DEVICE CrispOutputs doubled() const
    {
        const auto spread = [](uint32_t half) { return warp::ballot(half >> lane() / 2 & 1); };
        return {spread(bits[0]), spread(bits[0] >> 16), spread(bits[1]), spread(bits[1] >> 16)};
    }
};

struct FuzzyOutputs {
    uint32_t values[TILE_WORDS];

    DEVICE int32_t times(int32_t weight, uint32_t word) const
    {
        return static_cast<int32_t>(values[word]) * weight;
    }
};

} // namespace gpu
