tm_unit_test(options SOURCES options_test.c LIBRARIES tm-options)
tm_unit_test(frame SOURCES frame_test.c LIBRARIES tm-proto)
