/*
 * The CPU engine's data, shared by the files that schedule work and by the paths that do it.
 *
 * Automata are bit planes. What a clause includes is all that a vote reads, so it has an array of its own. For a crisp
 * clause that is the top plane, and for a fuzzy one it is kept beside all eight. The other planes lie together, a
 * vector of each in turn. Bits that are no literal stay 0.
 *
 * An image is drawn on a canvas before its patches are matched: rows start on a word, and with a stride of s the pixels
 * are spread over s x s planes. A pixel of the patch is then the same offset from every patch's corner, and
 * neighbouring patches are neighbouring bits, whatever the stride.
 */
#ifndef TM_KERNELS_CPU_CORE_H
#define TM_KERNELS_CPU_CORE_H

#include "kernels/backend.h"
#include "kernels/threads.h"

#include <stdalign.h>
#include <stdatomic.h>

enum {
    CACHE_LINE = 64,
    MOST_LANES = 16, /* 32-bit words in the widest vector */

    TILE = 128, /* examples that are voted on together */
    TILE_WORDS = TILE / 64,
    BATCH_WORDS = TM_MAX_BATCH / 64,
};

struct layout {
    uint32_t lanes;        /* words in a vector of the path in use */
    uint32_t low_planes;   /* those that are not `includes` */
    uint32_t clause_pitch; /* clause words, in whole vectors */
    uint32_t batch_pitch;  /* lessons, in whole tiles */
    uint32_t output_pitch; /* outputs, in whole vectors */
    uint32_t view_pitch;   /* words in an example's view: its literals if the machine is flat, else its canvas */

    uint32_t few_literals; /* up to so many, a flat clause votes on slices; 0 if none does */

    bool convolutional;
    uint32_t phases_down, phases_across; /* planes of the canvas for each channel */
    uint32_t plane_rows, row_words, canvas_words;
    uint32_t corner_words; /* the start of the canvas, where patches have their corners, in whole vectors */
};

/* One epoch's lessons. */
struct lessons {
    uint32_t *order;   /* [count]: the example in each place */
    uint32_t *numbers; /* the lessons, bank after bank; NULL where a bank's follow from their rank */
    uint32_t *starts;  /* [banks + 1], into `numbers` */
};

/* Some lessons of one bank, or some examples to score. */
struct batch {
    uint32_t step, count;
    const uint32_t *inputs[TM_MAX_BATCH];
    uint32_t numbers[TM_MAX_BATCH], outputs[TM_MAX_BATCH];
    int32_t goals[TM_MAX_BATCH];
    uint32_t *rows;               /* [batch_pitch][input_words]: sparse examples, written out */
    uint32_t *views;              /* [batch_pitch][view_pitch] */
    uint64_t viewed[BATCH_WORDS]; /* a view is made when it is first needed */
};

/* What the vote on a batch means for each lesson. */
struct gaps {
    alignas(CACHE_LINE) uint32_t chances[TM_MAX_BATCH];
    uint32_t outputs[TM_MAX_BATCH];
    uint64_t rising[BATCH_WORDS];    /* the vote must rise */
    uint64_t unsettled[BATCH_WORDS]; /* the vote must move */
};

/* A thread's own memory. */
struct workspace {
    alignas(CACHE_LINE) _Atomic uint64_t heartbeat;
    struct cpu *cpu;
    const char *kernel; /* with `step`, where a bounds check says that it tripped */
    uint32_t step;

    struct batch batches[2];
    int32_t *votes;
    uint32_t *columns;     /* [input_words or canvas_words][TILE]: a tile's examples, one a lane */
    uint64_t *slices;      /* [canvas_words or clause_pitch][32][TILE_WORDS]: the same, one a bit */
    uint32_t *literals;    /* [clause_pitch]: of the patch in hand, or a mask over them */
    uint32_t *term_places; /* [literals]: for those that a convolutional clause includes, their features' places */
    uint32_t *term_flips;  /* [literals]: all ones for a negation */
    uint32_t *matches;     /* [corner_words]: a bit for each of the best patches */
    alignas(CACHE_LINE) uint32_t values[TILE]; /* a fuzzy clause's outputs */
    alignas(CACHE_LINE) uint32_t choice_keys[TM_MAX_BATCH];
    uint32_t noise_keys[TM_MAX_BATCH];
};

