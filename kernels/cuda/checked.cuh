/*
 * Bounds checks, and the beacon through which kernels speak to the host while they run.
 *
 * An index that depends on data goes through in_bounds, directly or by way of Checked. The first bad one is recorded
 * and none is followed; the kernel runs on to its end, and the host then fails the engine, so nothing that was
 * computed after it is ever read.
 */
#pragma once

#include "kernels/cuda/warp.cuh"

namespace gpu
{

enum class Kernel : uint32_t { none, reset, load, save, count_lessons, place_banks, deal_lessons, tile, train, score };
enum class Array : uint32_t { examples, classes, clauses, patches, literals, lessons, batches };

/* Lives in mapped host memory, which the host can still read once an error has poisoned the context. */
struct Beacon {
    uint64_t heartbeat;
    Kernel kernel; /* the last to start: CUDA reports an error at some later call, and this names the culprit */
    uint32_t step;

    uint32_t tripped;
    Kernel tripped_kernel;
    Array array;
    uint64_t index, bound;
};

/* Each kernel's first argument. */
struct Launch {
    Beacon *beacon;
    Kernel kernel;
    uint32_t serial;
};

/* Kept in shared memory so that a check costs its callers no register. */
static __shared__ Launch this_launch;

DEVICE bool is_first_thread()
{
    return (threadIdx.x | blockIdx.x | blockIdx.y) == 0;
}

/* `progress` must rise within a launch. */
DEVICE void beat(uint32_t progress)
{
    if (is_first_thread())
        static_cast<volatile Beacon *>(this_launch.beacon)->heartbeat = uint64_t{this_launch.serial} << 32 | progress;
}

/* Every kernel starts with this. */
DEVICE void enter(const Launch &launch)
{
    if (threadIdx.x == 0)
        this_launch = launch;
    if (is_first_thread())
        static_cast<volatile Beacon *>(launch.beacon)->kernel = launch.kernel;
    beat(0);
    __syncthreads();
}

template <class Index>
DEVICE bool in_bounds(Array array, Index index, Index bound)
{
    static_assert(Index(-1) > 0, "an unsigned index has one bound, and a stray -1 is far past it");
#ifndef TM_MEASURE_WITHOUT_BOUNDS_CHECKS
    if (__builtin_expect(index >= bound, false)) {
        Beacon *beacon = this_launch.beacon;
        if (atomicExch(&beacon->tripped, 1) == 0) {
            beacon->tripped_kernel = this_launch.kernel;
            beacon->array = array;
            beacon->index = index;
            beacon->bound = bound;
        }
        return false;
    }
#endif
    return true;
}

/* The index, or 0 in place of a bad one. No array is empty. */
DEVICE uint32_t checked(Array array, uint32_t index, uint32_t bound)
{
    return in_bounds(array, index, bound) ? index : 0;
}

/* A device array of `rows` rows, each `pitch` elements long. Offsets are 64-bit. */
template <class T, Array NAME>
struct Checked {
    T *data;
    uint32_t rows;
    uint32_t pitch = 1;

    DEVICE T *row(uint32_t index) const
    {
        return data + uint64_t{checked(NAME, index, rows)} * pitch;
    }

    DEVICE T &operator[](uint32_t index) const
    {
        return *row(index);
    }
};

} // namespace gpu
