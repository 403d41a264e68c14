/*
 * Votes, from two masks for each rule: the bits that it cares about, and the values that it wants there. A block of
 * TM_LANES rules lies side by side, so that compilers turn each loop over the lanes into vector instructions.
 */
static inline uint32_t tm_count_ones(uint32_t word)
{
#if defined __GNUC__ && (defined __AVX512VPOPCNTDQ__ || defined __ARM_NEON)
    return (uint32_t)__builtin_popcount(word);
#else
    word -= word >> 1 & 0x55555555;
    word = (word & 0x33333333) + (word >> 2 & 0x33333333);
    word = (word + (word >> 4)) & 0x0f0f0f0f;
    word += word >> 8;
    return (word + (word >> 16)) & 63;
#endif
}

void TM_NAME(votes)(const uint32_t bits[TM_WORDS], int32_t votes[TM_OUTPUTS])
{
    int32_t sums[TM_OUTPUTS][TM_LANES] = {{0}};
    for (uint32_t block = 0; block < TM_BLOCKS; block++) {
        int32_t outputs[TM_LANES];
        for (uint32_t lane = 0; lane < TM_LANES; lane++)
            outputs[lane] = tm_tolerances[block * TM_LANES + lane];
        for (uint32_t word = 0; word < TM_WORDS; word++) {
            const uint32_t *cares = tm_cares + (block * TM_WORDS + word) * TM_LANES;
            const uint32_t *wants = tm_wants + (block * TM_WORDS + word) * TM_LANES;
            for (uint32_t lane = 0; lane < TM_LANES; lane++)
                outputs[lane] -= (int32_t)tm_count_ones((bits[word] ^ wants[lane]) & cares[lane]);
        }
        for (uint32_t output = 0; output < TM_OUTPUTS; output++) {
            const int32_t *weights = tm_weights + (block * TM_OUTPUTS + output) * TM_LANES;
            for (uint32_t lane = 0; lane < TM_LANES; lane++)
                sums[output][lane] += (outputs[lane] > 0 ? outputs[lane] : 0) * weights[lane];
        }
    }
    for (uint32_t output = 0; output < TM_OUTPUTS; output++) {
        int32_t vote = tm_bias[output];
        for (uint32_t lane = 0; lane < TM_LANES; lane++)
            vote += sums[output][lane];
        votes[output] = vote;
    }
}
