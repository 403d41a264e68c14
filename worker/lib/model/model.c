/* A model's memory, and what follows from its weights. */
#include "worker/lib/model/model.h"

#include "worker/lib/base/buffer.h"
#include "worker/lib/model/settings.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

bool tm_model_init(struct tm_model *model, uint32_t member_count, struct tm_error *error)
{
    assert(member_count >= 1 && member_count <= TM_MAX_MEMBERS);
    *model = (struct tm_model){.members = calloc(member_count, sizeof *model->members)};
    if (!model->members)
        return tm_no_memory(error);
    for (; model->member_count < member_count; model->member_count++) {
        model->members[model->member_count].factor = 1;
        tm_settings_init(&model->members[model->member_count]);
    }
    return true;
}

void tm_model_free(struct tm_model *model)
{
    tm_model_drop_head(model);
    for (uint32_t n = 0; n < model->member_count; n++) {
        struct tm_member *member = &model->members[n];
        tm_encoder_free(member->encoder);
        tm_settings_free(member);
        tm_member_drop_clauses(member);
        free(member->state.weights);
        free(member->train.values);
        free(member->validation.values);
    }
    free(model->members);
    free(model->fit_state.bytes);
    *model = (struct tm_model){0};
}

bool tm_member_add_state(struct tm_member *member, struct tm_error *error)
{
    assert(!member->state.automata && member->shape.automata > 0);
    const struct tm_state state = {calloc(member->shape.automata, 1), calloc(member->shape.weights, sizeof(int32_t))};
    if (!state.automata || !state.weights) {
        free(state.automata);
        free(state.weights);
        return tm_no_memory(error);
    }
    tm_prefer_huge_pages(state.automata, member->shape.automata);
    member->state = state;
    return true;
}

void tm_member_drop_clauses(struct tm_member *member)
{
    free(member->state.automata);
    free(member->includes.bytes);
    free(member->includes.starts);
    member->state.automata = NULL;
    member->includes = (struct tm_includes){0};
}

/* Most automata are in the lower half, which no machine includes: these are passed over by eights. */
static uint32_t scan_automata(const struct tm_member *member, uint32_t clause, uint32_t *list)
{
    const uint8_t *automata = tm_member_clause(member, clause);
    const uint32_t literals = member->shape.literals;
    uint32_t count = 0;
    for (uint32_t first = 0; first < literals; first += 8) {
        uint64_t eight = UINT64_MAX;
        if (first + 8 <= literals)
            memcpy(&eight, automata + first, sizeof eight);
        for (uint32_t n = first; eight & UINT64_C(0x8080808080808080) && n < first + 8 && n < literals; n++) {
            const bool included = tm_includes(&member->machine, automata[n]);
            if (list && included)
                list[count] = n;
            count += included;
        }
    }
    return count;
}

uint32_t tm_member_literals(const struct tm_member *member, uint32_t clause, uint32_t *list)
{
    if (!member->includes.bytes)
        return member->state.automata ? scan_automata(member, clause, list) : 0;
    const uint8_t *next = member->includes.bytes + member->includes.starts[clause];
    const uint32_t count = tm_take_number(&next);
    for (uint32_t n = 0; list && n < count; n++)
        list[n] = tm_take_number(&next) + (n ? list[n - 1] + 1 : 0);
    return count;
}

bool tm_member_add_table(struct tm_member *member, struct tm_error *error)
{
    free(member->table);
    member->table = calloc((size_t)member->shape.all_clauses * member->machine.outputs, sizeof *member->table);
    return member->table || tm_no_memory(error);
}

bool tm_model_add_bias(struct tm_model *model, struct tm_error *error)
{
    free(model->head.bias);
    model->head.bias = calloc(model->members[0].machine.outputs, sizeof *model->head.bias);
    return model->head.bias || tm_no_memory(error);
}

void tm_model_drop_head(struct tm_model *model)
{
    for (uint32_t n = 0; n < model->member_count; n++) {
        free(model->members[n].shares.values);
        model->members[n].shares = (struct tm_series){0};
        free(model->members[n].table);
        model->members[n].table = NULL;
        model->members[n].factor = 1;
    }
    free(model->head.bias);
    free(model->head.errors_by_rules.values);
    free(model->head.tilts.values);
    free(model->head.residuals.values);
    model->head = (struct tm_head){0};
}

bool tm_model_untilt(struct tm_model *model, const char *name, struct tm_error *error)
{
    struct tm_head *head = &model->head;
    if (!model->members->machine.balance && !model->members->recipe.class_weight)
        return true;
    if (!head->tilts.count)
        return tm_refuse(error, "--true-shares needs the classes' shares, which %s lacks: train it with --refit", name);
    if (!head->bias) {
        head->scale = head->calibration;
        if (!tm_model_add_bias(model, error))
            return false;
    }
    bool fits = true;
    for (uint32_t k = 0; k < head->tilts.count && fits; k++) {
        const double bias = head->bias[k] - head->tilts.values[k];
        fits = bias > -INT32_MAX && bias < INT32_MAX;
        head->bias[k] = fits ? (int32_t)bias : 0;
        head->tilts.values[k] = 0;
    }
    head->score_count = 0;
    return (fits && tm_model_votes_fit(model)) || tm_refuse(error, "--true-shares would overflow %s's votes", name);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct tm_score *)left)->name, ((const struct tm_score *)right)->name);
}

