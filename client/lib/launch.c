/*
 * Starts a per-user or local daemon. Either gets a session of its own, out of reach of the terminal's Ctrl-C, and none
 * of the caller's descriptors, so that it never holds a pipeline open. A per-user daemon is an orphan from the start.
 *
 * The caller may have threads: between fork and exec only async-signal-safe functions are called.
 */
#include "client/lib/client.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define IDLE_SECONDS "300"

/* The daemon's descriptors; the numbers recur in its arguments. */
enum { READY_FD = 3, LIFELINE_FD = 4, FD_COUNT };
enum { MAX_LOG_BYTES = 1 << 20, EXIT_FOLDER_BUSY = 3, EXIT_NOT_RUN = 127 };

static bool try_program(char *program, const char *folder, size_t folder_length, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%.*s/%s", (int)folder_length, folder, name);
    struct stat status;
    return length < PATH_MAX && stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0 &&
           realpath(path, program);
}

static bool try_near(char *program, const char *file, const char *name)
{
    char path[PATH_MAX];
    return realpath(file, path) && try_program(program, path, (size_t)(strrchr(path, '/') - path), name);
}

/* The tmd that was installed together with this code comes first, since they are of one release. */
static bool find_program(char *program)
{
    static const char anchor = 0;
    Dl_info library;
    if (try_near(program, "/proc/self/exe", "tmd"))
        return true;
    if (dladdr(&anchor, &library) && strstr(library.dli_fname, "libtmclient") &&
        try_near(program, library.dli_fname, TM_BIN_FROM_LIB "/tmd"))
        return true;
    for (const char *path = secure_getenv("PATH"); path && *path; path += strspn(path, ":")) {
        size_t length = strcspn(path, ":");
        if (path[0] == '/' && try_program(program, path, length, "tmd"))
            return true;
        path += length;
    }
    return false;
}

