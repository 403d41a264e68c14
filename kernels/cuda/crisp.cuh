/*
 * A block's share of a classic or coalesced bank, in the training kernel. A warp takes one clause through a batch's
 * lessons in order, and then votes on the next batch, so that the automata are read and written once a step. A lane
 * owns some of the clause's words (clause.cuh), and in each round of 32 lessons one lesson.
 *
 * The rule wants a chosen clause evaluated afresh. Until the clause loses a literal, though, it cannot fire on an
 * example that it did not fire on in the vote, so most lessons are settled without reading the example at all.
 */
#pragma once

#include "kernels/cuda/clause.cuh"
#include "kernels/cuda/train_kernel.cuh"

namespace gpu
{

template <class Reader, class Clause>
class Feedback
{
public:
    /* `fired` has the vote's outputs, word w in lane w. */
    DEVICE Feedback(const Model &model, Reader &reader, Clause &clause, ClauseWeights &weights, uint32_t fired)
        : model(model), reader(reader), clause(clause), weights(weights), fired(fired)
    {
    }

    /* Returns whether any automaton may have moved. */
    DEVICE bool run(const JudgedBatch &batch, uint32_t clause_key)
    {
#pragma unroll 1
        for (uint32_t first = 0; first < batch.lessons; first += LANES) {
            const Chance chance = batch.chances[first + lane()];
            if (const uint32_t chosen = warp::ballot(tm_chosen(clause_key, chance.choice_key, chance.of_choice)))
                take_round(chosen, chance, batch.subjects + first, tm_noise(clause_key, chance.noise_key));
        }
        if constexpr (Clause::LONG)
            catch_up();
        return touched;
    }

private:
    /* Nonzero in a lane whose words gained or lost an included literal. */
    struct Shift {
        uint32_t gained, lost;
    };

