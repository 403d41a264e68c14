/*
 * Counts the misses of many flat clauses on many examples at once, as a product of two matrices of bits: the examples'
 * false literals, and the literals that the clauses include. Tensor cores do that at 32,768 pairs an instruction.
 *
 * A warp owns a rectangle of 16 x ROWS examples and 8 x COLUMNS clauses. Each quad of four lanes reads two examples of
 * every 16 and one clause of every 8, a lane taking four words of the sixteen in a stretch. The order of the literals
 * does not matter to a count, so both sides are read as they lie. Reading goes on to the end of a whole stretch: the
 * includes there must be 0, and the examples may hold anything.
 */
#pragma once

#include "kernels/cuda/model.cuh"

namespace gpu
{

DEVICE uint32_t quad()
{
    return lane() / 4;
}

DEVICE uint32_t lane_in_quad()
{
    return lane() % 4;
}

DEVICE int32_t sum_in_quad(int32_t mine)
{
    mine += __shfl_xor_sync(ALL, mine, 1);
    return mine + __shfl_xor_sync(ALL, mine, 2);
}

/* Adds the bits that 256 of each of 16 rows and 8 columns have in common. Turing's tensor cores cannot. */
DEVICE void count_common_bits(uint32_t (&counts)[2][2], uint2 upper_row, uint2 lower_row, uint2 column)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+r"(counts[0][0]), "+r"(counts[0][1]), "+r"(counts[1][0]), "+r"(counts[1][1])
        : "r"(upper_row.x), "r"(lower_row.x), "r"(upper_row.y), "r"(lower_row.y), "r"(column.x), "r"(column.y));
#else
    const auto from = [](uint32_t source, uint2 mine) {
        return uint2{warp::from(source, mine.x), warp::from(source, mine.y)};
    };
    const auto common = [](uint2 a, uint2 b) { return __popc(a.x & b.x) + __popc(a.y & b.y); };
#pragma unroll 1
    for (uint32_t part = 0; part < 4; part++) {
        const uint2 upper = from(4 * quad() + part, upper_row), lower = from(4 * quad() + part, lower_row);
        const uint2 left = from(8 * lane_in_quad() + part, column), right = from(8 * lane_in_quad() + 4 + part, column);
        counts[0][0] += common(upper, left), counts[0][1] += common(upper, right);
        counts[1][0] += common(lower, left), counts[1][1] += common(lower, right);
    }
#endif
}

/* How many uint4 a clause has in a stretch. */
template <bool NEGATED>
constexpr uint32_t STRETCH_INCLUDES = STRETCH_WORDS / 4 << NEGATED;

template <bool NEGATED>
DEVICE uint32_t stretches_of(const Model &model)
{
    return model.includes.pitch / (STRETCH_WORDS << NEGATED);
}

template <uint32_t ROWS, uint32_t COLUMNS>
class Misses
{
public:
    static constexpr uint32_t EXAMPLES = 16 * ROWS, CLAUSES = 8 * COLUMNS;

    /* A lane ends up with the counts of MY_EXAMPLES examples and MY_CLAUSES clauses. These name them. */
    static constexpr uint32_t MY_EXAMPLES = 2 * ROWS, MY_CLAUSES = 2 * COLUMNS;

    static DEVICE uint32_t my_example(uint32_t n)
    {
        return 8 * n + quad();
    }

    static DEVICE uint32_t my_clause(uint32_t n)
    {
        return n / 2 * 8 + 2 * lane_in_quad() + n % 2;
    }

    /* A figure of one of my clauses, where lane l has that of clauses l, l + 32, and so on. */
    static constexpr uint32_t ROUNDS = divide_up(CLAUSES, LANES);

    template <class T>
    static DEVICE T of_my_clause(const T (&figures)[ROUNDS], uint32_t n)
    {
        return warp::from(my_clause(n), figures[n / 8]);
    }

    /* A lane's part of one stretch of its examples, which in my_example(n) starts at start_of(n). */
    struct Features {
        uint4 of[MY_EXAMPLES];

        template <class StartOf>
        DEVICE explicit Features(StartOf start_of)
        {
#pragma unroll
            for (uint32_t n = 0; n < MY_EXAMPLES; n++)
                of[n] = reinterpret_cast<const uint4 *>(kept(start_of(n)))[lane_in_quad()];
        }
    };

    /* The stretch starts at includes_of(n) in the includes of clause 8 * n + quad(). */
    template <bool NEGATED, class IncludesOf>
    DEVICE void add_stretch(const Features &features, IncludesOf includes_of)
    {
#pragma unroll
        for (uint32_t half = 0; half <= NEGATED; half++) {
#pragma unroll
            for (uint32_t column = 0; column < COLUMNS; column++) {
                const uint4 included = includes_of(column)[(lane_in_quad() << NEGATED) + half];
#pragma unroll
                for (uint32_t row = 0; row < ROWS; row++) {
                    const uint4 upper = false_literals<NEGATED>(features.of[2 * row], half);
                    const uint4 lower = false_literals<NEGATED>(features.of[2 * row + 1], half);
                    count_common_bits(counts[row][column], {upper.x, upper.y}, {lower.x, lower.y},
                                      {included.x, included.y});
                    count_common_bits(counts[row][column], {upper.z, upper.w}, {lower.z, lower.w},
                                      {included.z, included.w});
                }
            }
        }
    }

    /* Turns the misses into outputs, given each clause's full output. */
    DEVICE void subtract_from(const uint32_t (&full)[ROUNDS])
    {
#pragma unroll
        for (uint32_t c = 0; c < MY_CLAUSES; c++) {
            const uint32_t most = of_my_clause(full, c);
#pragma unroll
            for (uint32_t e = 0; e < MY_EXAMPLES; e++)
                at(e, c) = max(static_cast<int32_t>(most - at(e, c)), 0);
        }
    }

    /* The weighted sum of all the clauses' outputs on my_example(lane_in_quad()), if there is such a one. */
    DEVICE int32_t vote(const int32_t (&weights)[ROUNDS])
    {
        int32_t sums[MY_EXAMPLES] = {}, mine = 0;
#pragma unroll
        for (uint32_t c = 0; c < MY_CLAUSES; c++) {
            const int32_t weight = of_my_clause(weights, c);
#pragma unroll
            for (uint32_t e = 0; e < MY_EXAMPLES; e++)
                sums[e] += weight * static_cast<int32_t>(at(e, c));
        }
#pragma unroll
        for (uint32_t e = 0; e < MY_EXAMPLES; e++) {
            const int32_t sum = sum_in_quad(sums[e]);
            mine = e == lane_in_quad() ? sum : mine;
        }
        return mine;
    }

    DEVICE uint32_t &at(uint32_t example, uint32_t clause)
    {
        return counts[example / 2][clause / 2][example % 2][clause % 2];
    }

private:
    /* As four clause words: with negations, those of one half of the features. */
    template <bool NEGATED>
    static DEVICE uint4 false_literals(uint4 features, uint32_t half)
    {
        const auto [a, b, c, d] = features;
        return !NEGATED ? uint4{~a, ~b, ~c, ~d} : half ? uint4{~c, c, ~d, d} : uint4{~a, a, ~b, b};
    }

    uint32_t counts[ROWS][COLUMNS][2][2] = {};
};

} // namespace gpu
