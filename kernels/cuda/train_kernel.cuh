/*
 * The training kernel. One launch runs a whole window of steps.
 *
 * A group of blocks owns a bank, a block a range of its clauses, and a warp one clause at a time; between passes over
 * the clauses, a thread owns a lesson. Banks learn independently, so there is no device-wide barrier, and a group meets
 * only to add up votes. In a step a block gives its clauses the feedback of one batch and takes their vote on the next.
 *
 * This file is the same for all machines. What is done to the clauses is left to a class (crisp.cuh, train_fuzzy.cu):
 *   Clauses(training, range)   takes charge of the block's clauses
 *   open_vote(batch)           gets ready to vote on a batch
 *   step(judged, batch)        gives the feedback, and adds the votes to the tally; the last batch is empty
 */
#pragma once

#include "kernels/cuda/tiles.cuh"

namespace gpu
{

/* Group g is blocks first_block[g] up to first_block[g + 1], and takes the banks of rank g, g + count, and so on. */
struct BlockGroups {
    static constexpr uint32_t MOST = 511;

    uint32_t count;
    uint16_t first_block[MOST + 1];
};

/* What a block's shared memory holds. The tiles, if they are staged, come first. */
struct TrainingRoom {
    uint32_t staged_elements;
    bool scratch_in_block;
    uint32_t chances, subjects, tally, of_lessons, lists; /* in bytes from the start */
    uint32_t bytes;
};

struct Training {
    Model model;
    Checked<uint4, Array::clauses> fired;
    Epoch epoch;
    Window window;
    TrainingRoom room;
    tm_fault fault;
    BlockGroups groups;
};

template <class T>
DEVICE T *in_room(uint32_t offset)
{
    return reinterpret_cast<T *>(reinterpret_cast<char *>(block_memory) + offset);
}

/* A batch that is to be voted on. */
struct Batch {
    uint32_t count;
    const Lesson *lessons;
    const uint4 *tiles;
};

/*
 * A lesson whose vote is in and missed its goal; the others can choose no clause, and are left out. Lessons stand in
 * rounds of 32, the earliest in the last lane, since the highest bit of a ballot is the cheapest to find.
 */
struct alignas(16) Chance {
    uint32_t choice_key, of_choice, noise_key;
    uint16_t turn;     /* its place in the batch */
    int16_t direction; /* 1 or -1: the way that the vote must move */
};

struct alignas(16) Subject {
    const uint32_t *input;
    uint32_t weight; /* which of the clause's weights the lesson is about */
};

DEVICE uint32_t place_in_rounds(uint32_t order)
{
    return order ^ (LANES - 1);
}

struct JudgedBatch {
    const Chance *chances; /* the last round is filled up with chance 0 */
    const Subject *subjects;
    uint32_t lessons;
};

struct ClauseRange {
    uint32_t first, end;

    DEVICE uint32_t count() const
    {
        return end - first;
    }
};

static __shared__ uint32_t busy_since;
static __shared__ uint32_t missed_in_warp[TM_MAX_BATCH / LANES];

/* Once a step. Clauses differ widely in their work, so a warp draws its next one when it is free. */
template <class Visit>
DEVICE void each_clause(const Model &model, ClauseRange clauses, Visit visit)
{
    for (uint32_t clause = warp::uniform(clauses.first + warp_in_block()); clause < clauses.end;) {
        visit(model.cells.check(clause));
        clause = warp::uniform(atomicAdd(&next_clause[lane()], 1));
    }
}

/* Which of a clause's weights a lesson is about. */
DEVICE uint32_t weight_for(const tm_rule &rule, uint32_t output)
{
    return rule.shape.weights_per_clause > 1 ? Index<Array::classes>(output, rule.shape.weights_per_clause) : 0;
}

/*
 * The blocks of a group add up a lesson's vote, and wait for each other, in one 64-bit word: the sum so far in its high
 * half, and how many blocks have added to it in its low half. The two arrive together, so there is no fence and no
 * second trip to memory. Each word is used once.
 */

DEVICE void add_to_sum(unsigned long long *sum, int32_t share)
{
    atomicAdd(sum, static_cast<unsigned long long>(share) << 32 | 1);
}

/* The launch holds all blocks resident, so the wait ends. If it somehow does not, the kernel does, within minutes. */
DEVICE int32_t await_sum(const volatile unsigned long long *sum, uint32_t blocks)
{
    constexpr uint32_t PATIENCE = 1 << 28;
#pragma unroll 1
    for (uint32_t tries = 0; tries < PATIENCE; tries++) {
        const unsigned long long seen = *sum;
        if (static_cast<uint32_t>(seen) == blocks)
            return static_cast<int32_t>(seen >> 32);
    }
    __trap();
    return 0;
}

/* The values of finished sums, as every second int32. */
DEVICE const int32_t *values_of(const unsigned long long *sums)
{
    return reinterpret_cast<const int32_t *>(sums) + 1;
}

/* One block's share of one bank. */
template <class Clauses>
class BankTrainer
{
public:
    DEVICE BankTrainer(const Training &training, uint32_t group, uint32_t rank)
        : training(training), model(training.model), rule(model.rule), window(training.window),
          first_batch(rank * window.steps),
          group_size(training.groups.first_block[group + 1] - training.groups.first_block[group])
    {
        const LessonsLeft left(rule, training.epoch.sort, window, rank);
        const uint32_t place = blockIdx.x - training.groups.first_block[group];
        const uint32_t share = rule.machine.clauses / group_size, odd = rule.machine.clauses % group_size;
        bank = left.bank;
        lessons = min(left.count, window.steps * rule.machine.batch);
        range.first = bank * rule.machine.clauses + place * share + min(place, odd);
        range.end = range.first + share + (place < odd);
    }

