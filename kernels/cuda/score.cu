/*
 * Two kernels score. `score_flat` multiplies matrices of bits: a block owns 64 clauses at a time, and each of its warps
 * 32 examples. `score_tiles` takes images, and flat crisp clauses where the tensor cores cannot: a block owns a few
 * tiles and a share of the clauses, a warp one clause at a time, and a lane what its reader gives it.
 */
#include "kernels/cuda/score.cuh"

#include <cuda_pipeline_primitives.h>

#include "kernels/cuda/clause.cuh"
#include "kernels/cuda/flat.cuh"
#include "kernels/cuda/fuzzy_patches.cuh"
#include "kernels/cuda/misses.cuh"
#include "kernels/cuda/patches.cuh"
#include "kernels/cuda/tiles.cuh"

namespace gpu
{
namespace
{

/* A block looks at a clause once for this many tiles, and tallies this many of the clause's weights at a time. */
constexpr uint32_t MOST_TILES = 8, MOST_COLUMNS = 16;

/* A launch is cut into tasks: a group of tiles, a share of one span of the clauses, and a group of weight columns. */
struct Scoring {
    Model model;
    Inputs inputs;      /* for score_flat */
    const uint4 *tiles; /* for score_tiles */
    uint32_t examples;
    uint32_t first_clause, clauses;
    Checked<const int32_t, Array::clauses> weights; /* a row for each of those clauses */
    int32_t *votes;                                 /* [examples][outputs], to add to; or else */
    void *outputs;                                  /* [examples][clauses] */
    uint32_t output_size;

    uint32_t spans; /* one for each bank if the weights speak only for their own bank's output, else one */
    uint32_t shares_in_span, tiles_in_group, columns_in_group;
    bool staged;

    __host__ DEVICE bool interleaved() const
    {
        return tiles_in_group > 1 && model.convolutional() && !model.fuzzy();
    }

    __host__ DEVICE uint32_t group_examples() const
    {
        return tiles_in_group * TILE_EXAMPLES;
    }

    __host__ DEVICE uint32_t tile_groups() const
    {
        return divide_up(examples, group_examples());
    }

    __host__ DEVICE uint32_t column_groups() const
    {
        return divide_up(weights.pitch, columns_in_group);
    }

    __host__ DEVICE uint32_t staged_elements() const
    {
        return staged ? tiles_in_group * model.rule.shape.input_bits : 0;
    }

    __host__ DEVICE uint32_t tally_words() const
    {
        return columns_in_group * group_examples();
    }

    uint64_t shared_bytes() const
    {
        return sizeof(uint4) * staged_elements() +
               sizeof(uint32_t) * (tally_words() + WARPS * (model.fuzzy() ? SHORT_LIST_WORDS
                                                            : model.lists ? 0
                                                                          : model.list_words));
    }

    DEVICE void put_output(uint32_t example, uint32_t clause, uint32_t output) const
    {
        const uint64_t at = uint64_t{example} * clauses + clause;
        if (output_size == 1)
            static_cast<uint8_t *>(outputs)[at] = output;
        else
            static_cast<uint16_t *>(outputs)[at] = output;
    }
};

struct Task {
    const uint4 *tiles;
    uint32_t first_example, examples;
    uint32_t span, first_clause, end_clause; /* counted from the launch's first */
    uint32_t first_column, columns;

