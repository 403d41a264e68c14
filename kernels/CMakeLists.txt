# The rule stands apart, for code that handles machines and runs none.
add_library(tm-rule STATIC machine.c rule.c)
target_link_libraries(tm-rule PUBLIC m)

add_library(tm-kernels STATIC engine.c)
target_link_libraries(tm-kernels PUBLIC tm-rule Threads::Threads)

if(TM_CUDA)
    add_subdirectory(cuda)
endif()
add_subdirectory(cpu)
