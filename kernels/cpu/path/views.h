/*
 * The forms in which the kernels read examples.
 *
 *   view     one example: a flat machine's literals in clause words, or an image's canvas
 *   columns  a tile, with one example in each lane
 *   slices   a tile of canvases or of literals, with one example in each bit
 */
#ifndef TM_KERNELS_CPU_PATH_VIEWS_H
#define TM_KERNELS_CPU_PATH_VIEWS_H

#include "kernels/cpu/path/lanes.h"

TM_INLINE uint64_t first_bits(uint32_t count)
{
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

/* From 1 to 32 bits of a packed example. The word after the last of them is not read. */
TM_INLINE uint32_t bits_at(const uint32_t *input, uint32_t first, uint32_t count)
{
    const uint64_t both = input[first / 32] | (uint64_t)input[(first + count - 1) / 32] << 32;
    return (uint32_t)(both >> (first % 32) & ((UINT64_C(1) << count) - 1));
}

/* Turns packed features into clause words. */
TM_INLINE void spell_literals(const struct cpu *cpu, const uint32_t *features, uint32_t *literals)
{
    const uint32_t words = groups_of(cpu->rule.shape.features, 32), pitch = cpu->layout.clause_pitch;
    if (!cpu->rule.machine.negated) {
        for (uint32_t word = 0; word < pitch; word += LANES)
            store(literals + word, load_first(features + word, words - word));
        return;
    }
    for (uint32_t word = 0; word < pitch; word += LANES) {
        const lanes plain = load_first(features + word / 2, words - word / 2);
        store(literals + word, interleaved(plain, ~plain, false) & load(cpu->real_literals + word));
    }
}

/* Draws every `stride`-th pixel of an image's row, from bit `first` of the input up to bit `end`. */
TM_INLINE void draw_row(const uint32_t *input, uint32_t first, uint32_t end, uint32_t stride, uint32_t *row)
{
    while (first < end) {
        uint32_t word = 0;
        if (stride == 1) {
            word = bits_at(input, first, smaller(32, end - first));
            first += 32;
        } else {
            for (uint32_t bit = 0; bit < 32 && first < end; bit++, first += stride)
                word |= (input[first / 32] >> (first % 32) & 1) << bit;
        }
        *row++ = word;
    }
}

static inline void draw_canvas(const struct cpu *cpu, const uint32_t *input, uint32_t *canvas)
{
    const struct tm_machine machine = cpu->rule.machine;
    const struct layout layout = cpu->layout;
    for (uint32_t channel = 0; channel < machine.channels; channel++) {
        for (uint32_t phase = 0; phase < layout.phases_down * layout.phases_across; phase++) {
            const uint32_t left = phase % layout.phases_across;
            uint32_t *row = canvas;
            for (uint32_t y = phase / layout.phases_across; y < machine.height; y += machine.stride) {
                const uint32_t start = (channel * machine.height + y) * machine.width;
                draw_row(input, start + left, start + machine.width, machine.stride, row);
                row += layout.row_words;
            }
            canvas += (size_t)layout.plane_rows * layout.row_words;
        }
    }
}

TM_INLINE uint32_t *view_of(const struct cpu *cpu, const struct batch *batch, uint32_t lesson)
{
    return batch->views + (size_t)lesson * cpu->layout.view_pitch;
}

/* Makes sure of the views of the `wanted` among the 64 lessons from `first`. */
static inline void make_views(const struct cpu *cpu, struct batch *batch, uint32_t first, uint64_t wanted)
{
    for (uint64_t left = wanted & ~batch->viewed[first / 64]; left; left &= left - 1) {
        const uint32_t lesson = first + __builtin_ctzll(left);
        if (cpu->layout.convolutional)
            draw_canvas(cpu, batch->inputs[lesson], view_of(cpu, batch, lesson));
        else
            spell_literals(cpu, batch->inputs[lesson], view_of(cpu, batch, lesson));
    }
    batch->viewed[first / 64] |= wanted;
}

/* The vectors that hold `count` examples, rounded up to a power of two so that the vote needs few versions. */
TM_INLINE uint32_t vectors_for(uint32_t count)
{
    return count <= LANES ? 1 : 2u << (31 - __builtin_clz((count - 1) / LANES));
}

/*
 * Fills columns[words, in whole vectors][vectors_for(count)] from `count` rows of `words` each. Spare lanes hold
 * anything.
 */
static inline void make_columns(const uint32_t *const *rows, uint32_t count, uint32_t words, uint32_t *columns)
{
    const size_t pitch = (size_t)vectors_for(count) * LANES;
    for (uint32_t first = 0; first < count; first += LANES) {
        for (uint32_t word = 0; word < words; word += LANES) {
            lanes square[LANES];
            UNROLLED
            for (uint32_t n = 0; n < LANES; n++)
                square[n] = load_first(rows[smaller(first + n, count - 1)] + word, words - word);
            transpose(square);
            UNROLLED
            for (uint32_t n = 0; n < LANES; n++)
                store(columns + (word + n) * pitch + first, square[n]);
        }
    }
}

/* With `negated`, each word's slices are followed by their negations, as in a clause. */
static inline void make_slices(const uint32_t *columns, uint32_t count, uint32_t words, bool negated, uint64_t *slices)
{
    const uint32_t vectors = vectors_for(count);
    for (size_t word = 0; word < words; word++) {
        lanes column[TILE / LANES];
        UNROLLED
        for (uint32_t n = 0; n < TILE / LANES; n++)
            column[n] = load(columns + (word * vectors + smaller(n, vectors - 1)) * LANES);
        for (size_t bit = 32; bit-- > 0;) {
            uint64_t slice[TILE_WORDS] = {0};
            UNROLLED
            for (uint32_t n = 0; n < TILE / LANES; n++) {
                slice[n * LANES / 64] |= (uint64_t)top_bits(column[n]) << (n * LANES % 64);
                column[n] += column[n];
            }
            UNROLLED
            for (int n = 0; n < TILE_WORDS; n++)
                slices[bit * TILE_WORDS + n] = slice[n];
        }
        for (size_t n = 0; negated && n < (size_t)32 * TILE_WORDS; n++)
            slices[(size_t)32 * TILE_WORDS + n] = ~slices[n];
        slices += (size_t)32 * TILE_WORDS << negated;
    }
}

#endif
