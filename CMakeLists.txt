cmake_minimum_required(VERSION 3.22)
project(tmd VERSION 0.1.0 LANGUAGES C DESCRIPTION "A Tsetlin machine training service for shared GPU boxes")

include(CheckLanguage)
include(CTest)
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(TM_CUDA AUTO CACHE STRING "Build the CUDA engine: ON, OFF, or AUTO for wherever nvcc is found")
option(TM_WERROR "Treat warnings as errors" OFF)
option(TM_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TM_FUZZ "Build the libFuzzer targets, with the sanitizers; needs clang" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(TM_CUDA STREQUAL "AUTO")
    check_language(CUDA)
    set(TM_CUDA ${CMAKE_CUDA_COMPILER})
endif()
if(TM_CUDA)
    # Machine code for the tuned target, and PTX that every other card from Turing on compiles when it first runs.
    set(CMAKE_CUDA_ARCHITECTURES "75-virtual;90-real" CACHE STRING "CUDA architectures")
    enable_language(CUDA)
endif()

# Floats that shape a model must round the same way on every machine, so nothing is fused.
set(c_options -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla -ffp-contract=off)
if(TM_WERROR)
    list(APPEND c_options -Werror)
endif()
if(TM_FUZZ)
    list(APPEND c_options -fsanitize=fuzzer-no-link)
endif()
if(TM_SANITIZE OR TM_FUZZ)
    list(APPEND c_options -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")
add_compile_definitions(_GNU_SOURCE TM_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(kernels)
add_subdirectory(proto)

if(BUILD_TESTING)
    add_subdirectory(tests)
endif()