void tm_head_keep_scores(struct tm_head *head, json_t *figures)
{
    const char *name;
    const json_t *value;
    head->score_count = 0;
    json_object_foreach(figures, name, value)
    {
        if (!json_is_number(value) || head->score_count == TM_MAX_SCORES || strlen(name) >= sizeof head->scores->name)
            continue;
        memcpy(head->scores[head->score_count].name, name, strlen(name) + 1);
        head->scores[head->score_count++].value = json_number_value(value);
    }
    qsort(head->scores, head->score_count, sizeof *head->scores, by_name);
}

json_t *tm_head_scores_to_json(const struct tm_head *head)
{
    json_t *object = json_object();
    for (const struct tm_score *score = head->scores; object && score < head->scores + head->score_count; score++) {
        if (json_object_set_new(object, score->name, json_real(score->value)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

bool tm_member_count_shares(struct tm_member *member, const struct tm_examples *examples, struct tm_error *error)
{
    const struct tm_shape *shape = &member->shape;
    if (member->machine.height > 1 || member->machine.patch_height || examples->pixels || !examples->count)
        return true;
    double *shares = calloc((size_t)shape->input_words * 32, sizeof *shares);
    if (!shares)
        return tm_no_memory(error);
    enum { MOST_ROWS = 50000 };
    const size_t rows = examples->count < MOST_ROWS ? examples->count : MOST_ROWS;
    for (size_t row = 0; row < rows; row++) {
        const size_t place = row * examples->count / rows;
        for (uint64_t n = examples->starts ? examples->starts[place] : 0;
             examples->starts && n < examples->starts[place + 1]; n++)
            shares[examples->ones[n]]++;
        for (size_t word = 0; examples->inputs && word < shape->input_words; word++)
            for (uint32_t rest = examples->inputs[place * shape->input_words + word]; rest; rest &= rest - 1)
                shares[32 * word + __builtin_ctz(rest)]++;
    }
    for (uint32_t bit = 0; bit < shape->input_bits; bit++)
        shares[bit] = (uint32_t)(shares[bit] * TM_ALL_ROWS / (double)rows + 0.5);
    free(member->shares.values);
    member->shares = (struct tm_series){shape->input_bits, shares};
    return true;
}

bool tm_series_append(struct tm_series *series, double value, struct tm_error *error)
{
    double *values = reallocarray(series->values, (size_t)series->count + 1, sizeof *values);
    if (!values)
        return tm_no_memory(error);
    series->values = values;
    series->values[series->count++] = value;
    return true;
}

static int64_t wide_weight(const struct tm_member *member, uint32_t clause, uint32_t output)
{
    const size_t cell = (size_t)clause * member->machine.outputs + output;
    if (member->table)
        return member->table[cell];
    if (member->machine.kind == TM_COALESCED)
        return (int64_t)member->factor * member->state.weights[cell];
    return clause / member->machine.clauses == output ? (int64_t)member->factor * member->state.weights[clause] : 0;
}

int32_t tm_member_weight(const struct tm_member *member, uint32_t clause, uint32_t output)
{
    return (int32_t)wide_weight(member, clause, output);
}

/* The largest size of the member's part of a vote, or something past INT32_MAX. */
static int64_t reach(const struct tm_member *member, uint32_t output)
{
    const struct tm_machine *machine = &member->machine;
    const bool own_bank = !member->table && machine->kind != TM_COALESCED;
    const uint32_t first = own_bank ? output * machine->clauses : 0;
    const uint32_t end = own_bank ? first + machine->clauses : member->shape.all_clauses;
    int64_t sum = 0;
    for (uint32_t clause = first; member->state.weights && clause < end && sum <= INT32_MAX; clause++)
        sum += llabs(wide_weight(member, clause, output));
    return machine->kind == TM_FUZZY && sum <= INT32_MAX ? sum * machine->tolerance : sum;
}

bool tm_model_votes_fit(const struct tm_model *model)
{
    for (uint32_t output = 0; output < model->members[0].machine.outputs; output++) {
        int64_t vote = model->head.bias ? llabs(model->head.bias[output]) : 0;
        for (uint32_t n = 0; n < model->member_count && vote <= INT32_MAX; n++)
            vote += reach(&model->members[n], output) * tm_model_views(model);
        if (vote > INT32_MAX)
            return false;
    }
    return true;
}

const char *tm_member_metric(const struct tm_member *member)
{
    if (member->machine.task == TM_CLASSIFY)
        return member->machine.balance ? "balanced_accuracy" : "accuracy";
    return member->machine.task == TM_MULTILABEL ? "micro_f1" : "rmse";
}

uint32_t tm_model_epochs(const struct tm_model *model)
{
    uint64_t epochs = 0;
    for (uint32_t n = 0; n < model->member_count; n++)
        epochs += model->members[n].epochs;
    return epochs < UINT32_MAX ? (uint32_t)epochs : UINT32_MAX;
}
