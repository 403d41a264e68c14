/*
 * A block's share of a fuzzy bank, in the training kernel. Fuzzy clauses are few and long, and fire on most examples,
 * so a flat bank's vote is one product of matrices (misses.cuh).
 *
 * A warp owns a clause while it learns, and lane l its words l, l + 32, and so on. A short flat clause learns in
 * registers, and any other where it lies: shared memory does more good as a cache for the examples.
 * `includes` and `sizes` are always in device memory, and true to the automata whenever they are read.
 */
#include "kernels/cuda/clause.cuh"
#include "kernels/cuda/fuzzy_patches.cuh"
#include "kernels/cuda/misses.cuh"
#include "kernels/cuda/train_kernel.cuh"

namespace gpu
{
namespace
{

/* Shares among the lanes the literals that a silent clause forgets, as use(clause word, bit). */
template <class Use>
DEVICE void each_forgotten(const tm_rule &rule, uint32_t noise, Use use)
{
    const uint32_t negated = rule.machine.negated, draws = rule.fuzzy_forgets << negated;
#pragma unroll 1
    for (uint32_t n = lane(); n < draws; n += LANES) {
        const Index<Array::literals> feature(tm_fuzzy_forgotten(&rule, noise, n >> negated, n & negated),
                                             rule.shape.features);
        use((feature / 32 << negated) + (n & negated), 1u << feature % 32);
    }
    __syncwarp();
}

class FuzzyClause
{
public:
    static constexpr bool HELD = false;

    /* `marks` has a word of zeros for each clause word, and is left so. */
    DEVICE FuzzyClause(const Model &model, ClauseIndex number, uint32_t *marks)
        : model(model), rule(model.rule), words(rule.clause_words), cells(kept(model.cells.row(number))),
          includes(kept(model.includes.row(number))), marks(marks), stored_size(model.sizes.row(number)),
          size(*stored_size)
    {
    }

    DEVICE bool fires(const uint32_t *features) const
    {
        const uint32_t mine = rule.machine.negated ? misses<true>(features) : misses<false>(features);
        return warp::sum(mine) < tm_full_output(&rule.machine, size);
    }

    /* Each of the three kinds of feedback returns whether it changed what the clause includes. */
    DEVICE bool reinforce(const uint32_t *features)
    {
        if (tm_within_budget(&rule, size))
            return change_all(features, [](uint32_t *plane, uint32_t included, uint32_t literals, uint32_t real) {
                tm_reinforce_fuzzy(plane, included, literals & real, true);
            });
        return change_all(features, [](uint32_t *plane, uint32_t included, uint32_t literals, uint32_t) {
            tm_reinforce_fuzzy(plane, included, literals, false);
        });
    }

    DEVICE bool reject(const uint32_t *features)
    {
        return change_all(features, [](uint32_t *plane, uint32_t included, uint32_t literals, uint32_t real) {
            tm_reject(plane, included, ~literals & real);
        });
    }

    /* The lanes mark the drawn literals, so that none moves twice, and the first to come back to a word changes it. */
    DEVICE bool forget(uint32_t noise)
    {
        int32_t growth = 0;
        each_forgotten(rule, noise, [&](uint32_t word, uint32_t bit) { atomicOr(marks + word, bit); });
        each_forgotten(rule, noise, [&](uint32_t word, uint32_t) {
            if (const uint32_t drawn = atomicExch(marks + word, 0)) {
                Planes planes = load(word);
                growth += change(word, planes, [&](uint32_t *plane, uint32_t) { tm_forget(plane, drawn); });
            }
        });
        return grow(growth);
    }

    DEVICE void write_back() const
    {
    }

private:
    struct Planes {
        uint32_t plane[TM_PLANES];
    };

    DEVICE uint32_t literals(const uint32_t *features, uint32_t word) const
    {
        return features[word >> rule.machine.negated] ^ model.lane_flip();
    }

