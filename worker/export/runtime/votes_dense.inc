/*
 * Votes, from two masks for each rule: the bits that it cares about, and the values that it wants there. A block of
 * TM_LANES rules lies side by side, and a tm_vector takes as many of them at once as the processor can. Sums wrap, as
 * unsigned numbers do, and come out right because no vote overflows.
 */
#if defined __GNUC__ && defined __AVX512F__
#define TM_STEP 16
#elif defined __GNUC__ && defined __AVX2__
#define TM_STEP 8
#elif defined __GNUC__ && (defined __SSE2__ || defined __ARM_NEON)
#define TM_STEP 4
#endif

#ifdef TM_STEP
typedef uint32_t tm_vector __attribute__((vector_size(4 * TM_STEP), aligned(4), may_alias));
#else
#define TM_STEP 1
typedef uint32_t tm_vector;
#endif

#define TM_AT(array, row) (*(const tm_vector *)((array) + (row)*TM_LANES + lane))

static inline tm_vector tm_count_ones(tm_vector bits)
{
#if defined __GNUC__ && defined __AVX512VPOPCNTDQ__
    __asm__("vpopcntd %0, %0" : "+v"(bits));
    return bits;
#else
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    bits = (bits + (bits >> 4)) & 0x0f0f0f0f;
    bits += bits >> 8;
    return (bits + (bits >> 16)) & 63;
#endif
}

void TM_NAME(votes)(const uint32_t bits[TM_WORDS], int32_t votes[TM_OUTPUTS])
{
    union {
        tm_vector whole;
        uint32_t lanes[TM_STEP];
    } sums[TM_OUTPUTS] = {{.lanes = {0}}};
    for (uintptr_t block = 0; block < TM_BLOCKS; block++) {
        for (uint32_t lane = 0; lane < TM_LANES; lane += TM_STEP) {
            tm_vector outputs = TM_AT(tm_tolerances, block);
            for (uintptr_t word = 0, row = block * TM_WORDS; word < TM_WORDS; word++, row++)
                outputs -= tm_count_ones((TM_AT(tm_wants, row) ^ bits[word]) & TM_AT(tm_cares, row));
            outputs &= (outputs >> 31) - 1; /* 0 where it went below */
            for (uint32_t output = 0; output < TM_OUTPUTS; output++)
                sums[output].whole += outputs * TM_AT(tm_weights, block * TM_OUTPUTS + output);
        }
    }
    for (uint32_t output = 0; output < TM_OUTPUTS; output++) {
        uint32_t vote = (uint32_t)tm_bias[output];
        for (uint32_t lane = 0; lane < TM_STEP; lane++)
            vote += sums[output].lanes[lane];
        votes[output] = (int32_t)vote;
    }
}
