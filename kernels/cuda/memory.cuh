/*
 * Where everything lies in device memory. Each layout is a function of the rule alone and is run twice, to measure and
 * then to place, so the figure by which a job is admitted cannot drift from what it allocates.
 *
 * No size can overflow: tm_machine_check holds each count to 2^25 or so, and no product here has more than two.
 */
#pragma once

#include <algorithm>
#include <cassert>

#include "kernels/cuda/model.cuh"

namespace gpu
{

/* Hands out the parts of one allocation. With no base it only measures. */
class Arena
{
public:
    static constexpr uint64_t ALIGNMENT = 256;

    explicit Arena(void *base = nullptr) : base(reinterpret_cast<uintptr_t>(base))
    {
    }

    template <class T>
    T *take(uint64_t count)
    {
        const uintptr_t start = base + used;
        used += divide_up(count * sizeof(T), ALIGNMENT) * ALIGNMENT;
        return reinterpret_cast<T *>(start);
    }

    uint64_t used = 0;

private:
    uintptr_t base;
};

/* Room that is borrowed in turn by training, scoring, loading and saving. Each works in pieces that fit. */
struct Scratch {
    void *base;
    uint64_t bytes;
};

struct MachineMemory {
    Model model;
    uint32_t most_warps;                  /* that the model's lists have room for */
    Checked<uint4, Array::clauses> fired; /* [all_clauses][tiles in a batch], crisp only: the last vote's outputs */
    uint32_t *implied;                    /* room for the model's, where it can use them */
    Scratch scratch;
};

struct SetMemory {
    Inputs inputs; /* without data if the set is streamed from the host */
    tm_lesson_source source;
};

struct BankRecord {
    uint32_t start;    /* of its lessons, in `numbers` */
    float busy_cycles; /* that blocks have spent on its clauses in this epoch */
};

struct SortMemory {
    uint32_t chunks;                             /* the epoch is sorted in this many runs of lessons, a warp to each */
    Checked<uint32_t, Array::classes> cursors;   /* [banks][chunks] */
    Checked<BankRecord, Array::classes> records; /* [banks + 1] */
    Checked<uint32_t, Array::classes> by_length; /* [banks]: the banks, those with the most lessons first */
    Checked<uint32_t, Array::lessons> numbers; /* each bank's lessons, in order; without data unless tm_needs_sorting */
};

struct alignas(16) Lesson {
    uint32_t number;
    uint32_t row;    /* of the window's inputs */
    uint32_t output; /* the example's own class, if focused sampling has yet to draw another */
    int32_t goal;
};

/* How a window holds its examples. */
struct WindowForm {
    bool tiled;  /* the vote reads tiles; that of a flat fuzzy machine reads rows */
    bool common; /* all banks take the same examples, so only one bank's are held */
    bool paired; /* a tile's 128 lessons are on 64 examples, two on each */
    bool folded; /* a tile has 64 images, and beside each pixel the one that lies a patch row further down */
};

/* The batches of a few steps, ready to train on. */
struct WindowMemory {
    WindowForm form;
    Checked<Lesson, Array::batches> lessons;          /* [batches][batch] */
    Checked<unsigned long long, Array::batches> sums; /* [batches][summed outputs][batch], padded to a cache line */
    Checked<uint4, Array::batches> tiles;             /* [batches, or steps if common][tiles in a batch][input_bits] */
    Inputs inputs;                                    /* the set's, or if it is streamed, those batches' examples */
};

__host__ DEVICE uint32_t tiles_in_batch(const tm_rule &rule)
{
    return divide_up(rule.machine.batch, TILE_EXAMPLES);
}

/* The words from one example to the next. */
uint32_t input_pitch(const tm_rule &rule);

MachineMemory lay_out_machine(Arena &arena, const tm_rule &rule);
SetMemory lay_out_set(Arena &arena, const tm_rule &rule, uint32_t count, bool with_targets, bool streamed);
SortMemory lay_out_sort(Arena &arena, const tm_rule &rule, uint32_t count);
Inputs lay_out_inputs(Arena &arena, const tm_rule &rule, uint32_t count);

/* As many steps as the scratch room holds, which is at least one. */
WindowMemory lay_out_window(const Scratch &scratch, const tm_rule &rule, const Inputs &set);

/* What scoring needs for 128 examples: their votes, and as the case may be their tile and their rows. */
uint64_t scoring_bytes_per_tile(const tm_rule &rule, bool tiled, bool streamed);

uint64_t device_bytes(const tm_rule *rule, uint32_t trained, uint64_t scored, bool streams);

} // namespace gpu
