/*
 * The table of job options, and the names of job kinds. A new option is a row here and a name in enum tm_option_id;
 * parsing, help, the manual page and shell completion all follow from the row.
 *
 * The ranges refuse nonsense early. Limits that depend on the data or on other options are the worker's to check.
 */
#include "proto/options.h"

#include <stdio.h>
#include <string.h>

#define KIND(name) (1u << TM_JOB_##name)
#define SEARCHING (KIND(TUNE) | KIND(ROUND))
#define LEARNING (KIND(TRAIN) | KIND(TRIAL) | SEARCHING)
#define LABELLED (LEARNING | KIND(EVAL) | KIND(RULES) | KIND(REPORT))
#define READING (LABELLED | KIND(PREDICT) | KIND(EXPLAIN))
#define ON_A_DEVICE (READING & ~KIND(ROUND))

#define FLAG .type = TM_TYPE_FLAG
#define TEXT(what) .type = TM_TYPE_TEXT, .placeholder = (what)
#define CHOICE(words) .type = TM_TYPE_CHOICE, .placeholder = (words)
#define INTEGER(low, high) .type = TM_TYPE_INTEGER, .placeholder = "N", .minimum = (low), .maximum = (high)
#define REAL(what, low, high) .type = TM_TYPE_REAL, .placeholder = (what), .minimum = (low), .maximum = (high)
#define SPECIAL(which, what) .type = TM_TYPE_##which, .placeholder = (what)

#define DATA(jobs) .scope = TM_SHAPES_DATA, .kinds = (jobs)
#define MODEL(jobs) .scope = TM_SHAPES_MODEL, .kinds = (jobs)
#define SEARCHABLE MODEL(LEARNING), .searchable = true
#define RUN(jobs) .scope = TM_SHAPES_RUN, .kinds = (jobs)

