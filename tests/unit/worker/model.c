/* The model file: what is written comes back, and nothing damaged or forged gets through the loader. */
#include "kernels/rule.h"
#include "tests/unit/worker/stamp.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

struct bytes {
    uint8_t *data;
    size_t size;
};

/* 200 features make gaps of over 127, which take two bytes in the compact form. Clauses 0, 2 and 4 are equal. */
static struct model small_model(enum tm_kind kind, bool refit)
{
    const struct tm_machine machine = {.kind = kind,
                                       .outputs = 2,
                                       .clauses = 6,
                                       .height = 1,
                                       .width = 200,
                                       .channels = 1,
                                       .stride = 1,
                                       .negated = true,
                                       .threshold = 9,
                                       .specificity = 3.9,
                                       .max_weight = 4,
                                       .tolerance = 2,
                                       .boost = true,
                                       .batch = 4,
                                       .seed = UINT32_MAX};
    struct model model;
    struct model_error error;
    assert_true(model_init(&model, &machine, &error));
    for (uint32_t clause = 0; clause < model.shape.all_clauses; clause++) {
        uint8_t *automata = model.state.automata + (size_t)clause * model.shape.literals;
        for (uint32_t literal = 0; literal < model.shape.literals; literal++)
            automata[literal] = tm_hash(clause, literal) % MODEL_INCLUDED;
        automata[clause <= 4 && clause % 2 == 0 ? 0 : clause] = (uint8_t)(MODEL_INCLUDED + clause);
        automata[399] = 255;
    }
    for (int32_t n = 0; n < (int32_t)model.shape.weights; n++)
        model.state.weights[n] = (n % 2 ? -1 : 1) * (kind == TM_FUZZY ? 1 : 1 + n % 4);
    if (refit) {
        assert_true(model_add_refit(&model));
        for (int32_t n = 0; n < (int32_t)model.shape.all_clauses * 2; n++)
            model.refit.table[n] = n + 1;
        model.refit.bias[1] = -7;
        model.refit.scale = 0.1;
    }
    model.epochs = 1;
    model.calibration = 1.0 / 3;
    json_object_set_new(model.history, "train", json_pack("[f]", 0.7));
    return model;
}

static struct bytes written(const struct model *model)
{
    const int file = memfd_create("model", 0);
    assert_int_equal(model_write(model, file), 0);
    struct bytes bytes = {.size = (size_t)lseek(file, 0, SEEK_END)};
    bytes.data = malloc(bytes.size);
    assert_int_equal(pread(file, bytes.data, bytes.size, 0), bytes.size);
    close(file);
    return bytes;
}

static void assert_refused(struct bytes bytes, const char *words)
{
    struct model model;
    struct model_error error;
    assert_false(model_parse(&model, bytes.data, bytes.size, MODEL_MAX_AUTOMATA, &error));
    if (!strstr(error.text, words))
        fail_msg("\"%s\" lacks \"%s\"", error.text, words);
}

static void every_form_comes_back_to_the_same_bytes(void **state)
{
    (void)state;
    for (unsigned form = 0; form < 12; form++) {
        struct model model = small_model(form / 4, form & 1), loaded;
        struct model_error error;
        if (form & 2)
            assert_true(model_make_compact(&model));
        struct bytes first = written(&model);
        assert_true(model_parse(&loaded, first.data, first.size, MODEL_MAX_AUTOMATA, &error));
        assert_memory_equal(loaded.state.automata, model.state.automata, model.shape.automata);
        assert_int_equal(model_weight(&loaded, 1, 0), model_weight(&model, 1, 0));
        assert_true(loaded.calibration == model.calibration && loaded.machine.specificity == 3.9);

        struct bytes second = written(&loaded);
        assert_int_equal(second.size, first.size);
        assert_memory_equal(second.data, first.data, first.size);
        free(first.data);
        free(second.data);
        model_free(&model);
        model_free(&loaded);
    }
}

static void the_compact_form_merges_equal_clauses_and_drops_impossible_ones(void **state)
{
    (void)state;
    struct model model = small_model(TM_CLASSIC, false);
    model.state.automata[1 * 400 + 200 + 1] = 255; /* clause 1 wants feature 1 and its negation */
    assert_true(model_make_compact(&model));
    const int32_t expected[] = {1 + 3 + 1, 0, 0, -4, 0, -2};
    assert_memory_equal(model.state.weights, expected, sizeof expected);
    assert_int_equal(model_clause(&model, 0)[399], MODEL_INCLUDED);
    assert_int_equal(model_clause(&model, 2)[399], 0);
    model_free(&model);
}

static void any_cut_or_changed_bit_is_refused(void **state)
{
    (void)state;
    struct model model = small_model(TM_CLASSIC, true);
    assert_true(model_make_compact(&model));
    struct bytes bytes = written(&model);
    for (size_t at = 0; at < bytes.size; at++) {
        assert_refused((struct bytes){bytes.data, at}, at >= MODEL_CHECKED_FROM ? "cut short" : "not a model");
        bytes.data[at] ^= 1 << at % 8;
        assert_refused(bytes, "");
        bytes.data[at] ^= 1 << at % 8;
    }
    free(bytes.data);
    model_free(&model);
}

static void a_forged_header_is_refused_by_its_fault(void **state)
{
    (void)state;
    static const char *const forgeries[][3] = {
        {"\"version\":\"1\"", "\"version\":\"2\"", "format version 2"},
        {"clauses\\\":6", "clauses\\\":8", "does not fit its machine"},
        {"clauses\\\":6", "clauses\\\":0", "--clauses must be"},
        {"max_weight\\\":4", "max_weight\\\":3", "weights are outside"},
        {"classic", "quantum", "\"kind\""},
        {"\"I32\"", "\"F32\"", "does not fit its machine"},
        {"\"epochs\":\"1\"", "\"epochs\":\"2\"", "history"},
        {"\"encoder\":\"{}\"", "\"encoder\":\"[]\"", "encoder"},
    };
    struct model model = small_model(TM_CLASSIC, true);
    for (size_t n = 0; n < sizeof forgeries / sizeof *forgeries; n++) {
        struct bytes bytes = written(&model);
        uint8_t *place = memmem(bytes.data, bytes.size, forgeries[n][0], strlen(forgeries[n][0]));
        assert_non_null(place);
        memcpy(place, forgeries[n][1], strlen(forgeries[n][1]));
        stamp_checksum(bytes.data, bytes.size);
        assert_refused(bytes, forgeries[n][2]);
        free(bytes.data);
    }
    model_free(&model);
}

static void a_refit_whose_votes_could_overflow_is_refused(void **state)
{
    (void)state;
    struct model model = small_model(TM_FUZZY, true);
    model.refit.table[3] = INT32_MAX / 2; /* times a tolerance of 2, plus the rest */
    struct bytes bytes = written(&model);
    assert_refused(bytes, "weights are outside");
    free(bytes.data);
    model_free(&model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_comes_back_to_the_same_bytes),
        cmocka_unit_test(the_compact_form_merges_equal_clauses_and_drops_impossible_ones),
        cmocka_unit_test(any_cut_or_changed_bit_is_refused),
        cmocka_unit_test(a_forged_header_is_refused_by_its_fault),
        cmocka_unit_test(a_refit_whose_votes_could_overflow_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
