/*
 * A vector of 32-bit lanes, as wide as the instructions that this file is compiled for. The compiler's operators do
 * most of the work; here are the few things they cannot say. No other file knows an instruction set.
 */
#ifndef TM_KERNELS_CPU_PATH_LANES_H
#define TM_KERNELS_CPU_PATH_LANES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(TM_PATH_AVX512)
#include <immintrin.h>
#define LANES 16
#define LANE_NUMBERS                                                                                                   \
    {                                                                                                                  \
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15                                                           \
    }
#elif defined(TM_PATH_AVX2)
#include <immintrin.h>
#define LANES 8
#define LANE_NUMBERS                                                                                                   \
    {                                                                                                                  \
        0, 1, 2, 3, 4, 5, 6, 7                                                                                         \
    }
#else
#define LANES 4
#define LANE_NUMBERS                                                                                                   \
    {                                                                                                                  \
        0, 1, 2, 3                                                                                                     \
    }
#endif

typedef uint32_t lanes __attribute__((vector_size(4 * LANES)));
typedef int32_t signed_lanes __attribute__((vector_size(4 * LANES)));

/* The rule's feedback then works on whole vectors, which is why this comes before any other header of the engine. */
#define TM_BITS lanes
#include "kernels/cpu/core.h"

#define ALL_LANES ((1u << LANES) - 1)

/* Arrays of vectors stay in registers only if the loops over them are unrolled. */
#define UNROLLED _Pragma("GCC unroll 16")

TM_INLINE lanes load(const void *address)
{
    lanes vector;
    memcpy(&vector, address, sizeof vector);
    return vector;
}

TM_INLINE void store(uint32_t *address, lanes vector)
{
    *(lanes *)address = vector;
}

TM_INLINE lanes everywhere(uint32_t word)
{
    return (lanes){0} + word;
}

TM_INLINE lanes lane_numbers(void)
{
    return (lanes)LANE_NUMBERS;
}

TM_INLINE uint32_t sum_of_lanes(lanes vector)
{
#if defined(TM_PATH_AVX512)
    return (uint32_t)_mm512_reduce_add_epi32((__m512i)vector);
#else
    uint32_t sum = 0;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        sum += vector[lane];
    return sum;
#endif
}

/* A bit for each lane: its top one. */
TM_INLINE uint32_t top_bits(lanes vector)
{
#if defined(TM_PATH_AVX512)
    return _mm512_movepi32_mask((__m512i)vector);
#elif defined(TM_PATH_AVX2)
    return (uint32_t)_mm256_movemask_ps((__m256)vector);
#else
    return sum_of_lanes((lanes)((signed_lanes)vector >> 31) & (lanes){1, 2, 4, 8});
#endif
}

/* A bit for each lane in which a <= b. */
TM_INLINE uint32_t at_most(lanes a, lanes b)
{
#if defined(TM_PATH_AVX512)
    return _mm512_cmple_epu32_mask((__m512i)a, (__m512i)b);
#else
    return top_bits((lanes)(a <= b));
#endif
}

TM_INLINE uint32_t zero_lanes(lanes vector)
{
#if defined(TM_PATH_AVX512)
    return _mm512_testn_epi32_mask((__m512i)vector, (__m512i)vector);
#else
    return top_bits((lanes)(vector == 0));
#endif
}

TM_INLINE bool any_bit(lanes vector)
{
#if defined(TM_PATH_AVX512)
    return _mm512_test_epi32_mask((__m512i)vector, (__m512i)vector) != 0;
#elif defined(TM_PATH_AVX2)
    return !_mm256_testz_si256((__m256i)vector, (__m256i)vector);
#else
    typedef uint64_t halves __attribute__((vector_size(sizeof vector)));
    return (((halves)vector)[0] | ((halves)vector)[1]) != 0;
#endif
}

/* Keeps the lanes whose bit is set, and clears the others. */
TM_INLINE lanes only(uint32_t bits, lanes vector)
{
#if defined(TM_PATH_AVX512)
    return (lanes)_mm512_maskz_mov_epi32((__mmask16)bits, (__m512i)vector);
#else
    const lanes own_bit = everywhere(1) << lane_numbers();
    return vector & (lanes)((own_bit & bits) == own_bit);
#endif
}

/* `sum | (a & ~c) | (b & c)`. Even from intrinsics, GCC 12 makes twice as many instructions of this. */
TM_INLINE lanes or_selected(lanes sum, lanes a, lanes b, lanes c)
{
#if defined(TM_PATH_AVX512)
    __asm__("vpternlogd $0xf4, %2, %1, %0" : "+v"(sum) : "v"(a), "v"(c));
    __asm__("vpternlogd $0xf8, %2, %1, %0" : "+v"(sum) : "v"(b), "v"(c));
    return sum;
#else
    return sum | (a & ~c) | (b & c);
#endif
}