    DEVICE Task(const Scoring &scoring, uint32_t number)
    {
        first_example = number % scoring.tile_groups() * scoring.group_examples();
        examples = min(scoring.examples - first_example, scoring.group_examples());
        tiles = scoring.tiles + uint64_t{first_example / TILE_EXAMPLES} * scoring.model.rule.shape.input_bits;
        number /= scoring.tile_groups();

        first_column = number % scoring.column_groups() * scoring.columns_in_group;
        columns = min(scoring.weights.pitch - first_column, scoring.columns_in_group);
        number /= scoring.column_groups();

        const uint32_t length = scoring.clauses / scoring.spans, share = divide_up(length, scoring.shares_in_span);
        span = number / scoring.shares_in_span;
        first_clause = span * length + number % scoring.shares_in_span * share;
        end_clause = min(first_clause + share, (span + 1) * length);
    }
};

/* use(tile, the clause's outputs on it), for each tile of the task, unless the clause is silent for being empty. */
template <class Reader, class Use>
DEVICE void each_vote(const Scoring &scoring, const Task &task, ClauseIndex number, uint32_t *lists, Use use)
{
    const Model &model = scoring.model;
    const uint32_t count = divide_up(task.examples, TILE_EXAMPLES), bits = model.rule.shape.input_bits;
    if constexpr (std::is_same_v<Reader, FuzzyPatchReader>) {
        Reader reader(model, number, lists + warp_in_block() * SHORT_LIST_WORDS);
        if (!*model.sizes.row(number) && !tm_empty_clause_predicts(&model.rule))
            return;
#pragma unroll 1
        for (uint32_t tile = 0; tile < count; tile++)
            use(tile, reader.vote((scoring.staged ? block_memory : task.tiles) + tile * bits, TILE_EXAMPLES));
    } else {
        const StoredClause<1> clause(model, number);
        Reader reader(model, lists);
        if (!count_included(clause) && !tm_empty_clause_predicts(&model.rule))
            return;
        if constexpr (!std::is_same_v<Reader, FlatReader>) {
            if (scoring.interleaved()) {
                const uint4 matched =
                    reader.match_interleaved(clause, block_memory, lowest_bit(scoring.tiles_in_group));
#pragma unroll 1
                for (uint32_t tile = 0; tile < count; tile++)
                    use(tile,
                        CrispOutputs::of_any_lane((lane() & (scoring.tiles_in_group - 1)) == tile ? matched : uint4{}));
                return;
            }
        }
#pragma unroll 1
        for (uint32_t tile = 0; tile < count; tile++)
            use(tile, scoring.staged ? reader.vote(clause, block_memory + tile * bits, {})
                                     : reader.vote(clause, task.tiles + tile * bits, {}));
    }
}

template <class Reader>
DEVICE void score_clause(const Scoring &scoring, const Task &task, uint32_t place, int32_t *tally)
{
    const ClauseIndex number = scoring.model.cells.check(scoring.first_clause + place);
    const int32_t *weights = kept(scoring.weights.row(place) + task.first_column), first_weight = __ldg(weights);
    auto *lists = reinterpret_cast<uint32_t *>(tally + scoring.tally_words());
    each_vote<Reader>(scoring, task, number, lists, [&](uint32_t tile, const auto &outputs) {
        const uint32_t first = tile * TILE_EXAMPLES + lane();
        const auto add = [&](uint32_t column, int32_t weight) {
#pragma unroll
            for (uint32_t word = 0; word < TILE_WORDS; word++)
                atomicAdd(tally + column * scoring.group_examples() + first + word * LANES,
                          outputs.times(weight, word));
        };
        if (scoring.outputs) {
#pragma unroll
            for (uint32_t word = 0, example = first; word < TILE_WORDS; word++, example += LANES)
                if (example < task.examples)
                    scoring.put_output(task.first_example + example, place, outputs.times(1, word));
            return;
        }
        add(0, first_weight);
#pragma unroll 1
        for (uint32_t column = 1; column < task.columns; column++)
            add(column, __ldg(weights + column));
    });
}

DEVICE void stage_task(const Scoring &scoring, const Task &task)
{
    const uint32_t count = divide_up(task.examples, TILE_EXAMPLES), bits = scoring.model.rule.shape.input_bits;
    if (!scoring.interleaved())
        return stage_tiles(block_memory, task.tiles, scoring.staged ? count * bits : 0);
    const uint32_t group = scoring.tiles_in_group;
    const uint4 *tile = task.tiles + min(threadIdx.x % group, count - 1) * bits;
#pragma unroll 4
    for (uint32_t bit = threadIdx.x / group; bit < bits; bit += THREADS / group)
        block_memory[bit * group + threadIdx.x % group] = __ldcg(tile + bit);
}

template <class Reader>
__global__ __launch_bounds__(THREADS, 2) void score_tiles(Launch launch, const __grid_constant__ Scoring scoring)
{
    enter(launch);
    const tm_rule &rule = scoring.model.rule;
    const uint32_t tasks = scoring.tile_groups() * scoring.column_groups() * scoring.spans * scoring.shares_in_span;
    int32_t *tally = reinterpret_cast<int32_t *>(block_memory + scoring.staged_elements());

    for (uint32_t number = blockIdx.x; number < tasks; number += gridDim.x) {
        const Task task(scoring, number);
        stage_task(scoring, task);
        if (threadIdx.x < LANES)
            next_clause[lane()] = task.first_clause + WARPS;
        for (uint32_t i = threadIdx.x; i < scoring.tally_words(); i += THREADS)
            tally[i] = 0;
        __syncthreads();

        for (uint32_t place = task.first_clause + warp::uniform(threadIdx.x / LANES); place < task.end_clause;
             place = warp::uniform(atomicAdd(&next_clause[lane()], 1)))
            score_clause<Reader>(scoring, task, place, tally);
        __syncthreads();

        for (uint32_t i = threadIdx.x; i < scoring.tally_words(); i += THREADS) {
            const uint64_t example = task.first_example + i % scoring.group_examples();
            const uint32_t output = task.span + task.first_column + i / scoring.group_examples();
            if (tally[i] && example < scoring.examples && in_bounds(Array::classes, output, rule.machine.outputs))
                atomicAdd(scoring.votes + example * rule.machine.outputs + output, tally[i]);
        }
        note_progress(number + 1);
    }
}

using Rectangle = Misses<2, 8>;
constexpr uint32_t FLAT_WARPS = 8;

/* The clauses that a block multiplies at a time. They lie in one span, and `first` counts from the launch's first. */
struct Band {
    uint32_t first, end;

