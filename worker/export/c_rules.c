/*
 * The rules as C. A plain rule gives up at its first miss, so a list of literals is both small and quick. A fuzzy one
 * must count them all, which masks do faster wherever they are not mostly empty.
 */
#include "worker/export/c_file.h"

#include "worker/embedded.h"

#include <stdlib.h>

enum { LANES = 16, MOST_DENSE_OUTPUTS = 64, WORDS_FOR_A_LITERAL = 2 };

static bool suits_masks(const struct rulebook *book)
{
    const struct model *model = book->model;
    if (book->tolerance == 1 || model->machine.patch_height || model->machine.outputs > MOST_DENSE_OUTPUTS)
        return false;
    uint64_t literals = 0;
    for (uint32_t n = 0; n < book->count; n++)
        literals += book->rules[n].literal_count;
    return literals * WORDS_FOR_A_LITERAL > (uint64_t)book->count * model->shape.input_words;
}

static int64_t literal_code(const struct model *model, uint32_t literal)
{
    const struct tm_shape *shape = &model->shape;
    const uint32_t feature = literal % shape->features;
    const int64_t place = feature < shape->pixel_features ? literals_input_bit(model, feature, 0, 0)
                                                          : shape->input_bits + (feature - shape->pixel_features);
    return 2 * place + (literal >= shape->features);
}

static void write_lists(FILE *out, const struct rulebook *book)
{
    struct tm_buffer literal_starts = {0}, literals = {0}, weight_starts = {0}, outputs = {0}, weights = {0};
    c_add_integer(&literal_starts, 0);
    c_add_integer(&weight_starts, 0);
    for (const struct rule *rule = book->rules; rule < book->rules + book->count; rule++) {
        for (uint32_t n = 0; n < rule->literal_count; n++)
            c_add_integer(&literals, literal_code(book->model, rule->literals[n]));
        for (uint32_t n = 0; n < rule->weight_count; n++) {
            c_add_integer(&outputs, rule->weights[n].output);
            c_add_integer(&weights, rule->weights[n].weight);
        }
        c_add_integer(&literal_starts, c_count(&literals));
        c_add_integer(&weight_starts, c_count(&weights));
    }
    c_define(out, "TM_RULES", book->count);
    c_define(out, "TM_TOLERANCE", book->tolerance);
    c_define(out, "TM_PATCH_ROWS", book->model->shape.patch_rows);
    c_define(out, "TM_PATCH_COLUMNS", book->model->shape.patch_columns);
    c_define(out, "TM_STRIDE", book->model->machine.stride);
    c_integers(out, NULL, "tm_literal_starts", &literal_starts);
    c_integers(out, NULL, "tm_literals", &literals);
    c_integers(out, NULL, "tm_weight_starts", &weight_starts);
    c_integers(out, NULL, "tm_weight_outputs", &outputs);
    c_integers(out, NULL, "tm_weights", &weights);
    fprintf(out, "\n%s\n", embedded_votes_sparse_inc);
}

struct masks {
    struct tm_buffer tolerances, cares, wants, weights;
};

/* A bit that is wanted both ways always costs one miss, so it leaves the masks and lowers the rule's tolerance. */
static void add_block(struct masks *masks, const struct rulebook *book, uint32_t first)
{
    const struct tm_shape *shape = &book->model->shape;
    const struct rule *rules = book->rules + first;
    const uint32_t used = book->count - first < LANES ? book->count - first : LANES;
    const size_t cells = (size_t)shape->input_words * LANES;
    uint32_t *cares = job_allocate(cells, sizeof *cares), *wants = job_allocate(cells, sizeof *wants);
    for (uint32_t lane = 0; lane < LANES; lane++) {
        int64_t tolerance = book->tolerance;
        for (uint32_t n = 0; lane < used && n < rules[lane].literal_count; n++) {
            const uint32_t literal = rules[lane].literals[n], feature = literal % shape->features;
            const uint32_t cell = feature / 32 * LANES + lane, bit = 1u << feature % 32;
            tolerance -= (cares[cell] & bit) != 0;
            cares[cell] ^= bit;
            wants[cell] |= literal < shape->features ? bit : 0;
        }
        c_add_integer(&masks->tolerances, tolerance);
    }
    for (size_t cell = 0; cell < cells; cell++) {
        c_add_integer(&masks->cares, cares[cell]);
        c_add_integer(&masks->wants, wants[cell]);
    }
    for (uint32_t output = 0; output < book->model->machine.outputs; output++)
        for (uint32_t lane = 0; lane < LANES; lane++)
            c_add_integer(&masks->weights, lane < used ? rule_weight(&rules[lane], output) : 0);
    free(cares);
    free(wants);
}

static void write_masks(FILE *out, const struct rulebook *book)
{
    struct masks masks = {0};
    for (uint32_t first = 0; first < book->count; first += LANES)
        add_block(&masks, book, first);
    c_define(out, "TM_LANES", LANES);
    c_define(out, "TM_BLOCKS", c_count(&masks.tolerances) / LANES);
    c_integers(out, "int32_t", "tm_tolerances", &masks.tolerances);
    c_integers(out, "TM_ALIGNED uint32_t", "tm_cares", &masks.cares);
    c_integers(out, "TM_ALIGNED uint32_t", "tm_wants", &masks.wants);
    c_integers(out, "TM_ALIGNED int32_t", "tm_weights", &masks.weights);
    fprintf(out, "\n%s\n", embedded_votes_dense_inc);
}

void c_write_rules(FILE *out, const struct rulebook *book)
{
    struct tm_buffer bias = {0};
    for (uint32_t output = 0; output < book->model->machine.outputs; output++)
        c_add_integer(&bias, book->bias[output]);
    c_integers(out, "int32_t", "tm_bias", &bias);
    (suits_masks(book) ? write_masks : write_lists)(out, book);
}