/* What to make of the outputs of some clauses on a tile. Clause c's weights are weights[c * width ...]. */
enum tally {
    TALLY_BY_OUTPUT,  /* add to votes[width][TILE]: the quicker way for few outputs */
    TALLY_BY_EXAMPLE, /* add to votes[TILE][output_pitch] */
    TALLY_BY_LESSON,  /* add the weight for the lesson's own output to votes[TILE] */
    TALLY_NOTHING,    /* store those that are not 0 in outputs[TILE][all_clauses] */
};

struct range {
    uint32_t first, end;
};

struct vote_request {
    struct range clauses;
    bool training;
    enum tally tally;
    const int32_t *weights;
    uint32_t width;
    int32_t *votes;
    void *outputs;
    uint32_t output_size;
};

/* The kernels, compiled once for each instruction set. A tile is named by its first lesson. */
struct path {
    const char *name;
    uint32_t lanes;
    void (*lay_out_tile)(struct workspace *workspace, struct batch *batch, uint32_t tile);
    void (*vote)(struct workspace *workspace, const struct batch *batch, uint32_t tile,
                 const struct vote_request *request);
    void (*find_gaps)(const struct tm_rule *rule, const struct batch *batch, const int32_t *votes, struct gaps *gaps);
    void (*feedback)(struct workspace *workspace, struct batch *batch, const struct gaps *gaps, struct range clauses);
};

extern const struct path tm_cpu_path_avx512, tm_cpu_path_avx2, tm_cpu_path_portable;

/* The first index that a bounds check stopped. */
struct violation {
    atomic_bool happened;
    const char *kernel, *array;
    uint64_t index, bound;
    uint32_t step;
};

struct cpu {
    struct tm_rule rule;
    struct layout layout;
    const struct path *path;
    struct tm_epoch_keys keys;

    uint32_t *includes;    /* [all_clauses][clause_pitch] */
    uint32_t *low_planes;  /* [all_clauses][clause_pitch / lanes][low_planes][lanes] */
    int32_t *weights;      /* [all_clauses][weights_per_clause] */
    uint32_t *clause_keys; /* [all_clauses] for this epoch; 0, which no key is, for a dropped clause */
    uint64_t *fired;       /* [all_clauses][batch_pitch / 64] at the last vote */

    uint32_t *pool;          /* [pool_words + clause_pitch] */
    uint32_t *real_literals; /* [clause_pitch] */
    uint32_t *places; /* [features]: a pixel's offset on the canvas in bits; the i + 1 of "row > i" or "column > i" */
    uint32_t *corner_rows;    /* [corner_words]: the patch row of each word */
    uint32_t *corner_columns; /* [corner_words]: the patch column of its first bit */

    unsigned threads;
    uint64_t share_cycles; /* the least work that is worth a thread's joining in for one step */
    uint64_t cache_bytes;  /* how much of a core's own cache to count on */
    struct tm_threads *thread_pool;
    struct workspace *workspaces; /* [threads] */
    struct group *groups;         /* [threads] */
    struct violation violation;
    void *memory; /* the one allocation that holds all of the arrays */
};

static inline uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t groups_of(uint32_t count, uint32_t size)
{
    return (count + size - 1) / size;
}

__attribute__((cold)) void tm_cpu_violate(struct workspace *workspace, const char *array, uint64_t index,
                                          uint64_t bound);