    /* Past the band's end, its last clause stands in. */
    DEVICE uint32_t clause(uint32_t n) const
    {
        return min(first + n, end - 1);
    }
};

/* Brings a stretch of a band's includes into shared memory, while the warps multiply the one before. */
template <bool NEGATED>
class StagedIncludes
{
public:
    /* Two clauses are read at once, and so must fall in different banks. */
    static constexpr uint32_t WIDTH = STRETCH_INCLUDES<NEGATED>, PITCH = WIDTH + NEGATED;
    static constexpr uint32_t HALF = Rectangle::CLAUSES * PITCH, BYTES = 2 * HALF * sizeof(uint4);

    DEVICE void send_for(const Scoring &scoring, const Band &band, uint32_t stretch)
    {
        const auto &includes = scoring.model.includes;
        coming ^= HALF;
#pragma unroll
        for (uint32_t done = 0; done < Rectangle::CLAUSES; done += FLAT_WARPS * LANES / WIDTH) {
            const uint32_t n = done + threadIdx.x / WIDTH, part = threadIdx.x % WIDTH;
            const uint32_t *row = includes.data + uint64_t{scoring.first_clause + band.clause(n)} * includes.pitch;
            __pipeline_memcpy_async(block_memory + coming + n * PITCH + part,
                                    reinterpret_cast<const uint4 *>(row) + (stretch * WIDTH + part), sizeof(uint4));
        }
        __pipeline_commit();
    }

