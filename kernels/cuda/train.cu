/*
 * The host's side of training: the shape of a block, the cut into windows, and how a launch's blocks are shared out
 * among the banks. Nothing here changes what is learned, only how soon.
 */
#include "kernels/cuda/train.cuh"

#include "kernels/cuda/train_kernel.cuh"

namespace gpu
{
namespace
{

struct BlockShape {
    uint32_t warps;
    TrainingRoom room;
    uint32_t blocks; /* how many such blocks this engine may have on the device */
};

/* Fills in the offsets, from what the room is to hold. */
TrainingRoom lay_out_room(const Model &model, uint32_t warps, TrainingRoom room = {})
{
    const uint32_t lessons = tiles_in_batch(model.rule) * TILE_EXAMPLES;
    const uint32_t list_words = room.scratch_in_block ? model.scratch_words : model.lists ? 0 : model.list_words;
    Arena arena;
    const auto offset_of = [&](uint64_t bytes) {
        return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(arena.take<char>(bytes)));
    };
    offset_of(sizeof(uint4) * room.staged_elements);
    room.chances = offset_of(sizeof(Chance) * lessons);
    room.subjects = offset_of(sizeof(Subject) * lessons);
    room.tally = offset_of(sizeof(int32_t) * lessons);
    room.of_lessons = offset_of((model.fuzzy() ? sizeof(void *) : sizeof(uint32_t)) * lessons);
    room.lists = offset_of(sizeof(uint32_t) * warps * list_words);
    room.bytes = std::min<uint64_t>(arena.used, UINT32_MAX);
    return room;
}

class BlockShaper
{
public:
    BlockShaper(Device &device, const MachineMemory &memory, const TrainKernel &kernel, uint32_t processors)
        : device(device), memory(memory), model(memory.model), kernel(kernel), processors(processors),
          most_warps(std::min(kernel.most_threads / LANES, memory.most_warps))
    {
    }

    /*
     * With clauses to spare, the largest block does best: its warps even out each other's work, and it stages a batch
     * once. With few, smaller blocks spread them over more processors.
     */
    BlockShape for_crisp() const
    {
        constexpr uint32_t FEWEST_WARPS = 4;
        const uint32_t clauses_per_processor = divide_up(model.rule.shape.all_clauses, processors);
        uint32_t warps = most_warps;
        while (warps >= 2 * FEWEST_WARPS && (clauses_per_processor < 2 * warps || !fits(warps, {})))
            warps /= 2;

        /* A batch too large to stage twice leaves one block to a processor, which then has to hold all its warps. */
        const BlockShape shape = shape_with(warps, {});
        if (shape.blocks > processors || 2 * warps > most_warps || !fits(2 * warps, shape.room))
            return shape;
        return shape_with(2 * warps, {});
    }

    /* A warp for each clause if that can be had, but enough of them to share out a batch's vote. */
    BlockShape for_fuzzy() const
    {
        constexpr uint32_t FEWEST_WARPS = 8;
        const uint32_t share = divide_up(model.rule.machine.clauses, std::max(processors / model.rule.shape.banks, 1u));
        const uint32_t warps = std::clamp(share, FEWEST_WARPS, most_warps);
        return shape_with(warps, {0, fits(warps, {0, true})});
    }

private:
    bool fits(uint32_t warps, const TrainingRoom &room) const
    {
        return lay_out_room(model, warps, room).bytes <= device.most_shared_bytes;
    }

    /* A batch's tiles are staged in shared memory where they fit, and read through the caches where they do not. */
    BlockShape shape_with(uint32_t warps, TrainingRoom room) const
    {
        TrainingRoom staged = room;
        staged.staged_elements = tiles_in_batch(model.rule) * model.rule.shape.input_bits;
        const bool has_tiles = model.convolutional() || !model.fuzzy();
        room = lay_out_room(model, warps, has_tiles && fits(warps, staged) ? staged : room);
        const uint32_t resident =
            device.resident_blocks(reinterpret_cast<const void *>(kernel.entry), warps * LANES, room.bytes);
        return {warps, room,
                std::clamp(resident / std::max(device.processors, 1u) * processors, 1u, memory.most_warps / warps)};
    }