const struct tm_option tm_option_table[TM_OPTION_COUNT] = {
    [TM_OPT_TARGET] = {"target", TEXT("COLUMN,..."), DATA(LABELLED), .help = "the column or columns to predict"},
    [TM_OPT_IGNORE] = {"ignore", TEXT("COLUMN,..."), DATA(LEARNING), .help = "columns to leave out"},
    [TM_OPT_CATEGORICAL] = {"categorical", TEXT("COLUMN,..."), DATA(LEARNING), .help = "columns to read as categories"},
    [TM_OPT_TEXT] = {"text", TEXT("COLUMN,..."), DATA(LEARNING), .help = "columns to read as free text"},
    [TM_OPT_SEPARATOR] = {"separator", TEXT("CHARACTER"), DATA(READING),
                          .help = "what stands between cells: a character, tab or space"},
    [TM_OPT_DECIMAL] = {"decimal", CHOICE("point|comma"), DATA(READING), .help = "the decimal mark in numbers"},
    [TM_OPT_DATE_ORDER] = {"date-order", CHOICE("dmy|mdy"), DATA(READING),
                           .help = "whether the day or the month comes first in dates"},
    [TM_OPT_HEADER] = {"header", FLAG, DATA(READING), .help = "the first row is column names, not data"},
    [TM_OPT_NO_HEADER] = {"no-header", FLAG, DATA(READING), .help = "the first row is data, not column names"},
    [TM_OPT_SKIP_ROWS] = {"skip-rows", INTEGER(0, 1000000), DATA(READING), .help = "lines to skip above the table"},
    [TM_OPT_ENCODING] = {"encoding", TEXT("NAME"), DATA(READING), .fallback = "UTF-8",
                         .help = "the text encoding, as iconv names it"},
    [TM_OPT_FEATURES] = {"features", INTEGER(1, 1 << 20), DATA(LEARNING),
                         .help = "how many features a LIBSVM file has"},
    [TM_OPT_SHAPE] = {"shape", SPECIAL(SIZE, "HxW[xC]"), DATA(LEARNING), .help = "read each row as an image"},
    [TM_OPT_BOOLEANIZE] =
        {"booleanize", SPECIAL(BOOLEANIZER, "SPEC"), DATA(LEARNING),
         .help = "how numbers become bits: threshold:N (value > N), adaptive, thermometer:N, or bits as they are"},
    [TM_OPT_MAX_FEATURES] = {"max-features", INTEGER(1, 1 << 20), DATA(LEARNING), .fallback = "5000",
                             .help = "how many words and word pairs to keep from free text"},
    [TM_OPT_TASK] = {"task", CHOICE("classify|multilabel|regress"), DATA(LEARNING), .help = "what to learn"},
    [TM_OPT_VALIDATION] = {"validation", REAL("SHARE", 0, 0.5), DATA(LEARNING),
                           .help = "the share of the training rows that is held out to steer training"},
    [TM_OPT_KEEP] = {"keep", TEXT("COLUMN,..."), DATA(KIND(PREDICT)), .help = "columns to copy to the output"},

    [TM_OPT_MACHINE] = {"machine", CHOICE("classic|coalesced|fuzzy"), SEARCHABLE, .fallback = "classic",
                        .help = "the kind of Tsetlin machine"},
    [TM_OPT_CLAUSES] = {"clauses", INTEGER(1, 1 << 24), SEARCHABLE,
                        .help = "clauses for each class, or in all for a coalesced machine"},
    [TM_OPT_THRESHOLD] = {"threshold", 'T', INTEGER(1, 1 << 24), SEARCHABLE,
                          .help = "the vote at which an example stops teaching"},
    [TM_OPT_SPECIFICITY] = {"specificity", 's', REAL("X", 1, 1000000), SEARCHABLE,
                            .help = "larger values make longer, more specific clauses"},
    [TM_OPT_MAX_WEIGHT] = {"max-weight", INTEGER(1, 1 << 24), SEARCHABLE,
                           .help = "the largest weight of a classic clause; 1 for an unweighted machine"},
    [TM_OPT_NO_BOOST] = {"no-boost", FLAG, MODEL(LEARNING),
                         .help = "reward true literals with chance 1 - 1/s, not always"},
    [TM_OPT_BUDGET] = {"budget", INTEGER(0, 1 << 25), SEARCHABLE,
                       .help = "the literals that a clause should stay within; 0 for no limit"},
    [TM_OPT_TOLERANCE] = {"tolerance", INTEGER(1, 255), SEARCHABLE,
                          .help = "the failed literals at which a fuzzy clause falls silent"},
    [TM_OPT_DROP_CLAUSE] = {"drop-clause", REAL("P", 0, 0.99), SEARCHABLE, .fallback = "0",
                            .help = "the share of clauses that sit out each epoch"},
    [TM_OPT_FOCUSED_NEGATIVES] = {"focused-negatives", FLAG, MODEL(LEARNING),
                                  .help = "train against the wrong classes that get the most votes (coalesced)"},
    [TM_OPT_NEGATIVES] = {"negatives", 'q', REAL("X", 0, 1 << 15), SEARCHABLE,
                          .help = "about how many absent labels each multi-label example teaches; 0 for all"},
    [TM_OPT_NO_NEGATED] = {"no-negated", FLAG, MODEL(LEARNING), .help = "leave negated features out of clauses"},
    [TM_OPT_BALANCE] = {"balance", FLAG, MODEL(LEARNING), .help = "teach rare classes as often as common ones"},
    [TM_OPT_PATCH] = {"patch", SPECIAL(SIZE, "HxW"), MODEL(LEARNING),
                      .help = "convolve with patches of this size; 1xW for sequences"},
    [TM_OPT_STRIDE] = {"stride", INTEGER(1, 1 << 24), SEARCHABLE, .fallback = "1", .help = "the step between patches"},
    [TM_OPT_NO_POSITION] = {"no-position", FLAG, MODEL(LEARNING), .help = "do not tell clauses where a patch lies"},
    [TM_OPT_EPOCHS] = {"epochs", INTEGER(1, 1000000), MODEL(LEARNING),
                       .help = "passes over the data; without it, the validation share decides"},
    [TM_OPT_BATCH] = {"batch", INTEGER(1, 1024), SEARCHABLE,
                      .help = "lessons that share one vote; 1 is the textbook algorithm"},
    [TM_OPT_SEED] = {"seed", INTEGER(0, UINT32_MAX), MODEL(LEARNING), .fallback = "1",
                     .help = "decides every random draw"},
    [TM_OPT_REFIT] = {"refit", FLAG, MODEL(LEARNING),
                      .help = "fit the weights again on the clause outputs; on unless --clauses, -T or -s is set"},
    [TM_OPT_NO_REFIT] = {"no-refit", FLAG, MODEL(LEARNING), .help = "predict with the weights as they were learned"},
    [TM_OPT_PENALTY] = {"penalty", REAL("X", 1e-6, 1000000), MODEL(KIND(TRAIN)),
                        .help = "how hard the refit pulls weights to 0; without it, the validation share decides"},
    [TM_OPT_TRIALS] = {"trials", INTEGER(1, 4000), MODEL(SEARCHING), .help = "the most settings to try"},
    [TM_OPT_FOLDS] = {"folds", INTEGER(2, 20), DATA(SEARCHING | KIND(TRIAL)),
                      .help = "judge trials by cross-validation"},
    [TM_OPT_FOLD] = {"fold", INTEGER(1, 20), DATA(KIND(TRIAL)), .fallback = "1", .help = "the fold to hold out"},
    [TM_OPT_TRIAL] = {"trial", INTEGER(1, 4000), RUN(KIND(TRIAL)), .help = "its number in the search"},
    [TM_OPT_MAY_GO_ON] = {"may-go-on", FLAG, RUN(KIND(TRIAL)), .help = "a later round may train its model further"},

    [TM_OPT_PROBA] = {"proba", FLAG, RUN(KIND(PREDICT)), .help = "add each class's probability"},
    [TM_OPT_VOTES] = {"votes", FLAG, RUN(KIND(PREDICT)), .help = "add each class's vote"},
    [TM_OPT_CLAUSE_OUTPUTS] = {"clause-outputs", FLAG, RUN(KIND(PREDICT)),
                               .help = "write every clause's output as a .npy array, in place of predictions"},
    [TM_OPT_CLASS] = {"class", TEXT("NAME"), RUN(KIND(RULES) | KIND(EXPLAIN)), .help = "the class or label to look at"},
    [TM_OPT_TOP] = {"top", INTEGER(0, 1 << 24), RUN(KIND(RULES) | KIND(EXPLAIN)),
                    .help = "how many rules to show; 0 for all"},
    [TM_OPT_ROW] = {"row", INTEGER(1, UINT32_MAX), RUN(KIND(EXPLAIN)), .help = "the row to explain, counted from 1"},
    [TM_OPT_PICTURE] = {"picture", FLAG, RUN(KIND(EXPLAIN)),
                        .help = "draw an image's evidence as a PNG; -o FILE.png does too"},
    [TM_OPT_FORMAT] = {"format", CHOICE("compact|c|json"), RUN(KIND(EXPORT)), .help = "what to write"},
    [TM_OPT_JSON] = {"json", FLAG, RUN(KIND(RULES) | KIND(EXPLAIN)), .help = "write JSON Lines in place of text"},
    [TM_OPT_DRY_RUN] = {"dry-run", FLAG, RUN(LEARNING),
                        .help = "show how the data is read, the settings and the memory needed, and stop"},
    [TM_OPT_DEVICE] = {"device", SPECIAL(DEVICE, "auto|cpu|gpu|gpu:N"), RUN(ON_A_DEVICE), .fallback = "auto",
                       .help = "where to run; the result is the same"},
    [TM_OPT_THREADS] = {"threads", INTEGER(1, 4096), RUN(ON_A_DEVICE), .help = "CPU threads to use"},
    [TM_OPT_CHECKPOINT_EVERY] = {"checkpoint-every", REAL("SECONDS", 0, 86400), RUN(LEARNING), .fallback = "10",
                                 .help = "the time between checkpoints; 0 for every step"},
    [TM_OPT_INJECT] = {"inject", SPECIAL(INJECTION, "KIND@EPOCH[,always]"), RUN(LEARNING),
                       .help = "cause a real fault: illegal-address, bad-index, hang or out-of-memory"},
};

