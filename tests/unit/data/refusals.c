/* Bad input is refused, in words that say where and why. */
#include "tests/unit/data/fixture.h"

#include "worker/lib/read/limits.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

static void bad_tables(void **state)
{
    (void)state;
    static const char good[] = "rooms,y\n1,a\n2,b\n";
    static const struct {
        const char *train, *test;
        struct tm_data_options options;
        const char *words;
    } cases[] = {
        {"", NULL, {0}, "train: there are no rows"},
        {"x,y\n", NULL, {0}, "no rows below the header"},
        {"x,y\n1,a\n2,A\n", NULL, {0}, "the one class"},
        {"x,y\n1,5\n2,5\n", NULL, {.task = "regress"}, "5 in every row"},
        {"x,y\n1,a\n1,b\n", NULL, {0}, "no column to learn from"},
        {"x,y\n1,a\n\n2\n3,b\n", NULL, {0}, "line 4: the row has 1 cell, but line 1 has 2"},
        {"x,y\n\"1\n\",a\n2,b,c\n3,b\n", NULL, {0}, "line 4: the row has 3 cells"},
        {"1 0\n0 1 1\n1 1 0\n1 0 0\n", NULL, {0}, "line 2: the row has 3 cells, but line 1 has 2"},
        {"x,y\n1,a\n2,\"b\n3,a\n", NULL, {0}, "line 3: the quote that opens column 2 is not closed"},
        {"x,y\n1,0.5\n2,-inf\n", NULL, {0}, "line 3, column \"y\": \"-inf\" is infinity"},
        {"x,y\n1,a\n2,b\nn/a 3,a\n", NULL, {0}, "line 4, column \"x\": \"n/a 3\" is not a number, but 2 other"},
        {"x,y\n1,a\n2,b\n\x1b[2J,a\n", NULL, {0}, "\"?[2J\""},
        {"x,y\n1,1.5\n2,NaN\n", NULL, {0}, "too many to leave out (line 3: the target is missing"},
        {"x,y\n1,a\n2,b\n", NULL, {.task = "regress"}, "line 2, column \"y\": \"a\" is not a number"},
        {"x,a,b\n1,0,1\n2,1,2\n", NULL, {.target = "a,b"}, "line 3, column \"b\": \"2\" is not 0 or 1"},
        {"x,x,y\nc,d,a\ne,f,b\n", NULL, {0}, "also named \"x\""},
        {"x;y\n1,234;a\n2,345;b\n", NULL, {0}, "--decimal"},
        {"x,y\n01/02/2024,a\n03/04/2024,b\n", NULL, {0}, "line 2, column \"x\": \"01/02/2024\" may have the day or"},
        {"n,x,y\na,1,1\nb,2,0\nc d,3\n", NULL, {0}, "line 4: the row has 2 cells"},
        {"y,a,b\n1,1,0\n2,2,0\n", NULL, {0}, "If it is the first, pass --target \"y\""},
        {"__label__a some words\n", NULL, {0}, "fastText"},
        {"1 |size height:2 |site sand\n-1 |size height:3 |site clay\n", NULL, {0}, "Vowpal Wabbit"},
        {"1 |words so good\n-1 |words so bad\n", NULL, {0}, "Vowpal Wabbit"},
        {"1 height:2 girth:3\n0 height:4 girth:1\n", NULL, {0}, "LIBSVM with name:value"},
        {"PAR1\x15\x04\xff", NULL, {0}, "Parquet"},
        {"3 2 2\n1 1:1\n0 2:1\n", NULL, {0}, "promises 3 rows"},
        {"{\"x\": 1, \"y\": 0}\n{\"x\": 2, \"y", NULL, {0}, "line 2: the line is not a JSON object"},
        {"@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n1,a\n2",
         NULL,
         {0},
         "line 6: the row has 1 values"},
        {"@relation r\n@attribute x real\n@data\n{1 2}\n", NULL, {0}, "line 4: \"1 2}\" does not begin with the index"},
        {"p,y\n1 2 3 4,a\n1 2 3,b\n", NULL, {.shape = {2, 2, 1}}, "line 3: cell 1 does not hold the 4 numbers"},
        {"x,y\n1,a\n\x81,b\n", NULL, {.encoding = "windows-1252"}, "line 3: this is not windows-1252 text."},
        {"x,y\n1,a\n2,caf\xe9\n", NULL, {0}, "line 3: this is not UTF-8 text. Name its encoding with --encoding"},
        {good, NULL, {.encoding = "klingon"}, "--encoding"},
        {good, NULL, {.target = "roms"}, "no column \"roms\" for --target. Did you mean \"rooms\"?"},
        {"x,y,z\n1,0,1\n2,1,0\n", NULL, {.target = "y,Y"}, "--target names it twice"},
        {"t,y\na,0\nb,1\n", "t\na, b\nb, a\n", {0}, "no column \"y\""},
        {good, NULL, {.task = "multilabel"}, "--task multilabel needs the labels' columns"},
        {"x,y\n1,EU\n2,NA\n", NULL, {0}, "name the target in --categorical"},
        {"[{\"x\": 1, \"y\": 0},\n{\"x\": 2, \"y\": 1}]\n", NULL, {0}, "it looks like JSON"},
        {good, NULL, {.ignore = "y"}, "it is the target"},
        {good, NULL, {.booleanize = "bits"}, "line 3, column \"rooms\": 2 is not a bit"},
        {good, NULL, {.booleanize = "adaptive"}, "needs images"},
        {good, NULL, {.shape = {2, 2, 1}}, "--shape"},
        {good,
         "room,y\n1,a\n",
         {0},
         "test: there is no column \"rooms\", which the model needs. Did you mean \"room\"?"},
        {good, "rooms\n1\n", {0}, "no column \"y\""},
        {good, "rooms,y\nmany,a\n", {0}, "line 2, column \"rooms\": \"many\" is not a number"},
        {good,
         "rooms,y\n1,c\n2,b\n",
         {0},
         "\"c\" is unknown to the model). Fix or delete them. The model's labels are \"a\", \"b\"."},
        {"0 1 a\n1 0 b\n", "0 255 a\n", {0}, "test, line 1, column 2: 255 is not a bit"},
        {"0 1 a\n1 0 b\n", "0 1 1 1 a\n", {0}, "it has 5 columns, but the model takes 2"},
        {"1 1:1\n0 2:nan\n", NULL, {0}, "line 2, column 2: the value is missing"},
        {"1 1:1\n0 2:1 2:1\n", NULL, {0}, "line 2, column 2: the index comes twice"},
        {"1 1:1\n0 2:1 3\n", NULL, {0}, "line 2: \"3\" is not index:value"},
        {"1 1:1\n0 9:1\n", NULL, {.features = 4}, "past --features 4"},
        {"1 1:1\n0 99999999999:1\n", NULL, {0}, "past the limit of 1048576 columns"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused((struct tm_data_request){.train = text_file("train", cases[i].train),
                                                .test = text_file("test", cases[i].test),
                                                .options = cases[i].options},
                       cases[i].words);
}

static void options_that_contradict_a_model(void **state)
{
    (void)state;
    static const char table[] = "x,z,y\n1,5,a\n2,6,b\n";
    static const struct tm_data_options contrary[] = {
        {.task = "regress"}, {.target = "x"}, {.ignore = "z"}, {.categorical = "x"}, {.text = "x"}};
    struct tm_prepared *model = prepare((struct tm_data_request){.train = text_file("train", table)});
    for (size_t i = 0; i < COUNT(contrary); i++)
        assert_refused((struct tm_data_request){.train = text_file("train", table),
                                                .encoder = model->encoder,
                                                .options = contrary[i]},
                       "contradicts the --from model");
    tm_prepared_close(model);
}

#define BYTES(literal) literal, sizeof(literal) - 1
#define TWO_IMAGES "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2"

static void bad_arrays(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        size_t size;
        const char *labels, *words;
    } cases[] = {
        {BYTES(TWO_IMAGES "abcd"), NULL, "--labels"},
        {BYTES(TWO_IMAGES "abcd"), "0\n1\n1\n", "train has 2 examples, but labels has 3 labels"},
        {BYTES(TWO_IMAGES "abc"), "0\n1\n", "train, row 2: the file is truncated"},
        {BYTES(TWO_IMAGES "abcde"), "0\n1\n", "more data than the 2 rows"},
        {BYTES(TWO_IMAGES "aaaa"), "0\n1\n", "all values are the same"},
        {BYTES("\0\0\x08\3\0\0"), "0\n1\n", "ends inside its header"},
        {BYTES("\0\0\x08\1\xff\xff\xff\xff"), "0\n1\n", "the limit is 1000000000"},
        {BYTES("\0\0\x08\3\0\0\0\2\xff\xff\xff\xff\xff\xff\xff\xff"), "0\n1\n", "more values than the limit"},
        {BYTES("\0\0\x08\2\x10\0\0\0\0\1\0\0"), "0\n1\n", "limit of 64 GiB"},
        {BYTES("\0\0\x0d\3\0\0\0\2\0\0\0\1\0\0\0\1\0\0\0\0\x7f\xc0\0\0"), "0\n1\n",
         "row 2, column 1: the value is missing"},
        {BYTES("\x93NUMPY\1\0\x1a\0{'descr':'|O','shape':(2,)}"), "0\n1\n", "pickles are never read"},
        {BYTES("PK\3\4 and no more"), NULL, "the archive is truncated or damaged"},
        {BYTES("x\0,\0y\0\n\0"), NULL, "--encoding"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused((struct tm_data_request){.train = file_of("train", cases[i].bytes, cases[i].size),
                                                .train_labels = text_file("labels", cases[i].labels)},
                       cases[i].words);
}

/* `head`, then `count` copies of `filler`, gzipped. */
static struct tm_input gzipped(const char *head, char filler, size_t count)
{
    static char block[1 << 20];
    const int fd = memfd_create("gzip", 0);
    gzFile file = gzdopen(dup(fd), "w1");
    gzputs(file, head);
    memset(block, filler, sizeof block);
    for (size_t done = 0; done < count; done += sizeof block)
        gzwrite(file, block, sizeof block);
    assert_int_equal(gzclose(file), Z_OK);
    return (struct tm_input){fd, "train"};
}

static void a_gzip_file_cut_or_altered_anywhere(void **state)
{
    (void)state;
    unsigned char bytes[100];
    const struct tm_input whole = gzipped("x,y\n1,a\n2,b\n3,a\n", 0, 0);
    const size_t size = (size_t)pread(whole.fd, bytes, sizeof bytes, 0);
    tm_prepared_close(prepare((struct tm_data_request){.train = whole}));
    for (size_t cut = 2; cut < size; cut++)
        assert_refused((struct tm_data_request){.train = file_of("train", bytes, cut)}, "truncated");
    bytes[size - 6] ^= 1;
    assert_refused((struct tm_data_request){.train = file_of("train", bytes, size)}, "damaged");
}

/* Too few rows to pass the limit on their number. Gzip files can be joined, so one row is compressed once. */
static struct tm_input blank_rows(void)
{
    static char row[4096 * 4];
    const struct tm_input file = gzipped("x,y\n1,a\n2,b\n", 0, 0), one = gzipped("\n", ',', 1);
    const ssize_t size = pread(one.fd, row, sizeof row, 0);
    for (int i = 0; i < 4096; i++)
        assert_int_equal(write(file.fd, row, (size_t)size), size);
    close(one.fd);
    return file;
}

static void past_the_limits(void **state)
{
    (void)state;
    const struct tm_data_options comma = {.separator = ","};
    assert_refused((struct tm_data_request){.train = gzipped("", 'x', TM_MAX_ROW_BYTES + (1 << 20))},
                   "line 1: the line is longer than the limit");
    assert_refused((struct tm_data_request){.train = gzipped("x", ',', TM_MAX_COLUMNS + 1), .options = comma},
                   "more columns than the limit");
    assert_refused((struct tm_data_request){.train = gzipped("x,y\n1,", 'a', TM_MAX_CELL_BYTES + 1), .options = comma},
                   "line 2: column 2 is longer than the limit");
    assert_refused((struct tm_data_request){.train = blank_rows(), .options = comma},
                   "more empty rows together than the limit");
    assert_refused((struct tm_data_request){.train = text_file("train", "0 a\n1 b\n0 a\n"), .max_bytes = 20},
                   "line 3: at 10 bytes a row, the packed data passes the limit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_tables),      cmocka_unit_test(options_that_contradict_a_model),
        cmocka_unit_test(bad_arrays),      cmocka_unit_test(a_gzip_file_cut_or_altered_anywhere),
        cmocka_unit_test(past_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
