#include "kernels/cuda/state.cuh"

#include "kernels/cuda/clause.cuh"

namespace gpu
{
namespace
{

constexpr uint32_t BLOCK = 256, BLOCKS_PER_PROCESSOR = 8;

/* A run of clauses, and their automata as bytes. */
struct Part {
    Model model;
    uint32_t first, count;
    uint8_t *automata; /* [count][literals] */
};

/* Gives each clause word to a warp, a lane to a literal: visit(cells, word, the lane's byte or null). */
template <class Visit>
DEVICE void each_word_of(const Part &part, Visit visit)
{
    const tm_rule &rule = part.model.rule;
    const uint32_t words = part.count * rule.clause_words, warps = gridDim.x * BLOCK / LANES;
    for (uint32_t at = (blockIdx.x * BLOCK + threadIdx.x) / LANES; at < words; at += warps) {
        const uint32_t clause = at / rule.clause_words, word = at % rule.clause_words;
        const uint32_t feature = part.model.first_feature(word) + lane();
        const uint32_t literal = feature + (word & rule.machine.negated) * rule.shape.features;
        uint8_t *byte = part.automata + uint64_t{clause} * rule.shape.literals + literal;
        visit(part.model.cells.row(part.first + clause), word, feature < rule.shape.features ? byte : nullptr);
    }
}

__global__ void reset(Launch launch, const __grid_constant__ Model model)
{
    enter(launch);
    const tm_rule &rule = model.rule;
    const uint32_t warps = gridDim.x * BLOCK / LANES;
    for (uint32_t clause = (blockIdx.x * BLOCK + threadIdx.x) / LANES; clause < rule.shape.all_clauses;
         clause += warps) {
        for (uint32_t word = lane(); word < rule.clause_words; word += LANES) {
            uint32_t plane[TM_PLANES];
            for (int b = 0; b < TM_PLANES; b++)
                plane[b] = TM_FIRST_STATE >> b & 1 ? tm_real_literals(&rule, word) : 0;
            store_planes(plane, model.cells.row(clause), word, rule.clause_words);
        }
        for (uint32_t output = lane(); output < rule.shape.weights_per_clause; output += LANES)
            model.weights.row(clause)[output] = tm_first_weight(&rule, clause, output);
    }
}

__global__ void load(Launch launch, const __grid_constant__ Part part)
{
    enter(launch);
    each_word_of(part, [&](uint4 *cells, uint32_t word, const uint8_t *byte) {
        const uint32_t state = byte ? *byte : 0;
        uint32_t plane[TM_PLANES];
        for (int b = 0; b < TM_PLANES; b++)
            plane[b] = warp::ballot(state >> b & 1);
        if (lane() == 0)
            store_planes(plane, cells, word, part.model.rule.clause_words);
    });
}

__global__ void save(Launch launch, const __grid_constant__ Part part)
{
    enter(launch);
    each_word_of(part, [&](const uint4 *cells, uint32_t word, uint8_t *byte) {
        uint32_t plane[TM_PLANES], state = 0;
        load_planes(plane, cells, word, part.model.rule.clause_words);
        for (int b = 0; b < TM_PLANES; b++)
            state |= (plane[b] >> lane() & 1) << b;
        if (byte)
            *byte = state;
    });
}

Grid whole_device(const Device &device)
{
    return {device.processors * BLOCKS_PER_PROCESSOR, BLOCK};
}

/* Cuts the clauses into parts that fit the scratch room: move(part, its automata on the host, their size). */
template <class Move>
void each_part(const MachineMemory &memory, const tm_state &state, Move move)
{
    const tm_shape &shape = memory.model.rule.shape;
    const auto most =
        static_cast<uint32_t>(std::min<uint64_t>(memory.scratch.bytes / shape.literals, shape.all_clauses));
    for (uint32_t first = 0; first < shape.all_clauses; first += most) {
        const Part part = {memory.model, first, std::min(most, shape.all_clauses - first),
                           static_cast<uint8_t *>(memory.scratch.base)};
        move(part, state.automata + uint64_t{first} * shape.literals, uint64_t{part.count} * shape.literals);
    }
}

} // namespace

void reset_state(Device &device, const MachineMemory &memory)
{
    device.launch(Kernel::reset, reset, whole_device(device), memory.model);
}

void load_state(Device &device, const MachineMemory &memory, const tm_state &state)
{
    each_part(memory, state, [&](const Part &part, const uint8_t *automata, uint64_t bytes) {
        device.copy(part.automata, automata, bytes);
        device.launch(Kernel::load, load, whole_device(device), part);
    });
    device.copy(memory.model.weights.data, state.weights, memory.model.rule.shape.weights * sizeof(int32_t));
    device.finish();
}

void save_state(Device &device, const MachineMemory &memory, const tm_state &state)
{
    each_part(memory, state, [&](const Part &part, uint8_t *automata, uint64_t bytes) {
        device.launch(Kernel::save, save, whole_device(device), part);
        device.copy(automata, part.automata, bytes);
    });
    device.copy(state.weights, memory.model.weights.data, memory.model.rule.shape.weights * sizeof(int32_t));
    device.finish();
}

} // namespace gpu
