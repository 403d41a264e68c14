pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(png REQUIRED IMPORTED_TARGET libpng)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_subdirectory(data)
add_subdirectory(model)

add_library(tm-confine STATIC confine.c)
target_link_libraries(tm-confine PRIVATE PkgConfig::seccomp ${CMAKE_DL_LIBS})

# Everything but main, so that tests can link it.
add_library(tm-jobs STATIC
    eval.c
    explain/conditions.c
    explain/effects.c
    explain/evidence.c
    explain/explain.c
    explain/importance.c
    explain/literals.c
    explain/picture.c
    explain/ranking.c
    explain/report.c
    explain/rulebook.c
    explain/rules.c
    explain/wording.c
    export/c_booleanizer.c
    export/c_file.c
    export/c_rules.c
    export/c_text.c
    export/c_unicode.c
    export/export.c
    inputs.c
    inspect.c
    job.c
    learn/calibrate.c
    learn/checkpoint.c
    learn/defaults.c
    learn/epochs.c
    learn/finish.c
    learn/fit.c
    learn/loss.c
    learn/matrix.c
    learn/sample.c
    learn/settings.c
    metrics.c
    needs.c
    predict.c
    pulse.c
    runner.c
    search/orders.c
    search/outline.c
    search/search.c
    search/space.c
    search/trial.c
    search/tune.c
    self_test.c
    text.c
    train.c
)
target_link_libraries(tm-jobs PUBLIC tm-data tm-kernels tm-model tm-proto PkgConfig::png PkgConfig::utf8proc)

include(embed.cmake)
tm_embed(tm-jobs
    explain/page/charts.js
    explain/page/report.css
    explain/page/report.html
    explain/page/report.js
    export/runtime/decide.inc
    export/runtime/grid.inc
    export/runtime/interface.inc
    export/runtime/table.inc
    export/runtime/text.inc
    export/runtime/votes_dense.inc
    export/runtime/votes_sparse.inc
)

add_executable(tm-worker main.c)
target_link_libraries(tm-worker PRIVATE tm-confine tm-jobs)