/* Every index that depends on data comes through here. A bad one is recorded, and 0 is used in its place. */
static inline uint32_t checked(struct workspace *workspace, const char *array, uint32_t index, uint32_t bound)
{
    if (__builtin_expect(index < bound, 1))
        return index;
    tm_cpu_violate(workspace, array, index, bound);
    return 0;
}

/* Only its own thread writes a heartbeat, so this needs no locked instruction. */
static inline void note_progress(struct workspace *workspace)
{
    const uint64_t beats = atomic_load_explicit(&workspace->heartbeat, memory_order_relaxed);
    atomic_store_explicit(&workspace->heartbeat, beats + 1, memory_order_relaxed);
}

/* The bits of an example that is to be number `n` of a batch. */
static inline const uint32_t *tm_cpu_input(const struct cpu *cpu, const struct tm_examples *examples, size_t example,
                                           const struct batch *batch, size_t n)
{
    const size_t words = cpu->rule.shape.input_words;
    if (examples->inputs)
        return examples->inputs + example * words;
    (void)tm_examples_row(examples, example, batch->rows + n * words, words);
    return batch->rows + n * words;
}

/* memory.c */
struct layout tm_cpu_layout(const struct tm_rule *rule, uint32_t lanes);
uint64_t tm_cpu_memory_bytes(const struct tm_rule *rule, uint32_t lanes, unsigned threads);
bool tm_cpu_allocate(struct cpu *cpu, const uint32_t *pool);

/* state.c */
void tm_cpu_reset(struct cpu *cpu);
void tm_cpu_load(struct cpu *cpu, const struct tm_state *state);
void tm_cpu_save(struct cpu *cpu, const struct tm_state *state);

/* lessons.c */
uint64_t tm_cpu_lessons_bytes(const struct tm_rule *rule, uint32_t count);
struct lessons *tm_cpu_lessons_new(const struct tm_rule *rule, uint32_t count);
uint32_t tm_cpu_sort_lessons(struct cpu *cpu, const struct tm_set *set, uint32_t epoch);
uint32_t tm_cpu_bank_steps(const struct cpu *cpu, const struct tm_set *set, uint32_t bank);
void tm_cpu_gather(struct workspace *workspace, const struct tm_set *set, uint32_t bank, uint32_t step,
                   struct batch *batch);
void tm_cpu_plant_bad_index(const struct cpu *cpu, const struct tm_set *set, uint32_t step);
uint32_t tm_cpu_class_of(struct workspace *workspace, const struct tm_set *set, uint32_t number);

/* draw.c */
uint64_t tm_cpu_image_bytes(const struct tm_filter *filter, uint64_t count, unsigned threads);
void tm_cpu_draw(struct cpu *cpu, const struct tm_set *set, const struct tm_drawing *drawing);

/* train.c */
struct group *tm_cpu_groups_new(unsigned count);
void tm_cpu_groups_free(struct group *groups, unsigned count);
void tm_cpu_train(struct cpu *cpu, const struct tm_set *set, struct range steps);

/* score.c */
void tm_cpu_score(struct cpu *cpu, const struct tm_set *set, struct range examples, const int32_t *table,
                  int32_t *votes);
void tm_cpu_clause_outputs(struct cpu *cpu, const struct tm_set *set, struct range examples, void *outputs,
                           uint32_t size);

/* backend.c */

/* Roughly what it costs to evaluate one clause on `count` examples. It only steers how work is shared. */
uint64_t tm_cpu_vote_cycles(const struct cpu *cpu, uint32_t count);

/* How many threads are worth waking for so much work. */
unsigned tm_cpu_threads_for(const struct cpu *cpu, uint64_t cycles);

/* Calls `job` on pieces of [0, count), `piece` long or less, from as many threads as the work is worth. */
void tm_cpu_for_each(struct cpu *cpu, uint32_t count, uint32_t piece, uint64_t cycles,
                     void (*job)(struct workspace *workspace, struct range piece, const void *context),
                     const void *context);

#endif
