/* The scheduler on made-up boxes: its rules one at a time, and what must hold on any box. */
#include "daemon/jobs/scheduler.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SLICE 60.0
#define MAX_CLAIMS 24

enum { ALICE, BOB, CAROL };

/* Eight cores, and cards with two places each. Every device has 100 bytes. */
struct box {
    struct offer offers[4];
    size_t offer_count;
    struct need needs[MAX_CLAIMS];
    struct claim claims[MAX_CLAIMS];
    size_t count;
    double usage[3];
};

static void make_box(struct box *box, int gpus)
{
    *box = (struct box){.offer_count = 1 + (size_t)gpus};
    for (int i = 0; i <= gpus; i++)
        box->offers[i] = (struct offer){.gpu_index = i - 1,
                                        .health = TM__DEVICE__HEALTH__READY,
                                        .capacity_bytes = 100,
                                        .room_bytes = 100,
                                        .slots = i == HOST ? 8 : 2};
}

static struct need wanting(int kind, uint64_t bytes)
{
    return (struct need){.want = {.kind = kind, .index = -1}, .gpu_bytes = bytes, .host_bytes = bytes, .threads = 8};
}

static uint64_t add_waiting(struct box *box, uint32_t user, struct need need)
{
    box->needs[box->count] = need;
    box->claims[box->count] =
        (struct claim){.job = box->count, .user = user, .usage = box->usage[user], .need = &box->needs[box->count]};
    return box->count++;
}

static uint64_t add_running(struct box *box, uint32_t user, struct need need, int device, double seconds)
{
    struct claim *claim = &box->claims[add_waiting(box, user, need)];
    claim->running = true;
    claim->device = device;
    claim->seconds = seconds;
    claim->threads = need.threads;
    box->offers[device].room_bytes -= need.gpu_bytes;
    box->offers[device].reserved_bytes += need.gpu_bytes;
    box->offers[device].used_slots += device == HOST ? need.threads : 1;
    return claim->job;
}

/* Schedules a copy, so that a test can change the box and ask again. */
static struct claim verdict(const struct box *box, uint64_t job)
{
    struct box copy = *box;
    schedule(copy.offers, copy.offer_count, copy.claims, copy.count, SLICE);
    const struct claim *claim = copy.claims;
    while (claim->job != job)
        claim++;
    return *claim;
}

static void long_queue_does_not_stand_before_another_user(void **state)
{
    (void)state;
    struct box box;
    make_box(&box, 1);
    box.usage[BOB] = 30;
    for (int i = 0; i < 10; i++)
        add_waiting(&box, ALICE, wanting(TM_WANT_GPU, 1));
    uint64_t bob = add_waiting(&box, BOB, wanting(TM_WANT_GPU, 1));
    assert_int_equal(verdict(&box, 0).decision, START);
    assert_int_equal(verdict(&box, bob).decision, START);
    assert_int_equal(verdict(&box, 1).obstacle, OBSTACLE_SLOTS);
}

static void job_yields_after_its_slice_to_a_lighter_user(void **state)
{
    (void)state;
    struct box box;
    make_box(&box, 1);
    box.usage[ALICE] = 100;
    uint64_t running = add_running(&box, ALICE, wanting(TM_WANT_GPU, 80), 1, SLICE);
    add_waiting(&box, ALICE, wanting(TM_WANT_GPU, 80));
    assert_int_equal(verdict(&box, running).decision, KEEP);
    uint64_t bob = add_waiting(&box, BOB, wanting(TM_WANT_GPU, 80));
    assert_int_equal(verdict(&box, running).decision, YIELD);

    box.claims[running].seconds = SLICE - 1;
    assert_int_equal(verdict(&box, running).decision, KEEP);
    box.claims[running].seconds = SLICE;
    box.claims[bob].usage = 200;
    assert_int_equal(verdict(&box, running).decision, KEEP);
}

static void first_slice_to_end_on_any_card_is_taken(void **state)
{
    (void)state;
    struct box box;
    make_box(&box, 2);
    for (int i = 0; i < 4; i++)
        add_running(&box, ALICE, wanting(TM_WANT_GPU, 1), 1 + i / 2, i == 3 ? SLICE : 1);
    add_waiting(&box, BOB, wanting(TM_WANT_GPU, 1));
    for (uint64_t job = 0; job < 4; job++)
        assert_int_equal(verdict(&box, job).decision, job == 3 ? YIELD : KEEP);
}