    DEVICE void run()
    {
        const Clauses clauses(training, range);
        for (uint32_t step = 0, voted = 0;; step++) {
            const Batch batch = batch_at(step);
            lessons -= batch.count;
            if (batch.count)
                clauses.open_vote(batch);
            const uint32_t judged = voted ? judge(first_batch + step - 1, voted) : 0;

            /* A lesson's tally belongs to one thread, but for the clauses' additions between the barriers. */
            for (uint32_t turn = threadIdx.x; turn < batch.count; turn += blockDim.x)
                in_room<int32_t>(training.room.tally)[turn] = 0;
            if (threadIdx.x < LANES)
                next_clause[lane()] = range.first + blockDim.x / LANES;
            __syncthreads();
            if (threadIdx.x == 0)
                busy_since = clock();
            clauses.step({in_room<Chance>(training.room.chances), in_room<Subject>(training.room.subjects), judged},
                         batch);
            __syncthreads();

            if (!batch.count)
                break;
            if (!alone())
                publish(first_batch + step, batch.count);
            report(step);
            voted = batch.count;
        }
    }

private:
    /* Whether the tally is the whole vote. */
    DEVICE bool alone() const
    {
        return group_size == 1 && !rule.machine.focused_negatives;
    }

    DEVICE Batch batch_at(uint32_t step) const
    {
        const uint32_t last = min(step, window.steps - 1);
        return {min(lessons, rule.machine.batch), window.memory.lessons.row(first_batch + last),
                window.memory.tiles.row((window.memory.form.common ? 0 : first_batch) + last)};
    }

    DEVICE void publish(uint32_t batch, uint32_t count) const
    {
        unsigned long long *sums = window.memory.sums.row(batch);
        if (!rule.machine.focused_negatives) {
            for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
                add_to_sum(sums + i, in_room<int32_t>(training.room.tally)[i]);
            return;
        }

        /* Focused sampling needs every class's vote. They are summed here, from the outputs, to need no room. */
        for (uint32_t at = threadIdx.x; at < rule.machine.outputs * count; at += blockDim.x) {
            const uint32_t output = at / count, i = at % count;
            int32_t share = 0;
            for (uint32_t clause = range.first; clause < range.end; clause++)
                share +=
                    (&training.fired.row(clause)->x)[i / 32] >> (i % 32) & 1 ? model.weights.row(clause)[output] : 0;
            add_to_sum(sums + at, share);
        }
    }

    /* Waits for the group's vote on one lesson, and works out what the lesson asks of the clauses. */
    DEVICE void judge_lesson(uint32_t batch, uint32_t count, uint32_t turn, Chance &chance, Subject &subject) const
    {
        const tm_epoch_keys *keys = &training.epoch.keys;
        const unsigned long long *sum = window.memory.sums.row(batch) + turn;
        Lesson lesson = window.memory.lessons.row(batch)[turn];
        if (rule.machine.focused_negatives && lesson.goal < 0)
            lesson.output = tm_focused_output(&rule, keys, lesson.number, lesson.output, values_of(sum), 2 * count);
        subject = {window.memory.inputs.row(lesson.row), weight_for(rule, lesson.output)};
        if (rule.machine.focused_negatives)
            sum += subject.weight * count;

        const uint32_t choice_key = kept(tm_choice_key(keys, lesson.number)); /* while the vote is on its way */
        const uint32_t noise_key = kept(tm_noise_key(keys, lesson.number));
        const int32_t vote = alone() ? in_room<int32_t>(training.room.tally)[turn] : await_sum(sum, group_size);
        const int32_t gap = tm_gap(&rule, lesson.goal, vote);
        chance = {choice_key, tm_chance(&rule, gap), noise_key, static_cast<uint16_t>(turn),
                  static_cast<int16_t>(gap > 0 ? 1 : -1)};
    }

