pkg_check_modules(daemon_libraries REQUIRED IMPORTED_TARGET libuv sqlite3 inih libxxhash)

add_library(tm-daemon STATIC
    config.c log.c memory.c refusal.c service.c user.c
    clients/connection.c clients/listener.c clients/requests.c clients/status.c clients/submit.c clients/transfer.c
    clients/watch.c
    devices/devices.c devices/health.c devices/nvml.c devices/worker.c
    jobs/attempt.c jobs/dispatch.c jobs/job.c jobs/lifecycle.c jobs/outcome.c jobs/policy.c jobs/scheduler.c jobs/task.c
    jobs/work.c
    storage/cache.c storage/disk.c storage/journal.c storage/prune.c storage/record.c storage/spool.c storage/store.c)
tm_add_schema(tm-daemon storage/journal)
target_link_libraries(tm-daemon PUBLIC tm-proto PkgConfig::daemon_libraries ${CMAKE_DL_LIBS} m)

add_executable(tmd main.c)
target_link_libraries(tmd PRIVATE tm-daemon)