/* The exit status, or -1 if there is none to be had. */
static int reap(pid_t pid)
{
    int status;
    pid_t reaped;
    do
        reaped = waitpid(pid, &status, 0);
    while (reaped < 0 && errno == EINTR);
    return reaped == pid && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* The daemon writes a byte once it listens. That byte is left unread, since two processes look for it. */
static bool became_ready(int ready)
{
    struct pollfd wait = {.fd = ready, .events = POLLIN};
    while (poll(&wait, 1, -1) < 0 && errno == EINTR)
        continue;
    return wait.revents & POLLIN;
}

/* Returns in a grandchild. The process between stays only to pass on the exit status of a daemon that fails to start.
 */
static void become_orphan(const int ready[2])
{
    pid_t daemon = fork();
    if (daemon == 0)
        return;
    close(ready[1]);
    _exit(daemon < 0 ? EXIT_NOT_RUN : became_ready(ready[0]) ? 0 : reap(daemon));
}

static _Noreturn void become_daemon(char *const *arguments, int fds[FD_COUNT], int fd_limit)
{
    sigset_t none;
    sigemptyset(&none);
    /* Lifted clear first, or one dup2 could overwrite the source of the next. */
    for (int fd = 0; fd < FD_COUNT; fd++)
        fds[fd] = fcntl(fds[fd], F_DUPFD_CLOEXEC, FD_COUNT);
    for (int fd = 0; fd < FD_COUNT; fd++)
        dup2(fds[fd], fd);
    if (close_range(FD_COUNT, ~0u, 0) != 0) {
        for (int fd = FD_COUNT; fd < fd_limit; fd++)
            close(fd);
    }
    if (sigprocmask(SIG_SETMASK, &none, NULL) == 0 && chdir("/") == 0)
        execv(arguments[0], arguments);
    _exit(EXIT_NOT_RUN);
}

static pid_t spawn(struct endpoint *endpoint, int log, const int ready[2], int lifeline)
{
    bool local = endpoint->kind == ENDPOINT_LOCAL;
    // clang-format off
    char *arguments[] = {
        endpoint->program, "--private",
        "--socket", endpoint->socket,
        "--state-dir", endpoint->state_dir,
        "--ready-fd", "3",
        local ? "--lifeline-fd" : "--idle-exit", local ? "4" : IDLE_SECONDS,
        local ? "--allow-fault-injection" : NULL,
        NULL,
    };
    // clang-format on
    int fd_limit = (int)MIN(sysconf(_SC_OPEN_MAX), 1 << 16);
    pid_t pid = fork();
    if (pid != 0)
        return pid;

    setsid();
    if (!local)
        become_orphan(ready);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int fds[FD_COUNT] = {nothing, log, log, [READY_FD] = ready[1], [LIFELINE_FD] = local ? lifeline : nothing};
    become_daemon(arguments, fds, fd_limit);
}

int tmc__release_child(struct endpoint *endpoint)
{
    if (endpoint->lifeline < 0)
        return -1;
    /* A shutdown reaches the daemon even while forked copies of this process hold the descriptor. */
    shutdown(endpoint->lifeline, SHUT_RDWR);
    close(endpoint->lifeline);
    endpoint->lifeline = -1;
    return endpoint->pid > 0 ? reap(endpoint->pid) : -1;
}

static int open_log(const struct endpoint *endpoint)
{
    char path[PATH_MAX + sizeof "/tmd.log"];
    snprintf(path, sizeof path, "%s/tmd.log", endpoint->state_dir);
    int log = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (log >= 0 && lseek(log, 0, SEEK_END) > MAX_LOG_BYTES && ftruncate(log, 0) != 0) {
        close(log);
        return -1;
    }
    return log;
}

static tmc_code explain_failure(tmc_client *client, int log, off_t log_start)
{
    /* Whoever holds the folder may be just starting, for another client, or just leaving. */
    client->lost = tmc__release_child(&client->endpoint) == EXIT_FOLDER_BUSY;

    char said[1024] = "";
    if (pread(log, said, sizeof said - 1, log_start) <= 0)
        return tmc__fail(client, TMC_NO_DAEMON, "%s did not start", client->endpoint.program);
    return tmc__fail(client, TMC_NO_DAEMON, "cannot start the daemon: %.*s", (int)strcspn(said, "\n"), said);
}

static tmc_code await_start(tmc_client *client, int ready, int log, off_t log_start)
{
    struct endpoint *endpoint = &client->endpoint;
    tmc_code code = tmc__await(client, ready, POLLIN, tmc__after(client->timeout));
    if (!code && !became_ready(ready))
        return explain_failure(client, log, log_start);
    if (code)
        kill(endpoint->pid, SIGKILL);
    if (code || endpoint->kind != ENDPOINT_LOCAL)
        tmc__release_child(endpoint);
    if (code == TMC_TIMEOUT)
        return tmc__fail(client, TMC_NO_DAEMON, "tmd did not start within %g s", client->timeout);
    return code;
}

static tmc_code start(tmc_client *client, int log)
{
    struct endpoint *endpoint = &client->endpoint;
    off_t log_start = lseek(log, 0, SEEK_END);
    int ready[2], lifeline[2];
    if (pipe2(ready, O_CLOEXEC) != 0)
        return tmc__fail_errno(client, TMC_SYSTEM, "cannot start tmd");

    endpoint->pid = -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lifeline) == 0) {
        endpoint->pid = spawn(endpoint, log, ready, lifeline[0]);
        endpoint->lifeline = lifeline[1];
        close(lifeline[0]);
    }
    close(ready[1]);
    tmc_code code = endpoint->pid < 0 ? tmc__fail_errno(client, TMC_SYSTEM, "cannot start tmd")
                                      : await_start(client, ready[0], log, log_start);
    close(ready[0]);
    return code;
}

tmc_code tmc__launch(tmc_client *client)
{
    struct endpoint *endpoint = &client->endpoint;
    tmc__release_child(endpoint); /* one that has died */
    if (!endpoint->program[0] && !find_program(endpoint->program))
        return tmc__fail(client, TMC_NO_DAEMON, "no tmd is running, and there is no tmd on PATH to start");

    int log = open_log(endpoint);
    if (log < 0)
        return tmc__fail_errno(client, TMC_NO_DAEMON, "cannot write in the state folder %s", endpoint->state_dir);
    tmc_code code = start(client, log);
    close(log);
    return code;
}
