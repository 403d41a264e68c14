/*
 * Runs the exported model that MODEL names. Each line of the input is a cell: n and a number, or t and a text. Each
 * example gives two lines, the answer and the votes. With an argument, it lists the columns instead.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef MODEL
#include MODEL

#ifdef TM_COLUMNS
#define CELLS TM_COLUMNS
static struct tm_cell example[CELLS];
#else
#define CELLS TM_VALUES
static TM_VALUE example[CELLS];
#endif

static int read_example(void)
{
    static char lines[CELLS][1024];
    for (int n = 0; n < CELLS; n++) {
        char *line = fgets(lines[n], sizeof lines[n], stdin);
        if (!line)
            return 0;
        line[strcspn(line, "\n")] = '\0';
#ifdef TM_COLUMNS
        example[n] = line[0] == 't' ? (struct tm_cell){0, line + 1} : (struct tm_cell){strtod(line + 1, NULL), NULL};
#else
        example[n] = strtod(line + 1, NULL);
#endif
    }
    return 1;
}

static void print_answer(const uint32_t *bits)
{
#if defined TM_CLASSIFY
    puts(tm_output_names[tm_predict(bits)]);
#elif defined TM_MULTILABEL
    uint8_t labels[TM_OUTPUTS];
    tm_predict(bits, labels);
    for (int n = 0, listed = 0; n < TM_OUTPUTS; n++)
        if (labels[n])
            printf("%s%s", listed++ ? "|" : "", tm_output_names[n]);
    putchar('\n');
#else
    printf("%.15g\n", tm_predict(bits));
#endif
}

int main(int argc, char **argv)
{
    (void)argv;
#ifdef TM_COLUMNS
    for (int n = 0; argc > 1 && n < TM_COLUMNS; n++)
        puts(tm_column_names[n]);
#endif
    while (argc == 1 && read_example()) {
        uint32_t bits[TM_WORDS];
        int32_t votes[TM_OUTPUTS];
        tm_booleanize(example, bits);
        print_answer(bits);
        tm_votes(bits, votes);
        for (int n = 0; n < TM_OUTPUTS; n++)
            printf("%ld%c", (long)votes[n], n + 1 < TM_OUTPUTS ? ' ' : '\n');
    }
    return 0;
}
#endif
