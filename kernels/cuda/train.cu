#include "kernels/cuda/train.cuh"

#include "kernels/cuda/train_kernel.cuh"

namespace gpu
{
namespace
{

TrainingRoom lay_out_room(const Model &model, uint64_t staged_elements)
{
    const uint32_t lessons = tiles_in_batch(model.rule) * TILE_EXAMPLES;
    Arena arena;
    const auto offset_of = [&](uint64_t bytes) {
        return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(arena.take<char>(bytes)));
    };
    offset_of(sizeof(uint4) * staged_elements);
    return {static_cast<uint32_t>(staged_elements),
            offset_of(sizeof(Odds) * lessons),
            offset_of(sizeof(Subject) * lessons),
            offset_of(sizeof(int32_t) * lessons),
            offset_of(sizeof(uint32_t) * lessons),
            offset_of(model.lists ? 0 : sizeof(uint32_t) * WARPS * model.list_words),
            static_cast<uint32_t>(arena.used)};
}

/* A batch's tiles are staged in shared memory where they fit, and read through the caches where they do not. */
TrainingRoom plan_room(const Device &device, const Model &model)
{
    const uint64_t elements = uint64_t{tiles_in_batch(model.rule)} * model.rule.shape.input_bits;
    const TrainingRoom bare = lay_out_room(model, 0);
    const bool fits = bare.bytes + sizeof(uint4) * elements + Arena::ALIGNMENT <= device.most_shared_bytes;
    return fits ? lay_out_room(model, elements) : bare;
}

/*
 * The team size that finishes soonest. Large teams leave fewer of them, each taking several banks in turn, and a step
 * costs a warp its share of the clauses plus about one more for the team's meeting.
 */
uint32_t best_team_size(uint32_t banks, uint32_t clauses, uint32_t blocks)
{
    uint32_t best = 1;
    uint64_t least = UINT64_MAX;
    for (uint32_t size = 1; size <= std::min(blocks, divide_up(clauses, WARPS)); size++) {
        const uint64_t cost = uint64_t{divide_up(banks, blocks / size)} * (divide_up(clauses, size) + WARPS);
        if (cost < least)
            best = size, least = cost;
    }
    return best;
}

/* A window ends early once half of its banks have finished, so that their blocks go to the others. */
Window window_from(uint32_t first, uint32_t end, const std::vector<uint32_t> &bank_steps, const WindowMemory &memory)
{
    const auto banks = static_cast<uint32_t>(
        std::count_if(bank_steps.begin(), bank_steps.end(), [&](uint32_t steps) { return steps > first; }));
    const uint32_t steps = std::min(end, bank_steps[banks / 2]) - first;
    const uint32_t windows = divide_up(steps, memory.tiles.rows / banks);
    return {first, divide_up(steps, windows), banks, memory};
}

} // namespace

void train_steps(Device &device, const MachineMemory &memory, const Epoch &epoch,
                 const std::vector<uint32_t> &bank_steps, uint32_t first, uint32_t end, tm_fault fault)
{
    const Model &model = memory.model;
    const tm_rule &rule = model.rule;
    const TrainKernel kernel = model.convolutional() ? convolutional_train_kernel(rule) : flat_train_kernel(rule);
    const TrainingRoom room = plan_room(device, model);
    const WindowMemory window_memory = lay_out_window(memory.scratch, rule);
    const uint32_t blocks = std::min(
        memory.most_blocks, device.resident_blocks(reinterpret_cast<const void *>(kernel), THREADS, room.bytes));

    while (first < end && device.ok()) {
        const Window window = window_from(first, end, bank_steps, window_memory);
        const uint32_t team_size = best_team_size(window.banks, rule.machine.clauses, blocks);
        const uint32_t teams = std::min(window.banks, blocks / team_size);
        tile_window(device, rule, epoch, window, fault == TM_FAULT_BAD_INDEX);
        device.launch(Kernel::train, kernel, {teams * team_size, THREADS, room.bytes, true},
                      Training{model, memory.fired, epoch, window, room, teams, team_size, fault});
        first += window.steps;
        fault = TM_FAULT_NONE;
    }
    device.finish();
}

} // namespace gpu
