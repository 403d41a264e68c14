/* The parts of the rule that are worked out once, on the host. They hold its only floating-point arithmetic. */
#include "kernels/rule.h"

#include <string.h>

enum {
    SMALLEST_POOL_WORDS = 4096,
    CLAUSES_IN_POOL = 8, /* a pool much longer than a clause keeps successive masks unrelated */
};

static uint32_t rounded(double value)
{
    return (uint32_t)(value + 0.5);
}

static uint32_t draws_for(double share)
{
    return share >= 1 ? UINT32_MAX : (uint32_t)(share * UINT32_MAX);
}

static int32_t weight_limit(const struct tm_machine *machine)
{
    if (machine->kind == TM_COALESCED)
        return (int32_t)(INT32_MAX / machine->clauses - 1);
    return machine->kind == TM_CLASSIC ? (int32_t)machine->max_weight : 1;
}

bool tm_rule_init(struct tm_rule *rule, const struct tm_machine *machine, char *why, size_t why_size)
{
    *rule = (struct tm_rule){.machine = *machine};
    if (!tm_machine_check(machine, &rule->shape, why, why_size))
        return false;

    rule->clause_words = (rule->shape.features + 31) / 32 << machine->negated;
    rule->pool_words = SMALLEST_POOL_WORDS;
    while (rule->pool_words < CLAUSES_IN_POOL * rule->clause_words)
        rule->pool_words *= 2;

    const uint32_t other_labels = machine->outputs > 1 ? machine->outputs - 1 : 1;
    rule->fuzzy_forgets = rounded(rule->shape.features / machine->specificity);
    rule->drop_below = draws_for(machine->drop_clause);
    rule->negatives_up_to = machine->negatives > 0 ? draws_for(machine->negatives / other_labels) : UINT32_MAX;
    rule->weight_limit = weight_limit(machine);

    const uint32_t span = 2 * machine->threshold;
    rule->chance_whole = UINT32_MAX / span;
    rule->chance_fraction = (uint64_t)((((unsigned __int128)(UINT32_MAX % span) << 64) + span - 1) / span);
    return true;
}

void tm_rule_fill_pool(const struct tm_rule *rule, uint32_t *pool)
{
    const uint32_t key = tm_key(rule->machine.seed, TM_FOR_POOL, 0);
    const uint32_t bits = rule->pool_words * 32;
    const uint32_t ones = rounded(bits / rule->machine.specificity);

    memset(pool, 0, rule->pool_words * sizeof *pool);
    for (uint32_t n = 0; n < ones; n++) {
        const uint32_t bit = tm_permute(key, n, bits);
        pool[bit / 32] |= 1u << (bit % 32);
    }
    memcpy(pool + rule->pool_words, pool, rule->clause_words * sizeof *pool);
}
