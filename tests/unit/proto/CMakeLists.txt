tm_unit_test(options SOURCES options_test.c LIBRARIES tm-options)
