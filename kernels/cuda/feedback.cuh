/*
 * The feedback step: a warp takes one clause through a batch's lessons, in order.
 *
 * The rule wants a chosen clause evaluated afresh. Until the clause loses a literal, though, it cannot fire on an
 * example that it did not fire on in the vote, so most lessons are settled without reading the example at all.
 */
#pragma once

#include "kernels/cuda/clause.cuh"

namespace gpu
{

/* A lesson whose vote is in. One past the end of the batch has chance 0. */
struct alignas(16) Odds {
    uint32_t choice_key, chance, noise_key;
    uint32_t vote_must_rise;
};

struct Subject {
    uint32_t example;
    uint32_t weight; /* which of the clause's weights the lesson is about */
};

struct JudgedBatch {
    const Odds *odds;
    const Subject *subjects;
    uint32_t lessons;
    Inputs inputs;
};

template <class Reader, class Clause>
class Feedback
{
public:
    DEVICE Feedback(const Model &model, Reader &reader, Clause &clause) : model(model), reader(reader), clause(clause)
    {
    }

    /*
     * `fired` has the vote's outputs, word w in lane w. `weight` is the clause's, unless it has one for each output, at
     * `weights`. Returns whether any automaton may have moved.
     */
    DEVICE bool run(const JudgedBatch &batch, uint32_t clause_key, uint32_t fired, int32_t *weights, int32_t &weight)
    {
        const bool shared_clause = model.rule.shape.weights_per_clause > 1;
        bool touched = false;

#pragma unroll 1
        for (uint32_t first = 0; first < batch.lessons; first += LANES) {
            const Odds odds = batch.odds[first + lane()];
            uint32_t chosen = warp::ballot(tm_chosen(clause_key, odds.choice_key, odds.chance));
            if (!chosen)
                continue;
            if (shared_clause)
                weight = weights[batch.subjects[first + lane()].weight];
            const uint32_t my_noise = tm_noise(clause_key, odds.noise_key);
            uint32_t type_one = warp::ballot(tm_is_type_one(weight, odds.vote_must_rise));
            uint32_t may_fire = warp::from(first / LANES, fired);

            while (const uint32_t pending = chosen & (type_one | may_fire)) {
                const uint32_t turn = lowest_bit(pending), turn_bit = pending & -pending;
                const uint32_t noise = warp::from(turn, my_noise);
                chosen &= -turn_bit << 1;
                Shift shift = {};

                if (may_fire & turn_bit &&
                    reader.fires(clause, batch.inputs.row(batch.subjects[first + turn].example), noise)) {
                    shift = type_one & turn_bit ? reinforce(noise) : reject();
                    const uint32_t which = batch.subjects[first + turn].weight;
                    const int32_t moved = warp::from(turn, tm_moved_weight(&model.rule, weight, odds.vote_must_rise));
                    if (batch.subjects[first + lane()].weight == which)
                        weight = moved;
                    weights[which] = moved;
                    type_one = warp::ballot(tm_is_type_one(weight, odds.vote_must_rise));
                    if (warp::any(shift.gained))
                        reader.includes_changed();
                } else if (type_one & turn_bit) {
                    shift = forget(noise);
                } else {
                    continue;
                }
                touched = true;
                if (warp::any(shift.lost)) {
                    reader.includes_changed();
                    may_fire = fired = ALL;
                }
            }
        }
        return touched;
    }

private:
    /* Nonzero in a lane whose words gained or lost an included literal. */
    struct Shift {
        uint32_t gained, lost;
    };

    template <class Change>
    DEVICE Shift apply(Change change)
    {
        Shift shift = {};
        clause.each_word([&](uint32_t word, uint32_t *plane) {
            const uint32_t before = plane[TM_INCLUDE_PLANE];
            change(word, plane);
            shift.gained |= plane[TM_INCLUDE_PLANE] & ~before;
            shift.lost |= before & ~plane[TM_INCLUDE_PLANE];
        });
        return shift;
    }

    DEVICE uint32_t pool_mask(uint32_t noise, uint32_t word) const
    {
        const uint32_t bits = __ldg(model.pool + tm_pool_start(&model.rule, noise) + word);
        return __funnelshift_l(bits, bits, noise);
    }

    DEVICE uint32_t fuzzy_mask(uint32_t noise, uint32_t word) const
    {
        uint32_t mask = 0;
        for (uint32_t n = 0; n < model.rule.fuzzy_forgets; n++) {
            const uint32_t bit =
                tm_fuzzy_forgotten(&model.rule, noise, n, model.lane_flip()) - model.first_feature(word);
            mask |= bit < 32 ? 1u << bit : 0;
        }
        return mask;
    }

    DEVICE Shift forget(uint32_t noise)
    {
        return apply([&](uint32_t word, uint32_t *plane) {
            tm_forget(plane, Reader::FUZZY ? fuzzy_mask(noise, word) : pool_mask(noise, word));
        });
    }

    DEVICE Shift reinforce(uint32_t noise)
    {
        const tm_rule *rule = &model.rule;
        const bool within_budget = !rule->machine.budget || tm_within_budget(rule, count_included(clause));
        return apply([&](uint32_t word, uint32_t *plane) {
            const uint32_t true_literals = reader.literals(word) & tm_real_literals(rule, word);
            if (Reader::FUZZY)
                tm_reinforce_fuzzy(plane, true_literals, within_budget);
            else /* with nothing true, reinforcing is forgetting */
                tm_reinforce(rule, plane, within_budget ? true_literals : 0, pool_mask(noise, word));
        });
    }

    DEVICE Shift reject()
    {
        return apply([&](uint32_t word, uint32_t *plane) {
            tm_reject(plane, ~reader.literals(word) & tm_real_literals(&model.rule, word));
        });
    }

    const Model &model;
    Reader &reader;
    Clause &clause;
};

} // namespace gpu
