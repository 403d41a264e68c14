/* Quantile thresholds, and adaptive thresholding against its definition. */
#include "tests/unit/data/fixture.h"

#include "kernels/random.h"
#include "worker/lib/base/sort.h"
#include "worker/lib/encode/adaptive.h"
#include "worker/lib/encode/ladder.h"
#include "worker/lib/encode/sample.h"

/* The numbers 1 to `count`, after `zeros` zeros. */
static uint32_t thresholds_of(uint32_t zeros, uint32_t count, uint32_t capacity, uint32_t levels, double *thresholds)
{
    struct tm_sample sample = {0};
    for (uint32_t i = 0; i < zeros + count; i++)
        assert_true(tm_sample_add(&sample, i < zeros ? 0 : i - zeros + 1, capacity));
    tm_sample_sort(&sample);
    const uint32_t written = tm_sample_thresholds(&sample, levels, thresholds);
    tm_buffer_free(&sample.values);
    return written;
}

static void even_values_give_quantiles(void **state)
{
    (void)state;
    double thresholds[3];
    assert_int_equal(thresholds_of(0, 100, 1000, 3, thresholds), 3);
    assert_memory_equal(thresholds, ((double[]){25, 50, 75}), sizeof thresholds);
}

static void few_values_are_all_told_apart(void **state)
{
    (void)state;
    double thresholds[8];
    assert_int_equal(thresholds_of(500, 3, 1000, 8, thresholds), 3);
    assert_memory_equal(thresholds, ((double[]){0, 1, 2}), 3 * sizeof *thresholds);
    assert_int_equal(thresholds_of(500, 0, 1000, 8, thresholds), 0);
}

static void one_common_value_takes_one_threshold(void **state)
{
    (void)state;
    double thresholds[4];
    assert_int_equal(thresholds_of(9900, 100, 10000, 4, thresholds), 4);
    assert_memory_equal(thresholds, ((double[]){0, 25, 50, 75}), sizeof thresholds);
}

static void a_sample_follows_a_sorted_stream_and_keeps_a_rare_value(void **state)
{
    (void)state;
    double thresholds[3];
    assert_int_equal(thresholds_of(0, 100000, 2000, 3, thresholds), 3);
    for (uint32_t i = 0; i < 3; i++)
        assert_in_range(thresholds[i], 25000 * (i + 1) - 3000, 25000 * (i + 1) + 3000);
    assert_int_equal(thresholds_of(100000, 1, 100, 3, thresholds), 1);
}

static int clamp(int value, int size)
{
    return value < 0 ? 0 : value < size ? value : size - 1;
}

static bool plain_adaptive(const uint8_t *pixels, int height, int width, int y, int x)
{
    static const uint64_t weights[] = TM_ADAPTIVE_WEIGHTS;
    uint64_t sum = 0, total = 0;
    for (int dy = -5; dy <= 5; dy++) {
        for (int dx = -5; dx <= 5; dx++) {
            const uint64_t weight = weights[abs(dy)] * weights[abs(dx)];
            sum += weight * pixels[clamp(y + dy, height) * width + clamp(x + dx, width)];
            total += weight;
        }
    }
    return pixels[y * width + x] > (double)sum / (double)total - 2;
}

static void adaptive_is_its_definition(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 100; seed++) {
        const int height = 1 + (int)(tm_hash(seed, 1) % 20), width = 1 + (int)(tm_hash(seed, 2) % 20);
        uint8_t pixels[400], flags[400];
        for (uint32_t i = 0; i < sizeof pixels; i++)
            pixels[i] = (uint8_t)(255 - tm_hash(seed, i + 3) % (seed % 2 ? 256 : 8));
        void *scratch = malloc(tm_adaptive_scratch_bytes((uint32_t)height, (uint32_t)width));
        tm_adaptive(pixels, (uint32_t)height, (uint32_t)width, scratch, flags);
        free(scratch);
        for (int i = 0; i < height * width; i++)
            assert_int_equal(flags[i], plain_adaptive(pixels, height, width, i / width, i % width));
    }
}

static void the_sort_orders_any_numbers_and_keeps_the_order_of_zeros(void **state)
{
    (void)state;
    enum { MOST = 600 };
    for (uint32_t count = 0; count < MOST; count += 37) {
        double numbers[MOST], wanted[MOST];
        for (uint32_t n = 0, place; n < count; n++) {
            const uint32_t draw = tm_hash(count, n);
            numbers[n] = ldexp(draw % 5 ? draw : 0, count % 2 ? (int)(draw % 90) - 70 : 0) * (draw >> 31 ? -1 : 1);
            for (place = n; place > 0 && wanted[place - 1] > numbers[n]; place--)
                wanted[place] = wanted[place - 1];
            wanted[place] = numbers[n];
        }
        tm_sort_numbers(numbers, count);
        assert_memory_equal(numbers, wanted, count * sizeof *numbers);
    }
}

static void the_ladder_counts_the_thresholds_below(void **state)
{
    (void)state;
    enum { MOST = 80 };
    double thresholds[MOST], marks[MOST];
    for (uint32_t count = 0; count < MOST; count++) {
        tm_mark_thresholds(thresholds, count, marks);
        for (uint32_t below = 0; below <= count; below++) {
            assert_int_equal(tm_count_below(thresholds, marks, count, below - 0.5), below);
            assert_int_equal(tm_count_below(thresholds, marks, count, below), below);
        }
        thresholds[count] = count;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(even_values_give_quantiles),
        cmocka_unit_test(few_values_are_all_told_apart),
        cmocka_unit_test(one_common_value_takes_one_threshold),
        cmocka_unit_test(a_sample_follows_a_sorted_stream_and_keeps_a_rare_value),
        cmocka_unit_test(the_sort_orders_any_numbers_and_keeps_the_order_of_zeros),
        cmocka_unit_test(the_ladder_counts_the_thresholds_below),
        cmocka_unit_test(adaptive_is_its_definition),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