static void small_jobs_do_not_starve_a_large_one(void **state)
{
    (void)state;
    struct box box;
    make_box(&box, 1);
    box.usage[ALICE] = 100;
    uint64_t running = add_running(&box, ALICE, wanting(TM_WANT_GPU, 30), 1, 1);
    uint64_t small = add_waiting(&box, ALICE, wanting(TM_WANT_GPU, 10));
    add_waiting(&box, BOB, wanting(TM_WANT_GPU, 90));
    assert_int_equal(verdict(&box, small).obstacle, OBSTACLE_TURN);

    /* With another program on the card the large job could not run anyway, so no one makes way for it. */
    box.offers[1].room_bytes -= 50;
    box.claims[running].seconds = SLICE;
    assert_int_equal(verdict(&box, small).decision, START);
    assert_int_equal(verdict(&box, running).decision, KEEP);
}

static void memory_on_its_way_back_is_kept_for_the_job_that_waits(void **state)
{
    (void)state;
    struct box box;
    make_box(&box, 1);
    box.usage[ALICE] = 100;
    uint64_t running = add_running(&box, ALICE, wanting(TM_WANT_GPU, 10), 1, SLICE);
    uint64_t small = add_waiting(&box, ALICE, wanting(TM_WANT_GPU, 10));
    uint64_t large = add_waiting(&box, BOB, wanting(TM_WANT_GPU, 90));
    box.offers[1].room_bytes -= box.offers[1].returning_bytes = 30;
    assert_int_equal(verdict(&box, small).obstacle, OBSTACLE_TURN);
    assert_int_equal(verdict(&box, running).decision, KEEP);
    box.needs[large].gpu_bytes = 91;
    assert_int_equal(verdict(&box, running).decision, YIELD);
}

static void no_one_makes_way_for_a_job_that_its_own_user_blocks(void **state)
{
    (void)state;
    for (int short_of_cores = 0; short_of_cores <= 1; short_of_cores++) {
        struct box box;
        make_box(&box, 0);
        box.usage[BOB] = 500;
        struct need small = wanting(TM_WANT_CPU, 10), whole = wanting(TM_WANT_CPU, short_of_cores ? 10 : 100);
        small.threads = 1;
        whole.exact_threads = short_of_cores;
        add_running(&box, ALICE, small, HOST, SLICE);
        uint64_t blocked = add_waiting(&box, ALICE, whole);
        uint64_t running = add_running(&box, BOB, small, HOST, SLICE), waiting = add_waiting(&box, BOB, small);
        assert_int_equal(verdict(&box, blocked).obstacle, short_of_cores ? OBSTACLE_SLOTS : OBSTACLE_MEMORY);
        assert_int_equal(verdict(&box, running).decision, KEEP);
        assert_int_equal(verdict(&box, waiting).decision, START);
    }
}

static void auto_gets_its_turn_on_a_card_that_another_user_fills(void **state)
{
    (void)state;
    struct box box;
    make_box(&box, 1);
    box.usage[ALICE] = 100;
    uint64_t running = add_running(&box, ALICE, wanting(TM_WANT_GPU, 80), 1, SLICE);
    uint64_t waiting = add_waiting(&box, BOB, wanting(TM_WANT_AUTO, 30));
    assert_int_equal(verdict(&box, waiting).obstacle, OBSTACLE_MEMORY);
    assert_int_equal(verdict(&box, running).decision, YIELD);
}

static void cores_are_shared_out(void **state)
{
    (void)state;
    struct box box;
    make_box(&box, 0);
    uint64_t first = add_waiting(&box, ALICE, wanting(TM_WANT_AUTO, 1));
    assert_int_equal(verdict(&box, first).threads, 8);
    uint64_t second = add_waiting(&box, BOB, wanting(TM_WANT_CPU, 1));
    assert_true(verdict(&box, first).threads == 4 && verdict(&box, second).threads == 4);
    box.needs[second].exact_threads = true;
    assert_int_equal(verdict(&box, second).obstacle, OBSTACLE_SLOTS);
}

