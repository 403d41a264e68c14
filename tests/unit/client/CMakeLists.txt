tm_unit_test(library SOURCES library_test.c LIBRARIES tmclient Threads::Threads)
target_compile_definitions(test-library PRIVATE TMD_PROGRAM="$<TARGET_FILE:tmd>")
add_dependencies(test-library tmd tm-worker)
