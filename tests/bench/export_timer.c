/*
 * Times the exported classifier that MODEL names, on the images that come as bytes on standard input. Prints the answer
 * for each, and then the predictions a second of CPU time, one call at a time from packed bits.
 */
#include <stdio.h>
#include <time.h>

#ifdef MODEL
#define TM_VALUE uint8_t
#include MODEL

enum { MOST_IMAGES = 10000 };

int main(void)
{
    static uint32_t bits[MOST_IMAGES][TM_WORDS];
    static volatile int answers[MOST_IMAGES]; /* so that no pass is optimized away */
    uint8_t image[TM_VALUES];
    int count = 0;
    while (count < MOST_IMAGES && fread(image, sizeof image, 1, stdin) == 1)
        tm_booleanize(image, bits[count++]);

    const clock_t start = clock();
    double predictions = 0;
    for (; clock() - start < CLOCKS_PER_SEC; predictions += count)
        for (int n = 0; n < count; n++)
            answers[n] = tm_predict(bits[n]);
    const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;

    for (int n = 0; n < count; n++)
        puts(tm_output_names[answers[n]]);
    printf("%.0f\n", predictions / seconds);
    return 0;
}
#endif