    DEVICE const uint4 *await() const
    {
        __pipeline_wait_prior(0);
        __syncthreads();
        return block_memory + coming;
    }

private:
    uint32_t coming = 0;
};

/* Turns the misses into outputs. Clauses past the band's end get 0. */
DEVICE void find_outputs(const Scoring &scoring, const Band &band, Rectangle &misses)
{
    const Model &model = scoring.model;
    uint32_t full[Rectangle::ROUNDS];
#pragma unroll
    for (uint32_t round = 0, n = lane(); round < Rectangle::ROUNDS; round++, n += LANES) {
        const uint32_t size = __ldg(model.sizes.data + scoring.first_clause + band.clause(n));
        const bool votes = (band.first + n < band.end) & (size || tm_empty_clause_predicts(&model.rule));
        full[round] = votes ? tm_full_output(&model.rule.machine, size) : 0;
    }
    misses.subtract_from(full);
}

DEVICE void add_votes(const Scoring &scoring, uint32_t span, const Band &band, uint32_t first_example,
                      Rectangle &outputs)
{
    static_assert(Rectangle::MY_EXAMPLES == 4);
    const uint32_t width = scoring.model.rule.machine.outputs, pitch = scoring.weights.pitch;
    const uint32_t example = first_example + Rectangle::my_example(lane_in_quad());
    const int32_t *rows[] = {scoring.weights.row(band.clause(lane())),
                             scoring.weights.row(band.clause(lane() + LANES))};
    if (!in_bounds(Array::classes, span + pitch - 1, width))
        return;
#pragma unroll 1
    for (uint32_t column = 0; column < pitch; column++) {
        const int32_t vote = outputs.vote({__ldg(rows[0] + column), __ldg(rows[1] + column)});
        if (vote && example < scoring.examples)
            atomicAdd(scoring.votes + uint64_t{example} * width + span + column, vote);
    }
}

DEVICE void put_outputs(const Scoring &scoring, const Band &band, uint32_t first_example, Rectangle &outputs)
{
#pragma unroll
    for (uint32_t at = 0; at < Rectangle::MY_EXAMPLES * Rectangle::MY_CLAUSES; at++) {
        const uint32_t e = at / Rectangle::MY_CLAUSES, c = at % Rectangle::MY_CLAUSES;
        const uint32_t example = first_example + Rectangle::my_example(e);
        if (outputs.at(e, c) && example < scoring.examples)
            scoring.put_output(example, band.first + Rectangle::my_clause(c), outputs.at(e, c));
    }
}

template <bool NEGATED>
__global__ __launch_bounds__(FLAT_WARPS *LANES, 2) void score_flat(Launch launch,
                                                                   const __grid_constant__ Scoring scoring)
{
    enter(launch);
    const uint32_t first_example = (blockIdx.x * FLAT_WARPS + warp_in_block()) * Rectangle::EXAMPLES;
    const uint32_t span = blockIdx.y % scoring.spans, length = scoring.clauses / scoring.spans;
    const uint32_t stride = gridDim.y / scoring.spans * Rectangle::CLAUSES,
                   stretches = stretches_of<NEGATED>(scoring.model);
    Band band = {span * length + blockIdx.y / scoring.spans * Rectangle::CLAUSES, (span + 1) * length};
    if (!in_bounds(Array::clauses, scoring.first_clause + band.end - 1, scoring.model.includes.rows) ||
        !in_bounds(Array::examples, scoring.examples - 1, scoring.inputs.rows))
        return;
    StagedIncludes<NEGATED> includes;
    includes.send_for(scoring, band, 0);

    for (; band.first < band.end; band.first += stride) {
        Rectangle rectangle;
#pragma unroll 1
        for (uint32_t stretch = 0; stretch < stretches; stretch++) {
            const Rectangle::Features features([&](uint32_t e) {
                const uint32_t example = min(first_example + Rectangle::my_example(e), scoring.examples - 1);
                return scoring.inputs.data + uint64_t{example} * scoring.inputs.pitch + stretch * STRETCH_WORDS;
            });
            const uint4 *staged = includes.await();
            if (stretch + 1 < stretches)
                includes.send_for(scoring, band, stretch + 1);
            else if (band.first + stride < band.end)
                includes.send_for(scoring, {band.first + stride, band.end}, 0);
            rectangle.add_stretch<NEGATED>(features,
                                           [&](uint32_t c) { return staged + (8 * c + quad()) * includes.PITCH; });
        }
        find_outputs(scoring, band, rectangle);
        if (scoring.outputs)
            put_outputs(scoring, band, first_example, rectangle);
        else
            add_votes(scoring, span, band, first_example, rectangle);
        note_progress(band.first + 1);
    }
}

template <bool NEGATED>
void launch_flat_scoring(Device &device, const Scoring &scoring)
{
    constexpr uint32_t BLOCKS_PER_PROCESSOR = 16;
    const uint32_t across = divide_up(scoring.examples, FLAT_WARPS * Rectangle::EXAMPLES);
    const uint32_t down =
        scoring.spans * std::min(divide_up(scoring.clauses / scoring.spans, Rectangle::CLAUSES),
                                 divide_up(BLOCKS_PER_PROCESSOR * device.processors, across * scoring.spans));
    device.launch(Kernel::score, score_flat<NEGATED>,
                  {{across, down}, FLAT_WARPS * LANES, StagedIncludes<NEGATED>::BYTES}, scoring);
}

bool scores_tiles(const Device &device, const Model &model)
{
    return model.convolutional() || (!model.fuzzy() && !device.multiplies_bits);
}

auto score_kernel(const Model &model)
{
    if (!model.convolutional())
        return score_tiles<FlatReader>;
    if (model.fuzzy())
        return score_tiles<FuzzyPatchReader>;
    return model.lists ? score_tiles<PatchReader<false>> : score_tiles<PatchReader<true>>;
}

/* Settles how the work is cut, from the device's shared memory and size, and launches it. */
void launch_scoring(Device &device, const MachineMemory &memory, Scoring scoring)
{
    if (!scores_tiles(device, memory.model))
        return memory.model.rule.machine.negated ? launch_flat_scoring<true>(device, scoring)
                                                 : launch_flat_scoring<false>(device, scoring);

    constexpr uint32_t TASKS_PER_BLOCK = 4, DRIVER_SHARED_BYTES = 1024;
    scoring.columns_in_group = std::min(scoring.weights.pitch, MOST_COLUMNS);
    scoring.staged = true;
    scoring.tiles_in_group = MOST_TILES;
    while (scoring.tiles_in_group > 1 && (scoring.group_examples() / 2 >= scoring.examples ||
                                          scoring.shared_bytes() + DRIVER_SHARED_BYTES > device.most_shared_bytes / 2))
        scoring.tiles_in_group /= 2;
    scoring.staged = scoring.shared_bytes() <= device.most_shared_bytes;

    const auto kernel = score_kernel(scoring.model);
    const auto shared_bytes = static_cast<uint32_t>(scoring.shared_bytes());
    const uint32_t resident = device.resident_blocks(reinterpret_cast<const void *>(kernel), THREADS, shared_bytes);
    const uint32_t uncut = scoring.tile_groups() * scoring.column_groups() * scoring.spans;
    const uint32_t fewest_clauses = scoring.staged ? 4 * WARPS : WARPS; /* enough to repay the staging */
    scoring.shares_in_span = std::min(divide_up(TASKS_PER_BLOCK * resident, uncut),
                                      divide_up(scoring.clauses / scoring.spans, fewest_clauses));
    const uint32_t blocks = std::min(uncut * scoring.shares_in_span, memory.most_warps / WARPS);
    device.launch(Kernel::score, kernel, {blocks, THREADS, shared_bytes}, scoring);
}

uint64_t bytes_per_tile(const Device &device, const Model &model, const Run &run)
{
    return scoring_bytes_per_tile(model.rule, scores_tiles(device, model), !run.inputs.data);
}

/* Takes the run a part at a time: score_part(scoring, the examples before it, the rest of the scratch room). */
template <class ScorePart>
void each_part(Device &device, const MachineMemory &memory, const Run &run, uint64_t most_tiles, ScorePart score_part)
{
    const tm_rule &rule = memory.model.rule;
    const auto most = static_cast<uint32_t>(std::min<uint64_t>(most_tiles * TILE_EXAMPLES, run.count));
    for (uint32_t done = 0, count = 0; done < run.count && device.ok(); done += count) {
        count = std::min(most, run.count - done);
        Arena arena(memory.scratch.base);
        Scoring scoring = {memory.model, {}, nullptr, count};
        if (run.inputs.data) {
            scoring.inputs = {run.inputs.data + uint64_t{run.first + done} * run.inputs.pitch, count, run.inputs.pitch};
        } else {
            scoring.inputs = lay_out_inputs(arena, rule, count);
            upload_run(device, rule, run.examples, run.first + done, scoring.inputs);
        }
        if (scores_tiles(device, memory.model)) {
            uint4 *tiles = arena.take<uint4>(uint64_t{divide_up(count, TILE_EXAMPLES)} * rule.shape.input_bits);
            tile_examples(device, rule, scoring.inputs, tiles);
            scoring.tiles = tiles;
        }
        score_part(scoring, uint64_t{done}, arena);
    }
    device.finish();
}

/* How many clauses have room in half of the scratch, at `bytes` for each. */
uint32_t clauses_that_fit(const MachineMemory &memory, uint64_t bytes)
{
    return std::min<uint64_t>(memory.scratch.bytes / 2 / bytes, memory.model.rule.shape.all_clauses);
}

} // namespace

void score_votes(Device &device, const MachineMemory &memory, const Run &run, const int32_t *table, int32_t *votes)
{
    const Model &model = memory.model;
    const uint32_t outputs = model.rule.machine.outputs, all_clauses = model.rule.shape.all_clauses;
    const uint64_t row_bytes = sizeof(int32_t) * outputs;
    const uint32_t most_clauses = table ? clauses_that_fit(memory, row_bytes) : all_clauses;
    const uint64_t most_tiles = memory.scratch.bytes / (table ? 2 : 1) / bytes_per_tile(device, model, run);

    each_part(device, memory, run, most_tiles, [&](Scoring scoring, uint64_t done, Arena &arena) {
        scoring.votes = arena.take<int32_t>(uint64_t{scoring.examples} * outputs);
        int32_t *rows = arena.take<int32_t>(0);
        device.clear(scoring.votes, scoring.examples * row_bytes);
        for (uint32_t first = 0; first < all_clauses; first += most_clauses) {
            scoring.first_clause = first;
            scoring.clauses = std::min(most_clauses, all_clauses - first);
            scoring.weights = {table ? rows : model.weights.data, scoring.clauses,
                               table ? outputs : model.weights.pitch};
            scoring.spans = table ? 1 : model.rule.shape.banks;
            if (table)
                device.copy(rows, table + uint64_t{first} * outputs, scoring.clauses * row_bytes);
            launch_scoring(device, memory, scoring);
        }
        device.copy(votes + done * outputs, scoring.votes, scoring.examples * row_bytes);
    });
}

void score_clauses(Device &device, const MachineMemory &memory, const Run &run, void *outputs, uint32_t size)
{
    const Model &model = memory.model;
    const uint32_t all_clauses = model.rule.shape.all_clauses;
    const uint32_t most_clauses = clauses_that_fit(memory, TILE_EXAMPLES * size);
    const uint64_t tile_bytes =
        std::max(bytes_per_tile(device, model, run), uint64_t{TILE_EXAMPLES} * most_clauses * size);

    each_part(device, memory, run, memory.scratch.bytes / 2 / tile_bytes,
              [&](Scoring scoring, uint64_t done, Arena &arena) {
                  scoring.outputs = arena.take<uint8_t>(0);
                  scoring.output_size = size;
                  scoring.spans = 1;
                  for (uint32_t first = 0; first < all_clauses; first += most_clauses) {
                      scoring.first_clause = first;
                      scoring.clauses = std::min(most_clauses, all_clauses - first);
                      scoring.weights = {model.weights.data, scoring.clauses};
                      device.clear(scoring.outputs,
                                   uint64_t{scoring.examples} * scoring.clauses * size); /* not all are stored */
                      launch_scoring(device, memory, scoring);
                      device.copy_rows(static_cast<char *>(outputs) + (done * all_clauses + first) * size,
                                       all_clauses * size, scoring.outputs, scoring.clauses * size, scoring.examples);
                  }
              });
}

} // namespace gpu