    /* A lane reads four words at once, as misses.cuh does, and sends for several such before it counts the first. */
    template <bool NEGATED>
    DEVICE uint32_t misses(const uint32_t *features) const
    {
        constexpr uint32_t AT_ONCE = 4;
        const uint32_t fours = model.includes.pitch / 4;
        uint32_t count = 0;
#pragma unroll 1
        for (uint32_t first = lane(); first < fours; first += AT_ONCE * LANES) {
            uint4 included[AT_ONCE], missed[AT_ONCE];
#pragma unroll
            for (uint32_t n = 0; n < AT_ONCE; n++) {
                const uint32_t at = min(first + n * LANES, fours - 1);
                included[n] = reinterpret_cast<const uint4 *>(includes)[at];
                if constexpr (NEGATED) {
                    const auto [a, b] = __ldg(reinterpret_cast<const uint2 *>(features) + at);
                    missed[n] = {~a, a, ~b, b};
                } else {
                    const auto [a, b, c, d] = __ldg(reinterpret_cast<const uint4 *>(features) + at);
                    missed[n] = {~a, ~b, ~c, ~d};
                }
            }
#pragma unroll
            for (uint32_t n = 0; n < AT_ONCE; n++)
                count += (first + n * LANES < fours) *
                         (__popc(included[n].x & missed[n].x) + __popc(included[n].y & missed[n].y) +
                          __popc(included[n].z & missed[n].z) + __popc(included[n].w & missed[n].w));
        }
        return count;
    }

    DEVICE Planes load(uint32_t word) const
    {
        const uint4 low = cells[word], high = cells[words + word];
        return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    }

    /* Returns how many more literals the word includes. No feedback both adds some and removes others. */
    template <class Move>
    DEVICE int32_t change(uint32_t word, Planes &planes, Move move) const
    {
        uint32_t *plane = planes.plane;
        const uint32_t include_from = tm_include_from(&rule.machine), before = tm_included(plane, include_from);
        move(plane, before);
        cells[word] = {plane[0], plane[1], plane[2], plane[3]};
        cells[words + word] = {plane[4], plane[5], plane[6], plane[7]};
        const uint32_t after = tm_included(plane, include_from);
        if (after == before)
            return 0;
        includes[word] = after;
        return __popc(after) - __popc(before);
    }

    /* Several words are read before the first is written, so that their trips to memory overlap. */
    template <class Move>
    DEVICE bool change_all(const uint32_t *features, Move move)
    {
        constexpr uint32_t AT_ONCE = 4;
        int32_t growth = 0;
#pragma unroll 1
        for (uint32_t first = lane(); first < words; first += AT_ONCE * LANES) {
            Planes planes[AT_ONCE];
            uint32_t values[AT_ONCE];
#pragma unroll
            for (uint32_t n = 0, word = first; n < AT_ONCE; n++, word += LANES)
                if (word < words)
                    planes[n] = load(word), values[n] = literals(features, word);
#pragma unroll
            for (uint32_t n = 0, word = first; n < AT_ONCE; n++, word += LANES)
                if (word < words)
                    growth += change(word, planes[n], [&](uint32_t *plane, uint32_t included) {
                        move(plane, included, values[n], low_bits(rule.shape.features - model.first_feature(word)));
                    });
        }
        __syncwarp();
        return grow(growth);
    }

    DEVICE bool grow(int32_t mine)
    {
        const uint32_t growth = warp::sum(mine);
        size += growth;
        if (growth && lane() == 0)
            *stored_size = size;
        return growth;
    }

    const Model &model;
    const tm_rule &rule;
    const uint32_t words;
    uint4 *const cells;
    uint32_t *const includes, *const marks, *const stored_size;
    uint32_t size;
};

/* The same for a flat clause that fits the registers. Its feedback is for the example that `fires` saw last. */
template <uint32_t SLOTS>
class HeldFuzzyClause
{
public:
    static constexpr bool HELD = true;

    DEVICE HeldFuzzyClause(const Model &model, ClauseIndex number, uint32_t *marks)
        : model(model), rule(model.rule), number(number), held(model, number), marks(marks)
    {
        find_included();
    }

    /* One sum brings the misses, in its low half, and the size. */
    DEVICE bool fires(const uint32_t *features)
    {
        const uint32_t negated = rule.machine.negated, *mine = features + (lane() >> negated);
        uint32_t counts = 0;
#pragma unroll
        for (uint32_t slot = 0; slot < SLOTS; slot++) {
            literals[slot] = __ldg(mine + (slot * LANES >> negated)) ^ model.lane_flip();
            counts += __popc(included[slot] & ~literals[slot]) + (__popc(included[slot]) << 16);
        }
        counts = warp::sum(counts);
        size = counts >> 16;
        return (counts & 0xffff) < tm_full_output(&rule.machine, size);
    }

    DEVICE bool reinforce(const uint32_t *)
    {
        if (tm_within_budget(&rule, size))
            return change([&](Word word, uint32_t *plane) {
                tm_reinforce_fuzzy(plane, included[word.slot()], literals[word.slot()] & real(word), true);
            });
        return change([&](Word word, uint32_t *plane) {
            tm_reinforce_fuzzy(plane, included[word.slot()], literals[word.slot()], false);
        });
    }

