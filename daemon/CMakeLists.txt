pkg_check_modules(daemon_libraries REQUIRED IMPORTED_TARGET libuv sqlite3 inih libxxhash)

add_library(tm-daemon STATIC
    attempt.c cache.c config.c connection.c devices.c disk.c dispatch.c health.c job.c journal.c lifecycle.c listener.c
    log.c memory.c nvml.c outcome.c policy.c prune.c record.c refusal.c requests.c scheduler.c service.c spool.c
    status.c store.c submit.c task.c transfer.c user.c watch.c work.c worker.c)
tm_add_schema(tm-daemon journal)
target_link_libraries(tm-daemon PUBLIC tm-proto PkgConfig::daemon_libraries ${CMAKE_DL_LIBS} m)

add_executable(tmd main.c)
target_link_libraries(tmd PRIVATE tm-daemon)
