/*
 * How a crisp convolutional clause reads images; flat.cuh has the interface.
 *
 * The clause is first put in a form that suits the job: its position literals reduce to a rectangle of patches, and its
 * pixel literals to two lists of offsets, the pixels that must be set and those that must be clear.
 */
#pragma once

#include "kernels/cuda/memory.cuh"

namespace gpu
{

/* The patch that a clause learns from. */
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

template <bool LISTS_IN_BLOCK>
class PatchReader : public PatchOfImage
{
public:
    DEVICE PatchReader(const Model &model, uint32_t *lists_in_block)
        : PatchOfImage(model), list(model.list_of_warp<LISTS_IN_BLOCK>(lists_in_block))
    {
    }

    DEVICE void includes_changed()
    {
        listed = false;
    }

    /*
     * A lane takes a patch, or of a folded tile two that lie one above the other. Shared memory serves eight lanes'
     * uint4 at once if they fall in different banks, so each eight take a small block of patches, shaped by the image's
     * width so that they do.
     */
    template <class Clause>
    DEVICE CrispOutputs vote(const Clause &clause, const uint4 *tile, WindowForm form)
    {
        make_lists(clause);
        const uint32_t fold = form.folded, lane_rows = (rows + fold) >> fold, last_row = max(rows, 1 + fold) - 1 - fold;
        const uint32_t width_log =
            model.rule.shape.patch_rows > 1 ? lowest_bit(model.rule.machine.width << fold | 8) : 3;
        const uint32_t block_width = 1 << width_log, block_height = 8 >> width_log;
        const uint32_t across = lane() & (block_width - 1), down = lane() % 8 >> width_log;
        const uint32_t blocks_in_row = (columns + block_width - 1) >> width_log;
        const uint32_t blocks = blocks_in_row * ((lane_rows + block_height - 1) >> (3 - width_log));
        uint4 any = {};

        for (uint32_t first = 0, y = 0, x = lane() / 8; first < blocks; first += 4, x += 4) {
            for (; x >= blocks_in_row; x -= blocks_in_row)
                y += block_height;
            if (y < lane_rows) {
                const uint4 match = match_tile(tile, corner_of(top + min((y + down) << fold, last_row),
                                                               left + min((x << width_log) + across, columns - 1)));
                any.x |= match.x, any.y |= match.y, any.z |= match.z, any.w |= match.w;
            }
        }
        if (!fold)
            return CrispOutputs::of_any_lane(any);
        const uint32_t lower = rows > 1 ? ALL : 0;
        const CrispOutputs outputs = {warp::bit_or(any.x | (any.z & lower)), warp::bit_or(any.y | (any.w & lower))};
        return form.paired ? outputs.doubled() : outputs;
    }

    /*
     * The same on a few tiles whose pixels are interleaved, so that the lanes of one patch read one stretch of memory
     * and hardly any are left idle. Lane l gets the examples of tile l % count on which some of its patches matched.
     */
    template <class Clause>
    DEVICE uint4 match_interleaved(const Clause &clause, const uint4 *tiles, uint32_t count_log)
    {
        make_lists(clause);
        const uint32_t count = 1 << count_log;
        uint4 any = {};
        for (uint32_t y = 0, x = lane() >> count_log; columns; x += LANES >> count_log) {
            for (; x >= columns; x -= columns)
                y++;
            if (y >= rows)
                break;
            const uint4 match = match_tile<true>(tiles + (lane() & (count - 1)), corner_of(top + y, left + x), count);
            any.x |= match.x, any.y |= match.y, any.z |= match.z, any.w |= match.w;
        }
        return any;
    }

    /* A lane takes a strip: those patches of one row whose corners lie within 32 pixels, a bit for each. */
    template <class Clause>
    DEVICE bool fires(const Clause &clause, const uint32_t *input, uint32_t noise)
    {
        make_lists(clause);
        image = kept(input);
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
        find_range(clause, model.rule.shape.pixel_features, model.rule.shape.patch_rows, top, rows);
        find_range(clause, first_column_feature(), model.rule.shape.patch_columns, left, columns);

        /* The rectangle's last patch answers for the bounds of all. */
        const bool can_fire = rows && columns && count_pixels(clause) &&
                              in_bounds(Array::patches, corner_of(top + rows - 1, left + columns - 1), model.corners);
        if (can_fire)
            list_pixels(clause);
        else
            rows = columns = 0;
    }

    /* Without those that the clause's literal for the same pixel in the next channel implies (levels.cuh). */
    DEVICE uint32_t pixels_of(Word word, uint32_t include) const
    {
        const tm_machine &machine = model.rule.machine;
        const uint32_t pixels = include & features_from(word, 0, model.rule.shape.pixel_features);
        if (!LISTS_IN_BLOCK || !model.implied)
            return pixels;
        const int area = machine.patch_height * machine.patch_width, distance = model.lane_flip() ? -area : area;
        const uint32_t low = lane() + (static_cast<uint32_t>(distance >> 5) << machine.negated);
        const uint32_t stricter =
            __funnelshift_r(warp::from(low, pixels), warp::from(low + 1 + machine.negated, pixels), distance);
        return pixels & ~(stricter & __ldg(model.implied + lane()));
    }

