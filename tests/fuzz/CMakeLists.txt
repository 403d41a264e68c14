# tm_fuzzer(NAME SOURCES ... LIBRARIES ... [CORPUS FOLDER] [OPTIONS ...]) declares a libFuzzer target.
#
# With -DTM_FUZZ=ON it becomes fuzz/fuzz-NAME, and a short seeded run of it becomes a test. Any other build only
# compiles it, so that it cannot rot.
add_custom_target(fuzzers)

function(tm_fuzzer name)
    cmake_parse_arguments(arg "" "CORPUS" "SOURCES;LIBRARIES;OPTIONS" ${ARGN})
    if(NOT TM_FUZZ)
        add_library(fuzz-${name} OBJECT ${arg_SOURCES})
        target_link_libraries(fuzz-${name} PRIVATE ${arg_LIBRARIES})
        return()
    endif()

    add_executable(fuzz-${name} ${arg_SOURCES})
    target_link_libraries(fuzz-${name} PRIVATE ${arg_LIBRARIES})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
    set_target_properties(fuzz-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
    add_dependencies(fuzzers fuzz-${name})

    # libFuzzer writes what it finds to the first folder, which keeps the checked-in corpus as it is.
    set(folders ${PROJECT_BINARY_DIR}/fuzz/found-${name})
    file(MAKE_DIRECTORY ${folders})
    if(arg_CORPUS)
        cmake_path(ABSOLUTE_PATH arg_CORPUS)
        list(APPEND folders ${arg_CORPUS})
    endif()
    add_test(NAME fuzz-${name} COMMAND fuzz-${name} -seed=1 -runs=200000 -max_total_time=8 ${arg_OPTIONS} ${folders})
    set_tests_properties(fuzz-${name} PROPERTIES LABELS fuzz ENVIRONMENT ASAN_OPTIONS=detect_stack_use_after_return=1)
endfunction()

tm_fuzzer(request SOURCES request.c LIBRARIES tm-daemon CORPUS corpus/request OPTIONS -max_len=4096)
tm_fuzzer(model SOURCES model.c LIBRARIES tm-lib CORPUS ../e2e/stored/models OPTIONS -max_len=16384)
tm_fuzzer(data SOURCES data.c LIBRARIES tm-lib CORPUS corpus/data OPTIONS -max_len=4096)
tm_fuzzer(encoder SOURCES encoder.c LIBRARIES tm-lib CORPUS corpus/encoder OPTIONS -max_len=1024)
