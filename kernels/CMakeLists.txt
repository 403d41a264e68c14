add_library(tm-kernels STATIC engine.c machine.c rule.c)
target_link_libraries(tm-kernels PUBLIC Threads::Threads m)

if(TM_CUDA)
    add_subdirectory(cuda)
endif()
add_subdirectory(cpu)
