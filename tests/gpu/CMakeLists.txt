# The property tests again, in the ways that only a GPU offers. Each reports itself skipped without one.

# The kernels as Turing gets them: PTX alone, without the later instructions. These objects stand in for the library's.
get_target_property(cuda_sources tm-cuda SOURCES)
list(TRANSFORM cuda_sources PREPEND ${PROJECT_SOURCE_DIR}/kernels/cuda/)
add_executable(test-properties-sm75 ../unit/kernels/test_properties.c ${cuda_sources})
target_compile_features(test-properties-sm75 PRIVATE cuda_std_17)
target_link_libraries(test-properties-sm75 PRIVATE tm-oracle)
set_target_properties(test-properties-sm75 PROPERTIES
    CUDA_ARCHITECTURES 75-virtual RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME properties-sm75 COMMAND test-properties-sm75 gpu)

foreach(tool memcheck racecheck)
    add_test(NAME properties-${tool} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sanitize.sh ${tool} $<TARGET_FILE:test-properties>)
endforeach()

set_tests_properties(properties-sm75 properties-memcheck properties-racecheck PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