    /* Each mask has a bit for each lesson of the round, and each lane brings its own lesson's chance and noise. */
    DEVICE void take_round(uint32_t chosen, const Chance &chance, const Subject *subjects, uint32_t my_noise)
    {
        weights.attend_to(subjects[lane()].weight);
        uint32_t type_one = warp::ballot(tm_is_type_one(weights.mine(), chance.direction > 0));
        uint32_t may_fire = warp::ballot(warp::from(chance.turn / 32, fired) >> (chance.turn % 32) & 1);

        for (uint32_t pending = chosen & (type_one | may_fire); pending; pending = chosen & (type_one | may_fire)) {
            const uint32_t turn = 31 - __clz(pending), turn_bit = 1u << turn;
            const uint32_t noise = warp::from(turn, my_noise);
            chosen &= turn_bit - 1;
            if constexpr (Clause::LONG) {
                may_fire = fired = ALL; /* what is put off may lose a literal */
                if (put_off(subjects[turn].input, noise, type_one & turn_bit))
                    continue;
            }

            Shift shift;
            if (may_fire & turn_bit && reader.fires(clause, subjects[turn].input, noise)) {
                shift = type_one & turn_bit ? reinforce(noise) : reject();
                if (weights.move(turn, chance.direction > 0))
                    type_one = warp::ballot(tm_is_type_one(weights.mine(), chance.direction > 0));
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

    /*
     * A long clause makes a trip through memory for each change. While a few of its words keep it silent, though, it
     * can only forget, and the others can do that later in one trip. Otherwise this brings the clause up to date.
     */
    DEVICE bool put_off(const uint32_t *input, uint32_t noise, bool type_one)
    {
        if (owed == LANES)
            catch_up();
        Witnesses &witnesses = clause.witnesses();
        if (reader.fires(witnesses, input, noise)) {
            catch_up();
            return false;
        }
        if (type_one) {
            tm_forget(witnesses.plane, pool_mask(noise, witnesses.place));
            if (lane() == owed++)
                my_owed_noise = noise;
        }
        return true;
    }

    DEVICE void catch_up()
    {
        if (!owed)
            return;
        clause.each_word([&](Word word, uint32_t *plane) {
            for (uint32_t n = 0; n < owed; n++)
                tm_forget(plane, pool_mask(warp::from(n, my_owed_noise), word));
        });
        owed = 0;
    }

    template <class Change>
    DEVICE Shift apply(Change change)
    {
        Shift shift = {};
        clause.each_word([&](Word word, uint32_t *plane) {
            const uint32_t before = plane[TM_INCLUDE_PLANE];
            change(word, plane);
            shift.gained |= plane[TM_INCLUDE_PLANE] & ~before;
            shift.lost |= before & ~plane[TM_INCLUDE_PLANE];
        });
        return shift;
    }

    DEVICE uint32_t pool_mask(uint32_t noise, Word word) const
    {
        const uint32_t bits = __ldg(model.pool + (tm_pool_start(&model.rule, noise) + lane()) + word.first_in_slot);
        return __funnelshift_l(bits, bits, noise);
    }

    DEVICE Shift forget(uint32_t noise)
    {
        return apply([&](Word word, uint32_t *plane) { tm_forget(plane, pool_mask(noise, word)); });
    }

    DEVICE Shift reinforce(uint32_t noise)
    {
        const tm_rule *rule = &model.rule;
        const bool within_budget = !rule->machine.budget || tm_within_budget(rule, count_included(clause));
        return apply([&](Word word, uint32_t *plane) {
            const uint32_t true_literals = reader.literals(word) & tm_real_literals(rule, word);
            /* With nothing true, reinforcing is forgetting. */
            tm_reinforce(rule, plane, within_budget ? true_literals : 0, pool_mask(noise, word));
        });
    }

    DEVICE Shift reject()
    {
        return apply([&](Word word, uint32_t *plane) {
            tm_reject(plane, plane[TM_INCLUDE_PLANE], ~reader.literals(word) & tm_real_literals(&model.rule, word));
        });
    }

    const Model &model;
    Reader &reader;
    Clause &clause;
    ClauseWeights &weights;
    uint32_t fired;
    bool touched = false;
    uint32_t owed = 0, my_owed_noise = 0; /* forgetting that was put off: the n-th lesson's noise is in lane n */
};

template <class Reader, class Clause>
class CrispClauses
{
public:
    static constexpr uint32_t MOST_THREADS = Clause::MOST_THREADS;

    DEVICE CrispClauses(const Training &training, ClauseRange clauses)
        : training(training), model(training.model), room(training.room), clauses(clauses)
    {
    }

    DEVICE void open_vote(const Batch &batch) const
    {
        stage_tiles(block_memory, batch.tiles, room.staged_elements);
        if (model.rule.shape.weights_per_clause > 1)
            for (uint32_t i = threadIdx.x; i < tiles_in_batch(model.rule) * TILE_EXAMPLES; i += blockDim.x)
                in_room<uint32_t>(room.of_lessons)[i] =
                    i < batch.count ? weight_for(model.rule, batch.lessons[i].output) : 0;
    }

    DEVICE void step(const JudgedBatch &judged, const Batch &batch) const
    {
        each_clause(model, clauses, [&](ClauseIndex number) { visit(number, judged, batch); });
    }

private:
    DEVICE void visit(ClauseIndex number, const JudgedBatch &judged, const Batch &batch) const
    {
        const tm_epoch_keys *keys = &training.epoch.keys;
        uint32_t *fired = kept(&training.fired.row(number)->x);
        const bool has_fired_word = lane() < training.fired.pitch * TILE_WORDS;
        if (tm_dropped(&model.rule, keys, number)) {
            if (has_fired_word)
                fired[lane()] = 0;
            return;
        }

        Clause clause(model, number);
        ClauseWeights weights(model, number);
        Reader reader(model, in_room<uint32_t>(room.lists));
        Feedback feedback(model, reader, clause, weights, has_fired_word ? fired[lane()] : 0);
        if (feedback.run(judged, tm_clause_key(keys, number)))
            clause.write_back();

#pragma unroll 1
        for (uint32_t tile = 0; tile * TILE_EXAMPLES < batch.count; tile++) {
            /* Two calls, so that the compiler knows which kind of memory each one reads. */
            const uint32_t start = tile * model.rule.shape.input_bits;
            const WindowForm form = training.window.memory.form;
            const CrispOutputs outputs = room.staged_elements ? reader.vote(clause, block_memory + start, form)
                                                              : reader.vote(clause, batch.tiles + start, form);
            if (lane() == 0)
                reinterpret_cast<uint4 *>(fired)[tile] = outputs.fired();

#pragma unroll
            for (uint32_t word = 0; word < TILE_WORDS; word++) {
                if (word == 1 && model.rule.machine.batch <= LANES)
                    break;
                const uint32_t turn = tile * TILE_EXAMPLES + lane() + word * LANES;
                weights.attend_to(in_room<uint32_t>(room.of_lessons)[turn]);
                atomicAdd(in_room<int32_t>(room.tally) + turn, outputs.times(weights.mine(), word));
            }
        }
    }

    const Training &training;
    const Model &model;
    const TrainingRoom &room;
    const ClauseRange clauses;
};

/* The kernel for the first of the kinds of clause that has room for the machine's. */
template <class Reader, class Clause, class... Roomier>
TrainKernel train_kernel_among(const Model &model)
{
    if constexpr (sizeof...(Roomier) > 0)
        if (model.rule.clause_words > Clause::MOST_WORDS)
            return train_kernel_among<Reader, Roomier...>(model);
    return train_kernel<CrispClauses<Reader, Clause>>();
}

} // namespace gpu
