/*
 * How a crisp convolutional clause reads images; flat.cuh has the interface.
 *
 * The clause is first put in a form that suits the job: its position literals reduce to a rectangle of patches, and its
 * pixel literals to two lists of offsets, the pixels that must be set and those that must be clear.
 */
#pragma once

#include "kernels/cuda/patch.cuh"

namespace gpu
{

class PatchReader : public PatchOfImage
{
public:
    static constexpr bool FUZZY = false;

    DEVICE PatchReader(const Model &model, uint32_t *list) : PatchOfImage(model), list(list)
    {
    }

    DEVICE void includes_changed()
    {
        listed = false;
    }

    /*
     * A lane takes a patch. Shared memory serves eight lanes' uint4 at once if they fall in different banks, so each
     * eight take a small block of patches, shaped by the image's width so that they do.
     */
    template <class Clause>
    DEVICE CrispOutputs vote(const Clause &clause, const uint4 *tile)
    {
        make_lists(clause);
        const uint32_t width_log = model.rule.shape.patch_rows > 1 ? lowest_bit(model.rule.machine.width | 8) : 3;
        const uint32_t block_width = 1 << width_log, block_height = 8 >> width_log;
        const uint32_t across = lane() & (block_width - 1), down = lane() % 8 >> width_log;
        const uint32_t blocks_in_row = (columns + block_width - 1) >> width_log;
        const uint32_t blocks = blocks_in_row * ((rows + block_height - 1) >> (3 - width_log));
        uint4 any = {};

        for (uint32_t first = 0, y = 0, x = lane() / 8; first < blocks; first += 4, x += 4) {
            for (; x >= blocks_in_row; x -= blocks_in_row)
                y += block_height;
            if (y < rows) {
                const uint4 match = match_tile(tile + corner_of(top + min(y + down, rows - 1),
                                                                left + min((x << width_log) + across, columns - 1)));
                any.x |= match.x, any.y |= match.y, any.z |= match.z, any.w |= match.w;
            }
        }
        return {warp::bit_or(any.x), warp::bit_or(any.y), warp::bit_or(any.z), warp::bit_or(any.w)};
    }

    /* A lane takes a strip: those patches of one row whose corners lie within 32 pixels, a bit for each. */
    template <class Clause>
    DEVICE bool fires(const Clause &clause, const uint32_t *input, uint32_t noise)
    {
        make_lists(clause);
        image = input;
        const uint32_t stride = model.rule.machine.stride;
        const uint32_t strips_in_row =
            columns <= model.strip_length ? min(columns, 1u) : divide_up(columns, model.strip_length);
        const uint32_t strips = rows * strips_in_row;

        uint32_t matches = 0, total = 0;
        for (uint32_t first = 0; first < strips; first += LANES) {
            matches = match_strips(first, strips, strips_in_row);
            total += warp::sum(__popc(matches));
        }
        if (!total)
            return false;

        uint32_t rank = tm_patch_rank(noise, total);
        for (uint32_t first = 0; first < strips; first += LANES) {
            if (strips > LANES)
                matches = match_strips(first, strips, strips_in_row);
            const uint32_t through_mine = warp::running_sum(__popc(matches));
            if (const uint32_t beyond = warp::ballot(rank < through_mine)) {
                const uint32_t owner = lowest_bit(beyond);
                rank -= warp::from(owner, through_mine - __popc(matches));
                const uint32_t bit = warp::nth_bit(warp::from(owner, matches), rank);
                const uint2 start = start_of_strip(first + owner, strips_in_row);
                row = top + start.y;
                column = left + start.x + (stride == 1 ? bit : bit / stride);
                break;
            }
            rank -= warp::from(LANES - 1, through_mine);
        }
        return true;
    }

private:
    template <class Clause>
    DEVICE void make_lists(const Clause &clause)
    {
        if (listed)
            return;
        listed = true;
        __syncwarp();

        const bool negations = model.lane_flip();
        const uint32_t spacing = 1 + model.rule.machine.negated;
        uint32_t *mine = negations ? clear_pixels() : set_pixels();
        uint32_t count = 0;
        clause.each_include([&](Word word, uint32_t include) {
            uint32_t rest =
                model.checked_literals(word, include) & features_from(word, 0, model.rule.shape.pixel_features);
            const uint32_t through_mine = warp::running_sum(__popc(rest), spacing);
            for (uint32_t *end = mine + count + through_mine; rest;)
                *--end = offset_of(model.first_feature(word) + take_highest_bit(rest));
            count += warp::from(LANES - spacing + negations, through_mine);
        });
        set_count = warp::from(0, count);
        clear_count = model.rule.machine.negated ? warp::from(1, count) : 0;

        find_range(clause, model.rule.shape.pixel_features, model.rule.shape.patch_rows, top, rows);
        find_range(clause, first_column_feature(), model.rule.shape.patch_columns, left, columns);
        /* The rectangle's last patch answers for all of them. */
        if (!rows || !columns ||
            !in_bounds(Array::patches, corner_of(top + rows - 1, left + columns - 1), model.corners))
            rows = columns = 0;
        __syncwarp();
    }

