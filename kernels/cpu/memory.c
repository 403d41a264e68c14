/*
 * Where the CPU engine keeps things. One routine lists every array: run without memory it adds up their sizes, and
 * with memory it hands out their addresses, so the estimate cannot drift from the truth.
 */
#include "kernels/cpu/core.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GAP = CACHE_LINE }; /* poisoned, so that the sanitizer sees where each array ends */
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
enum { GAP = 0 };
#endif

enum { HUGE_PAGE = 2 << 20, CLAUSES_THAT_REPAY_SLICES = 128 };

struct arena {
    char *base; /* NULL while only measuring */
    uint64_t used;
};

static uint32_t padded(uint32_t count, uint32_t size)
{
    return groups_of(count, size) * size;
}

struct layout tm_cpu_layout(const struct tm_rule *rule, uint32_t lanes)
{
    const struct tm_machine *machine = &rule->machine;
    struct layout layout = {
        .lanes = lanes,
        .low_planes = machine->kind == TM_FUZZY ? TM_PLANES : TM_PLANES - 1,
        .clause_pitch = padded(rule->clause_words, lanes),
        .batch_pitch = padded(machine->batch, TILE),
        .output_pitch = padded(machine->outputs, lanes),
        .view_pitch = padded(rule->clause_words, lanes),
        .convolutional = machine->patch_height != 0,
    };
    if (!layout.convolutional) {
        /* A literal costs as much as two or three vectors of a column. */
        if (machine->kind != TM_FUZZY && machine->clauses >= CLAUSES_THAT_REPAY_SLICES)
            layout.few_literals = rule->shape.input_words * (TILE / lanes) / 3 + 1;
        return layout;
    }

    layout.phases_down = smaller(machine->stride, machine->patch_height);
    layout.phases_across = smaller(machine->stride, machine->patch_width);
    layout.plane_rows = groups_of(machine->height, machine->stride);
    layout.row_words = groups_of(groups_of(machine->width, machine->stride), 32);
    layout.canvas_words =
        machine->channels * layout.phases_down * layout.phases_across * layout.plane_rows * layout.row_words;
    /* Vectors of corners start on any row, and each lane reads the word after its own too. */
    layout.corner_words = padded(rule->shape.patch_rows * layout.row_words, lanes) + lanes;
    layout.view_pitch = padded(layout.canvas_words + 1, lanes) + lanes;
    return layout;
}

