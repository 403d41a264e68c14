/* Runs on the host alone. */
#include "kernels/cuda/levels.cuh"

namespace gpu
{
namespace
{

/* The input bits that are clear in some example whose bit `distance` further on is set. */
std::vector<uint32_t> find_exceptions(const tm_examples &examples, uint32_t words, uint32_t distance)
{
    const uint32_t skipped = distance / 32, shift = distance % 32, last = words - skipped - 1;
    std::vector<uint32_t> exceptions(words);
    uint32_t *__restrict found = exceptions.data();
    for (uint64_t example = 0; example < examples.count; example++) {
        const uint32_t *bits = examples.inputs + example * words, *further = bits + skipped;
        for (size_t word = 0; word < last; word++)
            found[word] |= (further[word] >> shift | further[word + 1] << 1 << (31 - shift)) & ~bits[word];
        found[last] |= further[last] >> shift & ~bits[last];
    }
    return exceptions;
}

void rule_out(std::vector<bool> &nested, const tm_rule &rule, const tm_examples &examples)
{
    const uint32_t area = rule.machine.height * rule.machine.width;
    if (examples.pixels) {
        const tm_filter &filter = *examples.filter;
        for (uint32_t next = 1; next < nested.size(); next++)
            if (next % filter.levels == 0 || filter.cuts[next] < filter.cuts[next - 1])
                nested[next - 1] = false;
    } else if (examples.inputs) {
        const std::vector<uint32_t> exceptions = find_exceptions(examples, rule.shape.input_words, area);
        for (uint32_t bit = 0; bit < rule.shape.input_bits; bit++)
            if (exceptions[bit / 32] >> bit % 32 & 1)
                nested[bit / area] = false;
    } else {
        nested.assign(nested.size(), false);
    }
}

} // namespace

void Levels::admit(Device &device, MachineMemory &memory, const tm_examples &examples)
{
    const tm_rule &rule = memory.model.rule;
    if (!memory.implied)
        return;
    nested.resize(rule.machine.channels, true);
    nested.back() = false;
    rule_out(nested, rule, examples);

    /* A set pixel implies that of the channel before, and a clear one that of the channel after. */
    const uint32_t area = rule.machine.patch_height * rule.machine.patch_width, negated = rule.machine.negated;
    uint32_t implied[LANES] = {};
    memory.model.implied = nullptr;
    for (uint32_t feature = 0; feature < rule.shape.pixel_features; feature++) {
        if (!nested[feature / area])
            continue;
        implied[feature / 32 << negated] |= 1u << feature % 32;
        if (negated)
            implied[(feature + area) / 32 * 2 + 1] |= 1u << (feature + area) % 32;
        memory.model.implied = memory.implied;
    }
    device.copy(memory.implied, implied, sizeof implied);
    device.finish();
}

} // namespace gpu
