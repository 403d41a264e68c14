add_library(tm-cuda OBJECT
    backend.cu lessons.cu levels.cu device.cu draw.cu matrix.cu memory.cu score.cu state.cu tiles.cu
    train.cu train_convolutional.cu train_flat.cu train_fuzzy.cu)
target_compile_features(tm-cuda PRIVATE cuda_std_17)
target_compile_options(tm-cuda PRIVATE -Xcompiler=-Wall $<$<BOOL:${TM_WERROR}>:-Werror=all-warnings>)

# The runtime is linked statically, so that the same worker runs on a machine with no driver.
find_package(CUDAToolkit REQUIRED)
target_sources(tm-kernels PRIVATE $<TARGET_OBJECTS:tm-cuda>)
target_compile_definitions(tm-kernels PRIVATE TM_WITH_CUDA)
target_link_libraries(tm-kernels PRIVATE CUDA::cudart_static stdc++)