    /* "Position > i" rules out the positions up to i, and its negation those after i. */
    template <class Clause>
    DEVICE void find_range(const Clause &clause, uint32_t thermometer, uint32_t positions, uint32_t &first,
                           uint32_t &count) const
    {
        uint32_t begin = 0, end = positions;
        clause.each_include([&](Word word, uint32_t include) {
            const uint32_t bits = include & features_from(word, thermometer, positions - 1);
            const uint32_t base = model.first_feature(word) - thermometer;
            if (bits && model.lane_flip())
                end = min(end, base + __ffs(bits));
            else if (bits)
                begin = base + 32 - __clz(bits);
        });
        first = warp::most(begin);
        count = max(warp::least(end), first) - first;
    }

    DEVICE uint32_t *set_pixels() const
    {
        return list;
    }

    DEVICE uint32_t *clear_pixels() const
    {
        return list + model.list_words / 2;
    }

    /* Two pixels at a time, since one instruction combines three words. */
    template <class Combine>
    static DEVICE void fold(uint4 &into, const uint4 *corner, const uint32_t *offsets, uint32_t count, Combine combine)
    {
        const auto fold_in = [&](uint4 a, uint4 b) {
            into = {combine(into.x, a.x, b.x), combine(into.y, a.y, b.y), combine(into.z, a.z, b.z),
                    combine(into.w, a.w, b.w)};
        };
        const uint2 *pairs = reinterpret_cast<const uint2 *>(offsets);
#pragma unroll 1
        for (uint32_t i = 0; i < count / 2; i++)
            fold_in(corner[pairs[i].x], corner[pairs[i].y]);
        if (count % 2)
            fold_in(corner[offsets[count - 1]], corner[offsets[count - 1]]);
    }

    DEVICE uint4 match_tile(const uint4 *corner) const
    {
        uint4 match = {ALL, ALL, ALL, ALL};
        fold(match, corner, set_pixels(), set_count, [](uint32_t m, uint32_t a, uint32_t b) { return m & a & b; });
        fold(match, corner, clear_pixels(), clear_count,
             [](uint32_t m, uint32_t a, uint32_t b) { return m & ~a & ~b; });
        return match;
    }

    /* Within the rectangle. */
    DEVICE uint2 start_of_strip(uint32_t strip, uint32_t strips_in_row) const
    {
        if (strips_in_row == 1)
            return {0, strip};
        return {strip % strips_in_row * model.strip_length, strip / strips_in_row};
    }

    /* The matching patches of strip first + lane. With few strips, the spare lanes take a share of the literals. */
    DEVICE uint32_t match_strips(uint32_t first, uint32_t strips, uint32_t strips_in_row) const
    {
        const uint32_t here = min(strips - first, LANES);
        const uint32_t group_log = 32 - __clz(here - 1), group = 1 << group_log, sharers = LANES >> group_log;
        const uint2 start = start_of_strip(first + min(lane() & (group - 1), here - 1), strips_in_row);
        const uint32_t corner = corner_of(top + start.y, left + start.x);
        const auto pixels_at = [&](uint32_t offset) {
            const uint32_t bit = corner + offset;
            return __funnelshift_r(__ldg(image + bit / 32), __ldg(image + bit / 32 + 1), bit);
        };

        uint32_t match = model.strip_corners & low_bits((columns - start.x) * model.rule.machine.stride);
#pragma unroll 2
        for (uint32_t i = lane() >> group_log; i < set_count; i += sharers)
            match &= pixels_at(set_pixels()[i]);
#pragma unroll 2
        for (uint32_t i = lane() >> group_log; i < clear_count; i += sharers)
            match &= ~pixels_at(clear_pixels()[i]);
        for (uint32_t distance = group; distance < LANES; distance *= 2)
            match &= __shfl_xor_sync(ALL, match, distance);
        return lane() < here ? match : 0;
    }

    uint32_t *list;
    bool listed = false;
    uint32_t set_count = 0, clear_count = 0;
    uint32_t top = 0, rows = 0, left = 0, columns = 0;
};

} // namespace gpu