static void *take(struct arena *arena, uint64_t count, size_t size)
{
    char *start = arena->base ? arena->base + arena->used : NULL;
    const uint64_t bytes = count * size, room = (bytes + GAP + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    if (start)
        ASAN_POISON_MEMORY_REGION(start + bytes, room - bytes);
    arena->used += room;
    return start;
}

static void place_workspace(struct arena *arena, struct cpu *cpu, struct workspace *workspace)
{
    const struct layout *layout = &cpu->layout;
    const struct tm_shape *shape = &cpu->rule.shape;
    const bool images = layout->convolutional;
    const uint64_t voted_lessons = cpu->rule.machine.focused_negatives ? layout->batch_pitch : TILE;

    *workspace = (struct workspace){.cpu = cpu};
    for (struct batch *batch = workspace->batches; batch < workspace->batches + 2; batch++) {
        batch->rows = take(arena, (uint64_t)layout->batch_pitch * shape->input_words, sizeof(uint32_t));
        batch->views = take(arena, (uint64_t)layout->batch_pitch * layout->view_pitch, sizeof(uint32_t));
    }
    workspace->votes = take(arena, voted_lessons * layout->output_pitch + layout->batch_pitch, sizeof(int32_t));
    workspace->columns =
        take(arena, (uint64_t)padded(images ? layout->canvas_words : shape->input_words, layout->lanes) * TILE,
             sizeof(uint32_t));
    const uint64_t sliced_words = layout->few_literals ? layout->clause_pitch : layout->canvas_words;
    workspace->slices = take(arena, (sliced_words * 32 + MOST_LANES) * TILE_WORDS, sizeof(uint64_t));
    workspace->literals = take(arena, layout->clause_pitch, sizeof(uint32_t));
    workspace->term_places = take(arena, images ? shape->literals + 32 : 0, sizeof(uint32_t));
    workspace->term_flips = take(arena, images ? shape->literals + 32 : 0, sizeof(uint32_t));
    workspace->matches = take(arena, layout->corner_words, sizeof(uint32_t));
}

static void place(struct arena *arena, struct cpu *cpu)
{
    const struct layout *layout = &cpu->layout;
    const struct tm_shape *shape = &cpu->rule.shape;
    const uint64_t plane_words = (uint64_t)shape->all_clauses * layout->clause_pitch;

    cpu->includes = take(arena, plane_words, sizeof(uint32_t));
    cpu->low_planes = take(arena, plane_words * layout->low_planes, sizeof(uint32_t));
    cpu->weights = take(arena, shape->weights, sizeof(int32_t));
    cpu->clause_keys = take(arena, shape->all_clauses, sizeof(uint32_t));
    cpu->fired = take(arena, (uint64_t)shape->all_clauses * (layout->batch_pitch / 64), sizeof(uint64_t));
    cpu->pool = take(arena, cpu->rule.pool_words + layout->clause_pitch, sizeof(uint32_t));
    cpu->real_literals = take(arena, layout->clause_pitch, sizeof(uint32_t));
    cpu->places = take(arena, layout->convolutional ? padded(shape->features, 32) : 0, sizeof(uint32_t));
    cpu->corner_rows = take(arena, layout->corner_words, sizeof(uint32_t));
    cpu->corner_columns = take(arena, layout->corner_words, sizeof(uint32_t));
    cpu->workspaces = take(arena, cpu->threads, sizeof(struct workspace));
    for (unsigned n = 0; n < cpu->threads; n++) {
        struct workspace unplaced;
        place_workspace(arena, cpu, cpu->workspaces ? &cpu->workspaces[n] : &unplaced);
    }
}

uint64_t tm_cpu_memory_bytes(const struct tm_rule *rule, uint32_t lanes, unsigned threads)
{
    struct cpu cpu = {.rule = *rule, .layout = tm_cpu_layout(rule, lanes), .threads = threads};
    struct arena arena = {0};
    place(&arena, &cpu);
    return arena.used;
}

static void fill_canvas_tables(struct cpu *cpu)
{
    const struct tm_machine *machine = &cpu->rule.machine;
    const struct layout *layout = &cpu->layout;
    for (uint32_t feature = 0; feature < cpu->rule.shape.pixel_features; feature++) {
        const uint32_t x = feature % machine->patch_width, y = feature / machine->patch_width % machine->patch_height;
        const uint32_t channel = feature / machine->patch_width / machine->patch_height;
        const uint32_t plane =
            (channel * layout->phases_down + y % machine->stride) * layout->phases_across + x % machine->stride;
        cpu->places[feature] =
            (plane * layout->plane_rows + y / machine->stride) * layout->row_words * 32 + x / machine->stride;
    }
    for (uint32_t n = 0, rows = cpu->rule.shape.patch_rows - 1;
         n < cpu->rule.shape.features - cpu->rule.shape.pixel_features; n++)
        cpu->places[cpu->rule.shape.pixel_features + n] = 1 + (n < rows ? n : n - rows);
    for (uint32_t word = 0; word < layout->corner_words; word++) {
        cpu->corner_rows[word] = word / layout->row_words;
        cpu->corner_columns[word] = word % layout->row_words * 32;
    }
}

/* Everything starts as zeros, and pages that are never used, such as an idle thread's, cost nothing. */
bool tm_cpu_allocate(struct cpu *cpu, const uint32_t *pool)
{
    const uint64_t bytes = tm_cpu_memory_bytes(&cpu->rule, cpu->layout.lanes, cpu->threads);
    const size_t alignment = bytes >= 2 * (uint64_t)HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    cpu->memory = bytes < SIZE_MAX / 2 ? calloc(1, bytes + alignment) : NULL;
    if (!cpu->memory)
        return false;
    struct arena arena = {.base = (char *)cpu->memory + -(uintptr_t)cpu->memory % alignment};
    if (alignment == HUGE_PAGE)
        (void)madvise(arena.base, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    place(&arena, cpu);

    memcpy(cpu->pool, pool, (cpu->rule.pool_words + cpu->rule.clause_words) * sizeof *pool);
    for (uint32_t word = 0; word < cpu->rule.clause_words; word++)
        cpu->real_literals[word] = tm_real_literals(&cpu->rule, word);
    if (cpu->layout.convolutional)
        fill_canvas_tables(cpu);
    return true;
}
