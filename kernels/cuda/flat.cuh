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
        if constexpr (FUZZY)
            return count_misses(clause, tile);
        else
            return conjoin(clause, tile);
    }

    template <class Clause>
    DEVICE bool fires(const Clause &clause, const uint32_t *input, uint32_t)
    {
        example = kept(input + (lane() >> model.rule.machine.negated));
        uint32_t misses = 0;
        clause.each_include([&](Word word, uint32_t include) {
            const uint32_t missed = include & ~literals(word);
            misses = FUZZY ? misses + __popc(missed) : misses | missed;
        });
        return FUZZY ? tm_output(&model.rule, warp::sum(misses)) : !warp::any(misses);
    }

    DEVICE uint32_t literals(Word word) const
    {
        return __ldg(example + (word.first_in_slot >> model.rule.machine.negated)) ^ model.lane_flip();
    }

private:
    /* Each lane ands the literals of its own words, at one operation for 32 examples. */
    template <class Clause>
    DEVICE CrispOutputs conjoin(const Clause &clause, const uint4 *tile) const
    {
        const uint32_t flip = model.lane_flip();
        uint4 all = {ALL, ALL, ALL, ALL};
        clause.each_include([&](Word word, uint32_t include) {
            const uint4 *features = tile + model.first_feature(word);
            for (uint32_t rest = model.checked_literals(word, include); rest;) {
                const uint4 feature = features[take_highest_bit(rest)];
                all.x &= feature.x ^ flip, all.y &= feature.y ^ flip;
                all.z &= feature.z ^ flip, all.w &= feature.w ^ flip;
            }
        });
        return {warp::bit_and(all.x), warp::bit_and(all.y), warp::bit_and(all.z), warp::bit_and(all.w)};
    }

    /* The warp takes the literals one by one, and each lane counts for its own four examples. */
    template <class Clause>
    DEVICE FuzzyOutputs count_misses(const Clause &clause, const uint4 *tile) const
    {
        const tm_rule *rule = &model.rule;
        uint4 misses = {};
        clause.each_include([&](Word word, uint32_t include) {
            include = model.checked_literals(word, include);
            for (uint32_t owners = warp::ballot(include); owners;) {
                const uint32_t owner = take_highest_bit(owners);
                const uint32_t unflip = ~warp::from(owner, model.lane_flip());
                const uint4 *features = tile + warp::from(owner, model.first_feature(word));
                for (uint32_t rest = warp::from(owner, include); rest;) {
                    const uint4 feature = features[take_highest_bit(rest)];
                    misses.x += (feature.x ^ unflip) >> lane() & 1, misses.y += (feature.y ^ unflip) >> lane() & 1;
                    misses.z += (feature.z ^ unflip) >> lane() & 1, misses.w += (feature.w ^ unflip) >> lane() & 1;
                }
            }
        });
        return {tm_output(rule, misses.x), tm_output(rule, misses.y), tm_output(rule, misses.z),
                tm_output(rule, misses.w)};
    }

    const Model &model;
    const uint32_t *example = nullptr;
};

} // namespace gpu