static const char *const kind_names[TM_JOB_KIND_COUNT] = {
    [TM_JOB_TRAIN] = "train", [TM_JOB_PREDICT] = "predict", [TM_JOB_EVAL] = "eval",     [TM_JOB_INSPECT] = "inspect",
    [TM_JOB_RULES] = "rules", [TM_JOB_EXPLAIN] = "explain", [TM_JOB_REPORT] = "report", [TM_JOB_EXPORT] = "export",
    [TM_JOB_TUNE] = "tune",   [TM_JOB_TRIAL] = "trial",     [TM_JOB_ROUND] = "round",
};

const char *tm_job_kind_name(enum tm_job_kind kind)
{
    return kind_names[kind];
}

bool tm_job_kind_find(const char *name, enum tm_job_kind *kind)
{
    for (int i = 0; i < TM_JOB_KIND_COUNT; i++) {
        if (strcmp(name, kind_names[i]) == 0) {
            *kind = (enum tm_job_kind)i;
            return true;
        }
    }
    return false;
}

const struct tm_option *tm_option_find(const char *name)
{
    bool is_letter = name[0] != '\0' && name[1] == '\0';
    for (const struct tm_option *option = tm_option_table; option < tm_option_table + TM_OPTION_COUNT; option++) {
        if (is_letter ? option->letter == name[0] : strcmp(option->name, name) == 0)
            return option;
    }
    return NULL;
}

bool tm_option_applies(const struct tm_option *option, enum tm_job_kind kind)
{
    return option->kinds & (1u << kind);
}

struct tm_option_spelling tm_option_spell(const struct tm_option *option)
{
    struct tm_option_spelling spelling = {{'-', option->letter}};
    if (!option->letter)
        snprintf(spelling.text, sizeof spelling.text, "--%s", option->name);
    return spelling;
}