    Device &device;
    const MachineMemory &memory;
    const Model &model;
    const TrainKernel &kernel;
    const uint32_t processors, most_warps;
};

/*
 * How many groups finish soonest. Fewer are larger, but each takes more banks in turn, and a step costs a warp its
 * share of the clauses plus about one more for the group's meeting.
 */
uint32_t best_group_count(uint32_t banks, uint32_t clauses, uint32_t blocks, uint32_t warps)
{
    uint32_t best = 1;
    uint64_t least = UINT64_MAX;
    for (uint32_t count = 1; count <= std::min({banks, blocks, BlockGroups::MOST}); count++) {
        const uint32_t share = std::max(divide_up(clauses, blocks / count), warps);
        const uint64_t cost = uint64_t{divide_up(banks, count)} * (share + warps);
        if (cost < least)
            best = count, least = cost;
    }
    return best;
}

/* At most `blocks` blocks, of `warps` warps each. */
BlockGroups form_groups(const std::vector<BankLoad> &loads, const Window &window, uint32_t clauses, uint32_t blocks,
                        uint32_t warps)
{
    BlockGroups groups = {best_group_count(window.banks, clauses, blocks, warps)};
    float work[BlockGroups::MOST] = {};
    for (uint32_t rank = 0; rank < window.banks; rank++)
        work[rank % groups.count] +=
            loads[rank].cost_of_step * std::min(loads[rank].steps - window.first_step, window.steps);

    /* Each spare block goes to the group that would finish last, unless all its warps have but one clause already. */
    const uint32_t largest = divide_up(clauses, warps);
    uint32_t sizes[BlockGroups::MOST];
    std::fill_n(sizes, groups.count, 1);
    const auto need = [&](uint32_t group) { return sizes[group] < largest ? work[group] / sizes[group] : -1; };
    for (uint32_t given = groups.count; given < std::min(blocks, groups.count * largest); given++) {
        uint32_t neediest = 0;
        for (uint32_t group = 1; group < groups.count; group++)
            if (need(group) > need(neediest))
                neediest = group;
        sizes[neediest]++;
    }

    for (uint32_t group = 0; group < groups.count; group++)
        groups.first_block[group + 1] = groups.first_block[group] + sizes[group];
    return groups;
}

/* Where some banks run far longer than most, a window ends with the most, so that their blocks go to the rest. */
Window window_from(uint32_t first, uint32_t end, const std::vector<BankLoad> &loads, const WindowMemory &memory)
{
    const auto banks = static_cast<uint32_t>(
        std::count_if(loads.begin(), loads.end(), [&](const BankLoad &load) { return load.steps > first; }));
    const uint32_t typical = loads[banks / 2].steps;
    const uint32_t steps = (end / 2 > typical ? typical : end) - first;
    const uint32_t windows = divide_up(steps, memory.lessons.rows / banks);
    return {first, divide_up(steps, windows), banks, memory};
}

} // namespace

void train_steps(Device &device, const MachineMemory &memory, const tm_set &set, const Epoch &epoch,
                 SortedEpoch &sorted, uint32_t first, uint32_t end, tm_fault fault)
{
    const Model &model = memory.model;
    const tm_rule &rule = model.rule;
    const TrainKernel kernel = model.fuzzy()           ? fuzzy_train_kernel(model)
                               : model.convolutional() ? convolutional_train_kernel(model)
                                                       : flat_train_kernel(model);
    const DeviceShare share(device);
    const BlockShaper shaper(device, memory, kernel, share.processors);
    const BlockShape block = model.fuzzy() ? shaper.for_fuzzy() : shaper.for_crisp();
    const WindowMemory window_memory = lay_out_window(memory.scratch, rule, epoch.set.inputs);

    while (first < end && device.ok()) {
        const Window window = window_from(first, end, sorted.loads, window_memory);
        if (!epoch.set.inputs.data)
            sorted.sender.send(device, rule, set, epoch.keys, sorted.loads, window);
        tile_window(device, rule, epoch, window, fault == TM_FAULT_BAD_INDEX);
        const BlockGroups groups = form_groups(sorted.loads, window, rule.machine.clauses, block.blocks, block.warps);
        const uint32_t blocks = groups.first_block[groups.count];
        assert(blocks <= block.blocks); /* or some would wait for others that cannot start */
        device.launch(Kernel::train, kernel.entry,
                      {blocks, block.warps * LANES, block.room.bytes, blocks > groups.count},
                      Training{model, memory.fired, epoch, window, block.room, fault, groups});
        first += window.steps;
        fault = TM_FAULT_NONE;
    }
    device.finish();
}

} // namespace gpu