    /* Lists, in order, the lessons of a batch whose vote missed its goal, and returns how many they are. */
    DEVICE uint32_t judge(uint32_t batch, uint32_t count) const
    {
        if (rule.machine.focused_negatives) {
            for (uint32_t at = threadIdx.x; at < rule.machine.outputs * count; at += blockDim.x)
                await_sum(window.memory.sums.row(batch) + at, group_size);
            __threadfence();
            __syncthreads();
        }

        const auto put = [&](uint32_t order, const Chance &chance, const Subject &subject) {
            in_room<Chance>(training.room.chances)[place_in_rounds(order)] = chance;
            in_room<Subject>(training.room.subjects)[place_in_rounds(order)] = subject;
        };
        const Chance never = {1, 0};
        uint32_t listed = 0;
        for (uint32_t first = 0; first < count; first += blockDim.x) {
            const uint32_t turn = first + threadIdx.x;
            Chance chance = never;
            Subject subject = {};
            if (turn < count)
                judge_lesson(batch, count, turn, chance, subject);

            const uint32_t missed = warp::ballot(chance.of_choice);
            uint32_t *counts = missed_in_warp + first / LANES;
            if (lane() == 0)
                counts[threadIdx.x / LANES] = __popc(missed);
            __syncthreads();
            const uint32_t theirs = lane() < blockDim.x / LANES ? counts[lane()] : 0;
            const uint32_t before = listed + warp::sum(lane() < threadIdx.x / LANES ? theirs : 0);
            if (chance.of_choice)
                put(before + __popc(missed & low_bits(lane())), chance, subject);
            listed += warp::sum(theirs);
        }
        if (threadIdx.x < -listed % LANES)
            put(listed + threadIdx.x, never, {});
        return listed;
    }

    DEVICE void report(uint32_t step) const
    {
        if (threadIdx.x == 0)
            atomicAdd(&training.epoch.sort.records[bank].busy_cycles, static_cast<uint32_t>(clock()) - busy_since);
        note_progress(first_batch + step + 1);
        if (is_first_thread())
            static_cast<volatile Progress *>(this_launch.progress)->step = window.first_step + step;
    }

    const Training &training;
    const Model &model;
    const tm_rule &rule;
    const Window &window;
    uint32_t first_batch, group_size, bank;
    uint32_t lessons; /* in this window, and not yet voted on */
    ClauseRange range;
};

DEVICE uint64_t nanoseconds()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

DEVICE void suffer(tm_fault fault)
{
    if (fault == TM_FAULT_ILLEGAL_ADDRESS && is_first_thread()) {
        __threadfence_system();
        *reinterpret_cast<volatile uint32_t *>(alignof(uint4)) = 0;
    }
    if (fault == TM_FAULT_HANG)
        for (const uint64_t end = nanoseconds() + TM_INJECTED_HANG_SECONDS * 1000000000ull; nanoseconds() < end;)
            __nanosleep(1000000);
}

template <class Clauses>
__global__ __launch_bounds__(Clauses::MOST_THREADS, 1) void train(Launch launch,
                                                                  const __grid_constant__ Training training)
{
    enter(launch);
    if (is_first_thread())
        launch.progress->step = training.window.first_step;
    suffer(training.fault);

    uint32_t group = 0;
    while (training.groups.first_block[group + 1] <= blockIdx.x)
        group++;
    for (uint32_t rank = group; rank < training.window.banks; rank += training.groups.count)
        BankTrainer<Clauses>(training, group, rank).run();
}

struct TrainKernel {
    void (*entry)(Launch, Training);
    uint32_t most_threads;
};

template <class Clauses>
TrainKernel train_kernel()
{
    return {train<Clauses>, Clauses::MOST_THREADS};
}

/* Each is in a file of its own, so that they compile side by side. */
TrainKernel flat_train_kernel(const Model &model);
TrainKernel convolutional_train_kernel(const Model &model);
TrainKernel fuzzy_train_kernel(const Model &model);

} // namespace gpu
