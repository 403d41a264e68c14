/* One patch of one image: what the crisp and the fuzzy convolutional readers share. */
#pragma once

#include "kernels/cuda/model.cuh"

namespace gpu
{

class PatchOfImage
{
public:
    /* The pixels are gathered a feature word at a time, a lane to a pixel; the thermometers are two runs of ones. */
    DEVICE uint32_t literals(Word word) const
    {
        const uint32_t pixels = model.rule.shape.pixel_features, mine = model.first_feature(word);
        const uint32_t slot = word.first_in_slot, end = min(model.first_feature(slot + LANES), pixels);
        const uint32_t corner = checked_corner(row, column);
        uint32_t features = 0;

#pragma unroll 2
        for (uint32_t first = model.first_feature(slot); first < end; first += LANES) {
            const uint32_t feature = first + lane();
            const uint32_t gathered =
                warp::ballot(pixel(corner + offset_of(min(feature, pixels - 1))) & (feature < pixels));
            if (first == mine)
                features = gathered;
        }
        features |= features_from(word, pixels, row) | features_from(word, first_column_feature(), column);
        return features ^ model.lane_flip();
    }

protected:
    DEVICE explicit PatchOfImage(const Model &model) : model(model)
    {
    }

    DEVICE uint32_t corner_of(uint32_t patch_row, uint32_t patch_column) const
    {
        return (patch_row * model.rule.machine.width + patch_column) * model.rule.machine.stride;
    }

    DEVICE uint32_t checked_corner(uint32_t patch_row, uint32_t patch_column) const
    {
        return Index<Array::patches>(corner_of(patch_row, patch_column), model.corners);
    }

    DEVICE uint32_t offset_of(uint32_t pixel_feature) const
    {
        return __ldg(model.pixel_offsets + pixel_feature);
    }

    DEVICE uint32_t pixel(uint32_t bit) const
    {
        return __ldg(image + bit / 32) >> (bit % 32) & 1;
    }

    DEVICE uint32_t first_column_feature() const
    {
        return model.rule.shape.pixel_features + model.rule.shape.patch_rows - 1;
    }

    /* The bits of a clause word that stand for `count` features from `first`. */
    DEVICE uint32_t features_from(uint32_t word, uint32_t first, uint32_t count) const
    {
        const int start = first - model.first_feature(word);
        return low_bits(start + count) & ~low_bits(start);
    }

    const Model &model;
    const uint32_t *image = nullptr;
    uint32_t row = 0, column = 0;
};

} // namespace gpu