TM_INLINE lanes bit_counts(lanes vector)
{
#if defined(TM_PATH_AVX512)
    return (lanes)_mm512_popcnt_epi32((__m512i)vector);
#elif defined(TM_PATH_AVX2)
    const __m256i in_nibble =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    const __m256i in_byte = _mm256_add_epi8(_mm256_shuffle_epi8(in_nibble, (__m256i)(vector & 0x0f0f0f0f)),
                                            _mm256_shuffle_epi8(in_nibble, (__m256i)(vector >> 4 & 0x0f0f0f0f)));
    return (lanes)_mm256_madd_epi16(_mm256_maddubs_epi16(in_byte, _mm256_set1_epi8(1)), _mm256_set1_epi16(1));
#else
    vector -= vector >> 1 & 0x55555555;
    vector = (vector & 0x33333333) + (vector >> 2 & 0x33333333);
    vector = (vector + (vector >> 4)) & 0x0f0f0f0f;
    vector += vector >> 8;
    return (vector + (vector >> 16)) & 0x3f;
#endif
}

/* In each lane, the 32 bits that start at bit `shift` % 32 of `low` and go on in `high`. */
TM_INLINE lanes window(lanes low, lanes high, uint32_t shift)
{
#if defined(TM_PATH_AVX512)
    return (lanes)_mm512_shrdv_epi32((__m512i)low, (__m512i)high, (__m512i)everywhere(shift));
#else
    return low >> (shift % 32) | high << 1 << (31 - shift % 32);
#endif
}

TM_INLINE lanes rotated_left(lanes vector, uint32_t shift)
{
#if defined(TM_PATH_AVX512)
    return (lanes)_mm512_rolv_epi32((__m512i)vector, (__m512i)everywhere(shift));
#else
    return vector << (shift % 32) | vector >> (-shift % 32);
#endif
}

/* The place of a word's n-th set bit, counting from 0. */
TM_INLINE uint32_t nth_set_bit(uint32_t word, uint32_t n)
{
#if defined(TM_PATH_AVX512)
    return _tzcnt_u32(_pdep_u32(1u << n, word));
#else
    while (n-- > 0)
        word &= word - 1;
    return __builtin_ctz(word);
#endif
}

/* Copies table[n] to the list for each bit n that is set. It may write `bits`' whole width, whatever their count. */
TM_INLINE void list_selected(uint32_t *list, const uint32_t *table, uint32_t bits)
{
#if defined(TM_PATH_AVX512)
    _mm512_storeu_si512(list, _mm512_maskz_compress_epi32((__mmask16)bits, (__m512i)load(table)));
    _mm512_storeu_si512(list + __builtin_popcount(bits & ALL_LANES),
                        _mm512_maskz_compress_epi32((__mmask16)(bits >> LANES), (__m512i)load(table + LANES)));
#else
    for (; bits; bits &= bits - 1)
        *list++ = table[__builtin_ctz(bits)];
#endif
}

/* Loads `count` words, up to a vector of them, and reads nothing beyond. The other lanes are 0. */
TM_INLINE lanes load_first(const void *address, uint32_t count)
{
#if defined(TM_PATH_AVX512)
    return (lanes)_mm512_maskz_loadu_epi32((__mmask16)_bzhi_u32(ALL_LANES, smaller(count, LANES)), address);
#elif defined(TM_PATH_AVX2)
    return (lanes)_mm256_maskload_epi32(address, (__m256i)(lane_numbers() < count));
#else
    lanes vector = {0};
    UNROLLED
    for (uint32_t lane = 0; lane < LANES; lane++)
        vector[lane] = lane < count ? ((const uint32_t *)address)[lane] : 0;
    return vector;
#endif
}

/* The lanes of one half of `a` and of `b`, taking turns. */
TM_INLINE lanes interleaved(lanes a, lanes b, bool upper_half)
{
    const lanes sources = lane_numbers() / 2 + lane_numbers() % 2 * LANES + (upper_half ? LANES / 2u : 0);
#ifdef __clang__
    lanes mixed = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        mixed[lane] = (lane % 2 ? b : a)[sources[lane] % LANES];
    return mixed;
#else
    return __builtin_shuffle(a, b, sources);
#endif
}

/* Transposes a square of words. Each perfect shuffle moves one bit of the row's number into the lane's. */
TM_INLINE void transpose(lanes *rows)
{
    UNROLLED
    for (int pass = 0; pass < __builtin_ctz(LANES); pass++) {
        lanes mixed[LANES];
        UNROLLED
        for (int row = 0; row < LANES; row++)
            mixed[row] = interleaved(rows[row / 2], rows[row / 2 + LANES / 2], row % 2);
        UNROLLED
        for (int row = 0; row < LANES; row++)
            rows[row] = mixed[row];
    }
}

#endif