    DEVICE bool reject(const uint32_t *)
    {
        return change([&](Word word, uint32_t *plane) {
            tm_reject(plane, included[word.slot()], ~literals[word.slot()] & real(word));
        });
    }

    DEVICE bool forget(uint32_t noise)
    {
        each_forgotten(rule, noise, [&](uint32_t word, uint32_t bit) { atomicOr(marks + word, bit); });
        return change([&](Word word, uint32_t *plane) {
            tm_forget(plane, word < rule.clause_words ? atomicExch(marks + word, 0) : 0);
        });
    }

    DEVICE void write_back() const
    {
        if (!touched)
            return;
        uint32_t count = 0;
        held.write_back();
        held.each_include([&](Word word, uint32_t) {
            count += __popc(included[word.slot()]);
            if (word < rule.clause_words)
                model.includes.row(number)[word] = included[word.slot()];
        });
        *model.sizes.row(number) = warp::sum(count);
    }

private:
    DEVICE uint32_t real(Word word) const
    {
        return low_bits(rule.shape.features - model.first_feature(word));
    }

    DEVICE void find_included()
    {
        held.each_word([&](Word word, const uint32_t *plane) {
            included[word.slot()] = tm_included(plane, tm_include_from(&rule.machine));
        });
    }

    template <class Move>
    DEVICE bool change(Move move)
    {
        held.each_word(move);
        find_included();
        return touched = true;
    }

    const Model &model;
    const tm_rule &rule;
    const ClauseIndex number;
    HeldClause<SLOTS> held;
    uint32_t *const marks;
    uint32_t included[SLOTS], literals[SLOTS], size;
    bool touched = false;
};

template <class Clause, bool CONVOLUTIONAL = false>
class FuzzyClauses
{
public:
    static constexpr uint32_t MOST_THREADS = Clause::HELD ? 20 * LANES : THREADS; /* that there are registers for */

    DEVICE FuzzyClauses(const Training &training, ClauseRange clauses)
        : training(training), model(training.model), room(training.room), clauses(clauses),
          scratch(Clause::HELD || room.scratch_in_block
                      ? scratch_in_room()
                      : model.list_of_warp<false>(nullptr) + model.list_words - model.scratch_words)
    {
        for (uint32_t word = lane(); word < model.rule.clause_words; word += LANES)
            marks()[word] = 0;
    }

    /* Notes where a flat batch's examples lie, and sends for them. The block's first threads are busy with the gaps. */
    DEVICE void open_vote(const Batch &batch) const
    {
        if constexpr (CONVOLUTIONAL) {
            stage_tiles(block_memory, batch.tiles, room.staged_elements);
        } else {
            for (uint32_t turn = blockDim.x - 1 - threadIdx.x; turn < batch.count; turn += blockDim.x) {
                const uint32_t *input = inputs()[turn] = training.window.memory.inputs.row(batch.lessons[turn].row);
                for (uint32_t word = 0; word < model.rule.shape.input_words + LANES - 1; word += LANES)
                    prefetch(input + word);
            }
        }
    }

    DEVICE void step(const JudgedBatch &judged, const Batch &batch) const
    {
        if (CONVOLUTIONAL || judged.lessons)
            each_clause(model, clauses, [&](ClauseIndex number) {
                if (!tm_dropped(&model.rule, &training.epoch.keys, number))
                    visit(number, judged, batch);
            });
        if constexpr (!CONVOLUTIONAL) {
            __syncthreads();
            if (model.rule.machine.negated)
                vote_flat<true>(batch.count);
            else
                vote_flat<false>(batch.count);
        }
    }

private:
    /* A warp's scratch, as lay_out_fuzzy sized it. */
    DEVICE uint32_t *scratch_in_room() const
    {
        return in_room<uint32_t>(room.lists) + warp_in_block() * model.scratch_words;
    }

    DEVICE uint32_t *short_list() const
    {
        return scratch;
    }

    DEVICE uint32_t *marks() const
    {
        return scratch + (CONVOLUTIONAL ? SHORT_LIST_WORDS : 0);
    }

    DEVICE uint32_t *patch() const
    {
        return marks() + model.rule.clause_words;
    }

    DEVICE const uint32_t **inputs() const
    {
        return in_room<const uint32_t *>(room.of_lessons);
    }

