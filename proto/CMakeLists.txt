add_library(tm-options STATIC nearest.c option_values.c options.c)
