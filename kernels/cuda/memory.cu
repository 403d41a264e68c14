/* The layouts of memory.cuh, and the estimate that is made from them. */
#include "kernels/cuda/memory.cuh"

namespace gpu
{
namespace
{

constexpr uint64_t MIB = 1 << 20;
constexpr uint64_t CUDA_PAGE = 2 * MIB;
constexpr uint64_t PADDING =
    6 * Arena::ALIGNMENT + sizeof(uint32_t) * SLACK_WORDS; /* between the parts of the scratch room */

/* Longer lists would not leave a block of the smallest card room for anything else, and go to device memory. */
constexpr uint32_t MOST_SHARED_LIST_WORDS = 512;
constexpr uint32_t MOST_WARPS_WITH_LISTS = 4096;

uint32_t sums_in_batch(const tm_rule &rule)
{
    const uint32_t outputs = rule.machine.focused_negatives ? rule.machine.outputs : 1;
    return divide_up(outputs * rule.machine.batch, 16) * 16;
}

WindowForm form_of_window(const tm_rule &rule)
{
    const tm_machine &machine = rule.machine;
    const bool images = machine.patch_height, fuzzy = machine.kind == TM_FUZZY, foldable = images && !fuzzy;
    const bool all_taken = rule.negatives_up_to == UINT32_MAX;
    const bool paired =
        foldable && all_taken && rule.shape.banks == 1 && rule.shape.lessons_per_example == 2 && machine.batch % 2 == 0;
    return {images || !fuzzy, all_taken && rule.shape.lessons_per_example == rule.shape.banks, paired,
            paired || (foldable && machine.batch <= TILE_EXAMPLES / 2)};
}

uint64_t bytes_per_step(const tm_rule &rule, bool streamed)
{
    const WindowForm form = form_of_window(rule);
    const uint64_t batch = rule.machine.batch, banks = rule.shape.banks;
    const uint64_t tiles = form.tiled ? sizeof(uint4) * tiles_in_batch(rule) * rule.shape.input_bits : 0;
    const uint64_t rows = streamed ? sizeof(uint32_t) * batch * input_pitch(rule) : 0;
    return (form.common ? 1 : banks) * (tiles + rows) +
           banks * (sizeof(Lesson) * batch + sizeof(uint64_t) * sums_in_batch(rule));
}

/*
 * A share of the automata's size, which keeps the whole within half again of it, or the least that each user needs.
 * Large images get a few tiles, since a launch on fewer leaves most of the device idle.
 */
uint64_t scratch_bytes(const tm_rule &rule)
{
    const uint64_t tile = scoring_bytes_per_tile(rule, true, true), few_tiles = std::min(4 * tile, 16 * MIB);
    return PADDING + std::max({std::clamp(rule.shape.automata / 4, 4 * MIB, 256 * MIB), few_tiles, 2 * tile + PADDING,
                               bytes_per_step(rule, true), uint64_t{rule.shape.literals}});
}

/* Enough for a warp on each clause, and for more where that costs little: scoring can use them. */
void lay_out_lists(Arena &arena, MachineMemory &memory)
{
    Model &model = memory.model;
    const auto cheap = static_cast<uint32_t>(MIB / sizeof(uint32_t) / model.list_words);
    memory.most_warps =
        std::min(MOST_WARPS_WITH_LISTS, divide_up(std::max(model.rule.shape.all_clauses, cheap), LANES) * LANES);
    model.lists = arena.take<uint32_t>(uint64_t{memory.most_warps} * model.list_words);
}

void lay_out_crisp_patches(Arena &arena, MachineMemory &memory)
{
    Model &model = memory.model;
    for (uint32_t bit = 0; bit < 32; bit += model.rule.machine.stride, model.strip_length++)
        model.strip_corners |= 1u << bit;

    /* A clause that lists a pixel twice can never fire, and is not listed. Its two lists are each aligned. */
    model.list_words = divide_up(model.rule.shape.pixel_features + 3, 4) * 4;
    if (model.list_words > MOST_SHARED_LIST_WORDS || model.rule.clause_words > LANES)
        lay_out_lists(arena, memory);
    else if (model.rule.machine.channels > 1)
        memory.implied = arena.take<uint32_t>(LANES);
}

/* A warp's scratch has a mark for each literal; for images, a short list before those and a patch after. */
void lay_out_fuzzy(Arena &arena, MachineMemory &memory)
{
    Model &model = memory.model;
    const tm_shape &shape = model.rule.shape;
    const bool images = model.convolutional();
    const uint32_t for_images = SHORT_LIST_WORDS + divide_up(shape.features, 32);
    model.scratch_words = divide_up(model.rule.clause_words + (images ? for_images : 0), 4) * 4;
    model.list_words = (images ? divide_up(shape.literals, 4) * 4 : 0) + model.scratch_words;
    lay_out_lists(arena, memory);
    if (images)
        model.places = arena.take<PatchPlace>(divide_up(model.corners, CORNERS_AT_ONCE) * CORNERS_AT_ONCE);
}

/* The driver gives an allocation whole pages, except that those of half a page or less share one. */
class PageCount
{
public:
    void add(uint64_t bytes)
    {
        if (bytes > CUDA_PAGE / 2)
            whole += divide_up(bytes, CUDA_PAGE);
        else
            shared_bytes += bytes;
    }