    DEVICE void visit(ClauseIndex number, const JudgedBatch &judged, const Batch &batch) const
    {
        Clause clause(model, number, marks());
        FuzzyPatchReader reader(model, number, short_list());
        const int32_t weight = *model.weights.row(number);
        const uint32_t key = tm_clause_key(&training.epoch.keys, number);

        const auto learn = [&](const Chance &chance, const uint32_t *input) {
            const uint32_t noise = tm_noise(key, chance.noise_key), *features = CONVOLUTIONAL ? patch() : input;
            const bool type_one = tm_is_type_one(weight, chance.direction > 0);
            if (CONVOLUTIONAL ? reader.fires(input, noise, patch()) : clause.fires(input))
                return type_one ? clause.reinforce(features) : clause.reject(features);
            return type_one && clause.forget(noise);
        };
#pragma unroll 1
        for (uint32_t first = 0; first < judged.lessons; first += LANES) {
            const Chance &mine = judged.chances[first + lane()];
            for (uint32_t chosen = warp::ballot(tm_chosen(key, mine.choice_key, mine.of_choice)); chosen;) {
                const uint32_t place = first + take_highest_bit(chosen);
                if (learn(judged.chances[place], judged.subjects[place].input))
                    reader.includes_changed();
            }
        }
        clause.write_back();

#pragma unroll 1
        for (uint32_t first = 0; CONVOLUTIONAL && first < batch.count; first += TILE_EXAMPLES) {
            const uint4 *tiles = room.staged_elements ? block_memory : batch.tiles;
            const FuzzyOutputs outputs =
                reader.vote(tiles + first / TILE_EXAMPLES * model.rule.shape.input_bits, batch.count - first);
#pragma unroll
            for (uint32_t word = 0; word < TILE_WORDS; word++)
                atomicAdd(in_room<int32_t>(room.tally) + first + word * LANES + lane(), outputs.times(weight, word));
        }
    }

    /* The warps share out rectangles of examples and clauses. */
    template <bool NEGATED>
    DEVICE void vote_flat(uint32_t examples) const
    {
        using Rectangle = Misses<1, 2>;
        const uint32_t down = divide_up(examples, Rectangle::EXAMPLES);
        for (uint32_t row = warp_in_block(), first = clauses.first; down; row += blockDim.x / LANES) {
            for (; row >= down; row -= down)
                first += Rectangle::CLAUSES;
            if (first >= clauses.end)
                break;
            const auto clause_at = [&](uint32_t n) { return model.cells.check(min(first + n, clauses.end - 1)); };
            const ClauseIndex mine = clause_at(lane() % Rectangle::CLAUSES);
            const uint32_t size = *model.sizes.row(mine), first_turn = row * Rectangle::EXAMPLES;
            const int32_t weight = *model.weights.row(mine);

            const auto input_of = [&](uint32_t e) {
                return inputs()[min(first_turn + Rectangle::my_example(e), examples - 1)];
            };
            const auto includes_of = [&](uint32_t n) {
                return reinterpret_cast<const uint4 *>(model.includes.row(clause_at(n)));
            };
            const uint32_t *features[] = {input_of(0), input_of(1)};
            Rectangle rectangle;
            const uint4 *includes[] = {includes_of(quad()), includes_of(quad() + 8)};
#pragma unroll 2
            for (uint32_t stretch = 0; stretch < stretches_of<NEGATED>(model); stretch++)
                rectangle.add_stretch<NEGATED>(
                    Rectangle::Features([&](uint32_t e) { return features[e] + stretch * STRETCH_WORDS; }),
                    [&](uint32_t n) { return includes[n] + stretch * STRETCH_INCLUDES<NEGATED>; });

            const bool votes = first + lane() == mine && !tm_dropped(&model.rule, &training.epoch.keys, mine);
            rectangle.subtract_from({tm_full_output(&model.rule.machine, size)});
            const int32_t vote = rectangle.vote({votes ? weight : 0});
            if (lane_in_quad() < Rectangle::MY_EXAMPLES)
                atomicAdd(in_room<int32_t>(room.tally) + first_turn + Rectangle::my_example(lane_in_quad()), vote);
        }
    }

    const Training &training;
    const Model &model;
    const TrainingRoom &room;
    const ClauseRange clauses;
    uint32_t *const scratch;
};

} // namespace

TrainKernel fuzzy_train_kernel(const Model &model)
{
    const uint32_t slots = divide_up(model.rule.clause_words, LANES);
    return model.convolutional() ? train_kernel<FuzzyClauses<FuzzyClause, true>>()
           : slots <= 2          ? train_kernel<FuzzyClauses<HeldFuzzyClause<2>>>()
           : slots <= 4          ? train_kernel<FuzzyClauses<HeldFuzzyClause<4>>>()
                                 : train_kernel<FuzzyClauses<FuzzyClause>>();
}

} // namespace gpu
