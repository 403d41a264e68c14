add_library(tm-model STATIC compact.c model.c read.c settings.c write.c)
target_link_libraries(tm-model PUBLIC tm-rule PkgConfig::jansson PRIVATE PkgConfig::xxhash)
