pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

tm_unit_test(model SOURCES model.c LIBRARIES tm-model PkgConfig::xxhash)
tm_unit_test(confine SOURCES confine.c LIBRARIES tm-confine Threads::Threads)
tm_unit_test(fit SOURCES fit.c LIBRARIES tm-jobs)
