pkg_check_modules(data_libraries REQUIRED IMPORTED_TARGET GLOBAL zlib libzip libutf8proc)
find_library(CSV_LIBRARY csv REQUIRED)

add_library(tm-data STATIC
    adaptive.c array_header.c buffer.c categories.c cell.c code_grid.c code_table.c dataset.c date.c dialect.c
    dialect_style.c dictionary.c encoder.c encoder_json.c error.c fit.c fit_bits.c fit_table.c lines.c match.c names.c npz.c
    prepare.c prepared.c profile.c read_array.c read_csv.c read_libsvm.c reader.c sample.c source.c splitter.c
    summary.c target.c text.c vocabulary.c)
target_link_libraries(tm-data
    PUBLIC PkgConfig::jansson
    PRIVATE tm-options PkgConfig::data_libraries PkgConfig::xxhash ${CSV_LIBRARY} m)
