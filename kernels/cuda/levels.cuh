/*
 * The channels of an image are often the levels of a thermometer: where one is set, so is the one before. A crisp
 * clause learns both, but a vote need read only the stricter, which leaves a third of the literals or fewer. Whether
 * channels are so is found from the examples themselves, so no outcome can change.
 */
#pragma once

#include <vector>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/memory.cuh"

namespace gpu
{

class Levels
{
public:
    /* Leaves in the model's `implied` only what holds for these examples too. */
    void admit(Device &device, MachineMemory &memory, const tm_examples &examples);

private:
    std::vector<bool> nested; /* [channels]: the next channel is set only where this one is */
};

} // namespace gpu