    template <class Layout>
    void add_layout(Layout lay_out)
    {
        Arena arena;
        lay_out(arena);
        add(arena.used);
    }

    uint64_t bytes() const
    {
        return (whole + divide_up(shared_bytes, CUDA_PAGE)) * CUDA_PAGE;
    }

private:
    uint64_t whole = 0, shared_bytes = 0;
};

} // namespace

MachineMemory lay_out_machine(Arena &arena, const tm_rule &rule)
{
    const uint32_t clauses = rule.shape.all_clauses, cells = 2 * rule.clause_words, tiles = tiles_in_batch(rule);
    MachineMemory memory = {};
    Model &model = memory.model;

    model.rule = rule;
    model.cells = {arena.take<uint4>(uint64_t{clauses} * cells), clauses, cells};
    model.weights = {arena.take<int32_t>(rule.shape.weights), clauses, rule.shape.weights_per_clause};
    model.pool = arena.take<uint32_t>(rule.pool_words + rule.clause_words + SLACK_WORDS);
    memory.most_warps = UINT32_MAX;
    if (model.convolutional()) {
        model.pixel_offsets = arena.take<uint32_t>(rule.shape.pixel_features);
        model.corners =
            ((rule.shape.patch_rows - 1) * rule.machine.width + rule.shape.patch_columns - 1) * rule.machine.stride + 1;
    }
    if (model.fuzzy() || !model.convolutional()) {
        const uint32_t pitch = divide_up(rule.shape.features, 32 * STRETCH_WORDS) * STRETCH_WORDS
                               << rule.machine.negated;
        model.includes = {arena.take<uint32_t>(uint64_t{clauses} * pitch), clauses, pitch};
        model.sizes = {arena.take<uint32_t>(clauses), clauses};
    }
    if (model.fuzzy())
        lay_out_fuzzy(arena, memory);
    else
        memory.fired = {arena.take<uint4>(uint64_t{clauses} * tiles), clauses, tiles};
    if (model.convolutional() && !model.fuzzy())
        lay_out_crisp_patches(arena, memory);
    memory.scratch = {arena.take<char>(scratch_bytes(rule)), scratch_bytes(rule) - PADDING};
    return memory;
}

uint32_t input_pitch(const tm_rule &rule)
{
    return rule.machine.patch_height ? rule.shape.input_words : divide_up(rule.shape.input_words, 4) * 4;
}

Inputs lay_out_inputs(Arena &arena, const tm_rule &rule, uint32_t count)
{
    return {arena.take<uint32_t>(uint64_t{count} * input_pitch(rule) + SLACK_WORDS), count, input_pitch(rule)};
}

SetMemory lay_out_set(Arena &arena, const tm_rule &rule, uint32_t count, bool with_targets, bool streamed)
{
    SetMemory memory = {{nullptr, count, input_pitch(rule)}, {count}};
    if (!streamed)
        memory.inputs = lay_out_inputs(arena, rule, count);
    if (with_targets)
        memory.source.targets = arena.take<uint32_t>(uint64_t{count} * rule.shape.target_words);
    if (with_targets && rule.machine.balance) {
        memory.source.group_starts = arena.take<uint32_t>(rule.machine.outputs + 1);
        memory.source.by_class = arena.take<uint32_t>(count);
    }
    return memory;
}

SortMemory lay_out_sort(Arena &arena, const tm_rule &rule, uint32_t count)
{
    constexpr uint32_t MOST_CURSORS = 1 << 16, SHORTEST_CHUNK = 128;
    const uint32_t banks = rule.shape.banks, lessons = count * rule.shape.lessons_per_example;
    const uint32_t chunks = std::clamp(divide_up(lessons, SHORTEST_CHUNK), 1u, MOST_CURSORS / banks);
    return {chunks,
            {arena.take<uint32_t>(banks * chunks), banks, chunks},
            {arena.take<BankRecord>(banks + 1), banks + 1},
            {arena.take<uint32_t>(banks), banks},
            {tm_needs_sorting(&rule) ? arena.take<uint32_t>(lessons) : nullptr, lessons}};
}

WindowMemory lay_out_window(const Scratch &scratch, const tm_rule &rule, const Inputs &set)
{
    const WindowForm form = form_of_window(rule);
    const auto steps = static_cast<uint32_t>(scratch.bytes / bytes_per_step(rule, !set.data));
    const uint32_t batches = steps * rule.shape.banks, held = form.common ? steps : batches;
    const uint32_t tile_pitch = form.tiled ? tiles_in_batch(rule) * rule.shape.input_bits : 0;
    Arena arena(scratch.base);
    WindowMemory memory = {
        form,
        {arena.take<Lesson>(uint64_t{batches} * rule.machine.batch), batches, rule.machine.batch},
        {arena.take<unsigned long long>(uint64_t{batches} * sums_in_batch(rule)), batches, sums_in_batch(rule)},
        {arena.take<uint4>(uint64_t{held} * tile_pitch), held, tile_pitch},
        set};
    if (!set.data)
        memory.inputs = lay_out_inputs(arena, rule, held * rule.machine.batch);
    assert(steps > 0 && arena.used <= scratch.bytes + PADDING);
    return memory;
}

uint64_t scoring_bytes_per_tile(const tm_rule &rule, bool tiled, bool streamed)
{
    return (tiled ? sizeof(uint4) * rule.shape.input_bits : 0) +
           sizeof(uint32_t) * TILE_EXAMPLES * (rule.machine.outputs + (streamed ? input_pitch(rule) : 0));
}

uint64_t device_bytes(const tm_rule *rule, uint32_t trained, uint64_t scored, bool streams)
{
    PageCount pages;
    pages.add_layout([&](Arena &arena) { lay_out_machine(arena, *rule); });
    if (trained) {
        pages.add_layout([&](Arena &arena) { lay_out_set(arena, *rule, trained, true, streams); });
        pages.add_layout([&](Arena &arena) { lay_out_sort(arena, *rule, trained); });
    }
    /* How the scored examples are split into sets is not known here. Up to three sets each round up at most once. */
    const uint64_t scored_bytes = sizeof(uint32_t) * (scored * input_pitch(*rule) + 3 * SLACK_WORDS) + PADDING;
    if (scored)
        pages.add(scored_bytes + std::min<uint64_t>(scored_bytes / CUDA_PAGE, 2) * CUDA_PAGE);
    return pages.bytes();
}

} // namespace gpu
