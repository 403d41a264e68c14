/*
 * How a fuzzy convolutional clause reads images; flat.cuh has the interface. A missed position literal only costs a
 * patch one point, so no patch can be ruled out ahead: a lane takes a patch, and goes through all the literals.
 */
#pragma once

#include "kernels/cuda/patch.cuh"

namespace gpu
{

template <bool LISTS_IN_BLOCK>
class FuzzyPatchReader : public PatchOfImage
{
public:
    static constexpr bool FUZZY = true;

    DEVICE FuzzyPatchReader(const Model &model, uint32_t *lists_in_block)
        : PatchOfImage(model), list(model.list_of_warp<LISTS_IN_BLOCK>(lists_in_block))
    {
    }

    DEVICE void includes_changed()
    {
        listed = false;
    }

    template <class Clause>
    DEVICE FuzzyOutputs vote(const Clause &clause, const uint4 *tile)
    {
        make_list(clause);
        uint32_t packed = 0;
#pragma unroll 1
        for (uint32_t word = 0; word < TILE_WORDS; word++)
            packed |= best_value(&tile->x + word) << (8 * word);
        return {packed & 0xff, packed >> 8 & 0xff, packed >> 16 & 0xff, packed >> 24};
    }

    template <class Clause>
    DEVICE bool fires(const Clause &clause, const uint32_t *input, uint32_t noise)
    {
        make_list(clause);
        image = input;
        uint32_t best = 0, ties = 0;
        for (uint32_t first = 0; first < patches(); first += LANES) {
            const uint32_t value = value_of(first + lane()), highest = max(warp::most(value), best);
            ties = (highest == best ? ties : 0) + __popc(warp::ballot(value == highest));
            best = highest;
        }
        if (!best)
            return false;

        uint32_t rank = tm_patch_rank(noise, ties);
        for (uint32_t first = 0; first < patches(); first += LANES) {
            const uint32_t tied = warp::ballot(value_of(first + lane()) == best);
            if (rank < __popc(tied)) {
                const uint32_t patch = first + warp::nth_bit(tied, rank);
                row = patch / model.rule.shape.patch_columns;
                column = patch % model.rule.shape.patch_columns;
                break;
            }
            rank -= __popc(tied);
        }
        return true;
    }

private:
    /* An entry is a pixel's offset or a position feature, doubled, plus 1 for a negation. The pixels come first. */
    template <class Clause>
    DEVICE void make_list(const Clause &clause)
    {
        if (listed)
            return;
        listed = true;
        __syncwarp();
        const tm_shape &shape = model.rule.shape;
        pixel_count = append(clause, 0, 0, shape.pixel_features, [&](uint32_t feature) { return offset_of(feature); });
        count = append(clause, pixel_count, shape.pixel_features, shape.features - shape.pixel_features,
                       [](uint32_t feature) { return feature; });
        __syncwarp();
    }

    template <class Clause, class Entry>
    DEVICE uint32_t append(const Clause &clause, uint32_t length, uint32_t first, uint32_t features, Entry entry)
    {
        clause.each_include([&](Word word, uint32_t include) {
            uint32_t rest = model.checked_literals(word, include) & features_from(word, first, features);
            const uint32_t through_mine = warp::running_sum(__popc(rest));
            for (uint32_t *end = list + length + through_mine; rest;)
                *--end = 2 * entry(model.first_feature(word) + take_highest_bit(rest)) - model.lane_flip();
            length += warp::from(LANES - 1, through_mine);
        });
        return length;
    }

    DEVICE uint32_t patches() const
    {
        return model.rule.shape.patch_rows * model.rule.shape.patch_columns;
    }

    struct Place {
        uint32_t corner;
        uint32_t position_misses;
    };

    DEVICE Place place_of(uint32_t patch) const
    {
        const uint32_t y = patch / model.rule.shape.patch_columns, x = patch % model.rule.shape.patch_columns;
        uint32_t misses = 0;
        for (uint32_t i = pixel_count; i < count; i++) {
            const uint32_t feature = list[i] / 2;
            const bool holds = feature < first_column_feature() ? y > feature - model.rule.shape.pixel_features
                                                                : x > feature - first_column_feature();
            misses += holds == list[i] % 2;
        }
        return {checked_corner(y, x), misses};
    }

    DEVICE uint32_t value_of(uint32_t patch) const
    {
        if (patch >= patches())
            return 0;
        const Place place = place_of(patch);
        uint32_t misses = place.position_misses;
        for (uint32_t i = 0; i < pixel_count; i++)
            misses += pixel(place.corner + list[i] / 2) == list[i] % 2;
        return tm_output(&model.rule, misses);
    }

    /*
     * The clause's value on this lane's example, among the 32 whose bits are every fourth word from `column_words`.
     * Values are held as bit planes, like automata, and a miss counts one down just as forgetting does.
     */
    DEVICE uint32_t best_value(const uint32_t *column_words) const
    {
        uint32_t best[TM_PLANES] = {};
        for (uint32_t patch = lane(); patch < patches(); patch += LANES) {
            const Place place = place_of(patch);
            const uint32_t start = tm_output(&model.rule, place.position_misses);
            uint32_t value[TM_PLANES], greater = 0;
            for (int b = 0; b < TM_PLANES; b++)
                value[b] = -(start >> b & 1);
            for (uint32_t i = 0; start && i < pixel_count; i++)
                tm_forget(value, column_words[(place.corner + list[i] / 2) * TILE_WORDS] ^ (list[i] % 2 - 1));
            for (int b = 0; b < TM_PLANES; b++)
                greater = (value[b] & ~best[b]) | (greater & ~(value[b] ^ best[b]));
            for (int b = 0; b < TM_PLANES; b++)
                best[b] ^= (best[b] ^ value[b]) & greater;
        }

        /* The largest over the lanes, from the top bit down: a lane that lacks a bit which another has drops out. */
        uint32_t leading = ALL, mine = 0;
#pragma unroll
        for (int b = TM_PLANES - 1; b >= 0; b--) {
            const uint32_t reached = warp::bit_or(best[b] & leading);
            leading &= best[b] | ~reached;
            mine |= (reached >> lane() & 1) << b;
        }
        return mine;
    }

    uint32_t *list;
    bool listed = false;
    uint32_t pixel_count = 0, count = 0;
};

} // namespace gpu
