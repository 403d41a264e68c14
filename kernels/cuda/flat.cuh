/*
 * How a flat clause reads examples. The readers here and in patches.cuh and fuzzy_patches.cuh are all that differs
 * between the kinds of machine, and each offers:
 *   vote(clause, tile)              the clause's outputs on 128 examples
 *   fires(clause, example, noise)   whether it fires on one, as it stands now; if so, it settles on a patch
 *   literals(word)                  that example's or patch's literals, for a clause word
 *   includes_changed()              drops whatever the reader had worked out about the clause
 */
#pragma once

#include "kernels/cuda/model.cuh"

namespace gpu
{

template <bool FUZZY_CLAUSES>
class FlatReader
{
public:
    static constexpr bool FUZZY = FUZZY_CLAUSES;

    DEVICE FlatReader(const Model &model, uint32_t *) : model(model)
    {
    }

    DEVICE void includes_changed()
    {
    }

    template <class Clause>
    DEVICE auto vote(const Clause &clause, const uint4 *tile) const
    {
        if constexpr (FUZZY) {
            return count_misses(clause, tile);
        } else {
            CrispOutputs outputs[1];
            conjoin(clause, tile, outputs);
            return outputs[0];
        }
    }

    /* A crisp clause's outputs on several tiles. Each lane ands its literals, at one operation for 32 examples. */
    template <class Clause, uint32_t TILES>
    DEVICE void conjoin(const Clause &clause, const uint4 *tiles, CrispOutputs (&outputs)[TILES]) const
    {
        static_assert(TILES == 1 || !Clause::LONG);
        uint4 all[TILES];
        for (uint4 &bits : all)
            bits = {ALL, ALL, ALL, ALL};

        clause.each_include([&](Word word, uint32_t include) {
            Share share(model, word, include);
            if (Clause::LONG && !(all->x | all->y | all->z | all->w))
                return; /* a young clause may have thousands of literals, of which the first few settle the vote */
            while (share.rest) {
                const Literal literal = share.take();
#pragma unroll
                for (uint32_t tile = 0; tile < TILES; tile++) {
                    const uint4 holds = literal.on(tiles + tile * model.rule.shape.input_bits);
                    all[tile].x &= holds.x, all[tile].y &= holds.y, all[tile].z &= holds.z, all[tile].w &= holds.w;
                }
            }
        });
#pragma unroll
        for (uint32_t tile = 0; tile < TILES; tile++)
            outputs[tile] = {warp::bit_and(all[tile].x), warp::bit_and(all[tile].y), warp::bit_and(all[tile].z),
                             warp::bit_and(all[tile].w)};
    }

    template <class Clause>
    DEVICE bool fires(const Clause &clause, const uint32_t *input, uint32_t)
    {
        example = kept(input + (lane() >> model.rule.machine.negated));
        const auto fires_with = [&](bool negated) {
            uint32_t misses = 0;
            clause.each_include([&](Word word, uint32_t include) {
                const uint32_t missed = include & ~literals(word, negated);
                misses = FUZZY ? misses + __popc(missed) : misses | missed;
            });
            return FUZZY ? tm_output(&model.rule, warp::sum(misses)) != 0 : !warp::any(misses);
        };
        /* Each branch reads at constant offsets. */
        return model.rule.machine.negated ? fires_with(true) : fires_with(false);
    }

    DEVICE uint32_t literals(Word word) const
    {
        return literals(word, model.rule.machine.negated);
    }

private:
    DEVICE uint32_t literals(Word word, bool negated) const
    {
        return __ldg(example + (word.first_in_slot >> negated)) ^ model.lane_flip();
    }

    struct Literal {
        uint32_t feature, flip;

        DEVICE uint4 on(const uint4 *tile) const
        {
            const uint4 bits = tile[feature];
            return {bits.x ^ flip, bits.y ^ flip, bits.z ^ flip, bits.w ^ flip};
        }
    };

    /*
     * A lane's share of a slot's included literals. Clauses tend to hold mostly negations or mostly not, so two lanes
     * pool their words: one takes the even features and one the odd, with the negations in the odd bits of `rest`.
     */
    struct Share {
        uint32_t negated, first, rest;

        DEVICE Share(const Model &model, Word word, uint32_t include) : negated(model.rule.machine.negated)
        {
            constexpr uint32_t EVEN = 0x55555555;
            const uint32_t mine = model.checked_literals(word, include), theirs = __shfl_xor_sync(ALL, mine, 1);
            const uint32_t odd_lane = lane() & negated;
            const uint32_t pooled =
                odd_lane ? (theirs >> 1 & EVEN) | (mine & ~EVEN) : (mine & EVEN) | (theirs << 1 & ~EVEN);
            first = model.first_feature(word) + odd_lane;
            rest = negated ? pooled : mine;
        }

        DEVICE Literal take()
        {
            const uint32_t bit = take_highest_bit(rest), flip = -(bit & negated);
            return {first + bit + flip, flip};
        }
    };

    /* Each lane reads a literal on all examples; transposing then gives it all those literals on its own four. */
    template <class Clause>
    DEVICE FuzzyOutputs count_misses(const Clause &clause, const uint4 *tile) const
    {
        const tm_rule *rule = &model.rule;
        uint4 misses = {};
        clause.each_include([&](Word word, uint32_t include) {
            for (Share share(model, word, include); warp::any(share.rest);) {
                const uint4 holds = share.rest ? share.take().on(tile) : uint4{ALL, ALL, ALL, ALL};
                misses.x += __popc(warp::transpose(~holds.x)), misses.y += __popc(warp::transpose(~holds.y));
                misses.z += __popc(warp::transpose(~holds.z)), misses.w += __popc(warp::transpose(~holds.w));
            }
        });
        return {tm_output(rule, misses.x), tm_output(rule, misses.y), tm_output(rule, misses.z),
                tm_output(rule, misses.w)};
    }

    const Model &model;
    const uint32_t *example = nullptr;
};

} // namespace gpu