static void auto_waits_for_a_busy_card_but_not_for_a_lost_one(void **state)
{
    (void)state;
    struct box box;
    make_box(&box, 1);
    uint64_t job = add_waiting(&box, ALICE, wanting(TM_WANT_AUTO, 10));
    assert_int_equal(verdict(&box, job).device, 1);
    box.offers[1].used_slots = 2;
    assert_int_equal(verdict(&box, job).obstacle, OBSTACLE_SLOTS);
    box.offers[1].health = TM__DEVICE__HEALTH__TESTING;
    assert_int_equal(verdict(&box, job).obstacle, OBSTACLE_SELF_TEST);
    box.offers[1].health = TM__DEVICE__HEALTH__QUARANTINED;
    assert_true(verdict(&box, job).decision == START && verdict(&box, job).device == HOST);

    make_box(&box, 1);
    job = add_waiting(&box, ALICE, wanting(TM_WANT_AUTO, 10));
    box.needs[job].cpu_faster = true;
    assert_int_equal(verdict(&box, job).device, HOST);
}

static unsigned draw(uint64_t *seed, unsigned bound)
{
    *seed = *seed * 6364136223846793005u + 1442695040888963407u;
    return (unsigned)(*seed >> 33) % bound;
}

static void make_random_box(struct box *box, uint64_t *seed)
{
    make_box(box, (int)draw(seed, 4));
    for (size_t i = 0; i < box->offer_count; i++) {
        box->offers[i].room_bytes = draw(seed, 101);
        box->offers[i].used_slots = draw(seed, box->offers[i].slots + 1);
        if (i != HOST && draw(seed, 3) == 0)
            box->offers[i].health = 1 + draw(seed, 4);
    }
    for (uint32_t user = ALICE; user <= CAROL; user++) {
        box->usage[user] = draw(seed, 200);
        for (unsigned jobs = draw(seed, 8); jobs > 0; jobs--) {
            struct need need = wanting((int)draw(seed, 3), draw(seed, 120));
            need.want.index = (int)draw(seed, 3) - 1;
            need.gpu_host_bytes = draw(seed, 20);
            need.threads = 1 + draw(seed, 12);
            need.exact_threads = draw(seed, 2);
            need.cpu_faster = draw(seed, 4) == 0;
            need.brief = draw(seed, 4) == 0;
            add_waiting(box, user, need);
        }
    }
}

static void check_start(const struct claim *claim, struct offer *left)
{
    const struct need *need = claim->need;
    struct offer *offer = &left[claim->device];
    bool cpu = claim->device == HOST;
    assert_int_equal(offer->health, TM__DEVICE__HEALTH__READY);
    assert_int_not_equal(need->want.kind, cpu ? TM_WANT_GPU : TM_WANT_CPU);
    assert_true(need->want.kind != TM_WANT_GPU || need->want.index < 0 || need->want.index == offer->gpu_index);
    assert_in_range(claim->threads, 1, need->threads);
    assert_true(need->gpu_bytes <= offer->room_bytes && (cpu || need->gpu_host_bytes <= left[HOST].room_bytes));
    offer->room_bytes -= need->gpu_bytes;
    left[HOST].room_bytes -= cpu ? 0 : need->gpu_host_bytes;
    if (need->brief)
        assert_true(++offer->briefs <= BRIEF_SLOTS);
    else
        assert_true((offer->used_slots += cpu ? claim->threads : 1) <= offer->slots);
}

static void nothing_is_ever_promised_twice(void **state)
{
    (void)state;
    uint64_t seed = 1;
    unsigned started = 0;
    for (int round = 0; round < 5000; round++) {
        struct box box, before;
        make_random_box(&box, &seed);
        before = box;
        schedule(box.offers, box.offer_count, box.claims, box.count, SLICE);
        for (const struct claim *claim = box.claims; claim < box.claims + box.count; claim++) {
            assert_int_equal(claim->decision == REFUSE, claim->obstacle >= OBSTACLE_TOO_LARGE);
            if (claim->decision == START)
                check_start(claim, before.offers);
            started += claim->decision == START;
        }
    }
    assert_true(started > 5000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_queue_does_not_stand_before_another_user),
        cmocka_unit_test(job_yields_after_its_slice_to_a_lighter_user),
        cmocka_unit_test(first_slice_to_end_on_any_card_is_taken),
        cmocka_unit_test(small_jobs_do_not_starve_a_large_one),
        cmocka_unit_test(memory_on_its_way_back_is_kept_for_the_job_that_waits),
        cmocka_unit_test(no_one_makes_way_for_a_job_that_its_own_user_blocks),
        cmocka_unit_test(auto_gets_its_turn_on_a_card_that_another_user_fills),
        cmocka_unit_test(cores_are_shared_out),
        cmocka_unit_test(auto_waits_for_a_busy_card_but_not_for_a_lost_one),
        cmocka_unit_test(nothing_is_ever_promised_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