    /* Returns false for a clause that wants some pixel both set and clear. */
    template <class Clause>
    DEVICE bool count_pixels(const Clause &clause)
    {
        uint32_t count = 0, contradicted = 0;
        clause.each_include([&](Word word, uint32_t include) {
            const uint32_t pixels = pixels_of(word, model.checked_literals(word, include));
            count += __popc(pixels);
            contradicted |= pixels & __shfl_xor_sync(ALL, pixels, 1) & model.lane_flip();
        });
        set_count = warp::sum(count & ~model.lane_flip());
        clear_count = warp::sum(count & model.lane_flip());
        return !warp::any(contradicted);
    }

    /* Takes 32 pixels at a time, a lane to each. */
    template <class Clause>
    DEVICE void list_pixels(const Clause &clause)
    {
        const uint32_t negated = model.rule.machine.negated, my_bit = 1u << lane();
        uint32_t next_set = 0, next_clear = clear_start();
        __syncwarp();
        clause.each_include([&](Word word, uint32_t include) {
            const uint32_t pixels = pixels_of(word, include);
            for (uint32_t owners = warp::ballot(pixels); owners;) {
                const uint32_t owner = (31 - __clz(owners)) & ~negated;
                const uint32_t set = warp::from(owner, pixels), clear = warp::from(owner + 1, pixels) & -negated;
                const uint32_t place =
                    (set & my_bit ? next_set : next_clear) + __popc((set & my_bit ? set : clear) & (my_bit - 1));
                if ((set | clear) & my_bit)
                    list[place] = offset_of(model.first_feature(word.first_in_slot + owner) + lane());
                next_set += __popc(set);
                next_clear += __popc(clear);
                owners &= low_bits(owner);
            }
        });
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
            const uint32_t plain = bits & ~model.lane_flip(), negations = bits & model.lane_flip();
            begin = plain ? base + 32 - __clz(plain) : begin;
            end = negations ? min(end, base + __ffs(negations)) : end;
        });
        first = warp::most(begin);
        count = max(warp::least(end), first) - first;
    }

    DEVICE uint32_t clear_start() const
    {
        return (set_count + 3) & ~3u;
    }

    /* Ands in the pixels at some offsets, or their negations. One instruction takes two, and one read brings four. */
    template <bool NEGATED, bool QUITS = false, class PixelAt>
    static DEVICE void conjoin(uint4 &match, PixelAt pixel_at, const uint32_t *offsets, uint32_t count)
    {
        const auto conjoin_two = [&](uint32_t one, uint32_t other) {
            const uint32_t flip = NEGATED ? ALL : 0;
            const uint4 a = pixel_at(one), b = pixel_at(other);
            match.x &= (a.x ^ flip) & (b.x ^ flip), match.y &= (a.y ^ flip) & (b.y ^ flip);
            match.z &= (a.z ^ flip) & (b.z ^ flip), match.w &= (a.w ^ flip) & (b.w ^ flip);
        };
        const uint4 *fours = reinterpret_cast<const uint4 *>(offsets), *const last = fours + count / 4;
#pragma unroll 1
        for (; fours != last; fours++) {
            const uint4 four = *fours;
            conjoin_two(four.x, four.y);
            conjoin_two(four.z, four.w);
            if (QUITS && !(match.x | match.y | match.z | match.w))
                return;
        }
        if (count & 2)
            conjoin_two(last->x, last->y);
        if (count & 1)
            conjoin_two(offsets[count - 1], offsets[count - 1]);
    }

    /* Scoring is bound by its reads, so there a lane QUITS once nothing matches. */
    template <bool QUITS = false>
    DEVICE uint4 match_tile(const uint4 *tile, uint32_t corner, uint32_t spacing = 1) const
    {
        const uint32_t pixel_bytes = spacing * sizeof *tile, corner_bytes = kept(corner * pixel_bytes);
        const auto pixel_at = [&](uint32_t offset) {
            const uint32_t bytes = offset * pixel_bytes + corner_bytes;
            return *reinterpret_cast<const uint4 *>(reinterpret_cast<const char *>(tile) + bytes);
        };
        uint4 match = {ALL, ALL, ALL, ALL};
        conjoin<false>(match, pixel_at, list, set_count);
        conjoin<true, QUITS>(match, pixel_at, list + clear_start(), clear_count);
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
        const auto conjoin_share = [&](const uint32_t *offsets, uint32_t count, uint32_t flip) {
        /* A lane with no literal left takes the last one again, which does no harm and keeps the warp together. */
#pragma unroll 1
            for (uint32_t done = 0, i = lane() >> group_log; done < count; done += 2 * sharers, i += 2 * sharers)
                match &= (pixels_at(offsets[min(i, count - 1)]) ^ flip) &
                         (pixels_at(offsets[min(i + sharers, count - 1)]) ^ flip);
        };
        conjoin_share(list, set_count, 0);
        conjoin_share(list + clear_start(), clear_count, ALL);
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
