pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_subdirectory(data)
add_subdirectory(model)

pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
add_library(tm-confine STATIC confine.c)
target_link_libraries(tm-confine PRIVATE PkgConfig::seccomp ${CMAKE_DL_LIBS})
