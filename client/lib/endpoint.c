/*
 * Decides which daemon a client talks to, and where that daemon keeps its socket and its state.
 *
 *   named      by the caller, by TMD_SOCKET, or the system's service if it answers. Never started from here
 *   per user   shared by the user's clients; started by whichever finds it absent, and gone when idle
 *   local      started for one client, and gone with it
 */
#include "client/lib/client.h"

#include <errno.h>
#include <ftw.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define SYSTEM_SOCKET "/run/tmd/tmd.sock"

static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && value[0] ? value : NULL;
}

__attribute__((format(printf, 4, 5))) static tmc_code format_path(tmc_client *client, char *path, size_t size,
                                                                  const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, size, format, arguments);
    va_end(arguments);
    if (length <= 0)
        return tmc__fail(client, TMC_BAD_INPUT, "an empty path names nothing");
    if ((size_t)length >= size)
        return tmc__fail(client, TMC_BAD_INPUT, "the path %.200s... is longer than %zu bytes", path, size - 1);
    return TMC_OK;
}

static tmc_code refuse_if_connected(tmc_client *client)
{
    if (client->endpoint.reached || client->endpoint.scratch_dir[0])
        return tmc__fail(client, TMC_BAD_INPUT, "this client has chosen its daemon already");
    return TMC_OK;
}

tmc_code tmc_set_socket(tmc_client *client, const char *path)
{
    struct endpoint *endpoint = &client->endpoint;
    tmc_code code = refuse_if_connected(client);
    if (!code)
        code = format_path(client, endpoint->socket, sizeof endpoint->socket, "%s", path);
    if (!code)
        endpoint->kind = ENDPOINT_NAMED;
    return code;
}

tmc_code tmc_set_local(tmc_client *client, const char *state_dir)
{
    struct endpoint *endpoint = &client->endpoint;
    tmc_code code = refuse_if_connected(client);
    if (!code && state_dir)
        code = format_path(client, endpoint->state_dir, sizeof endpoint->state_dir, "%s", state_dir);
    if (!code) {
        endpoint->kind = ENDPOINT_LOCAL;
        endpoint->keeps_state = state_dir != NULL;
    }
    return code;
}

tmc_code tmc_set_program(tmc_client *client, const char *path)
{
    tmc_code code = refuse_if_connected(client);
    if (!code && !realpath(path, client->endpoint.program)) {
        client->endpoint.program[0] = '\0';
        return tmc__fail_errno(client, TMC_BAD_INPUT, "%s", path);
    }
    return code;
}

const char *tmc_socket(const tmc_client *client)
{
    return client->endpoint.socket;
}

/* Makes the state folder with its parents, and names it from the root, since a daemon leaves the current folder. */
static tmc_code make_state_dir(tmc_client *client)
{
    char *state_dir = client->endpoint.state_dir, path[PATH_MAX];
    memcpy(path, state_dir, sizeof path);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) || !realpath(state_dir, path))
        return tmc__fail_errno(client, TMC_NO_DAEMON, "cannot make the state folder %s", state_dir);
    memcpy(state_dir, path, sizeof path);
    return TMC_OK;
}

/* Whoever can write in the socket's folder can pose as the daemon, and /tmp lets anyone make that folder first. */
static tmc_code make_private_dir(tmc_client *client, const char *path)
{
    struct stat status;
    if ((mkdir(path, 0700) != 0 && errno != EEXIST) || lstat(path, &status) != 0)
        return tmc__fail_errno(client, TMC_NO_DAEMON, "cannot make the folder %s for tmd's socket", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)))
        return tmc__fail(client, TMC_NO_DAEMON, "%s is not a folder of yours alone; set XDG_RUNTIME_DIR to one", path);
    return TMC_OK;
}

static bool is_own_dir(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

/* su and batch systems hand on an XDG_RUNTIME_DIR that is another user's, or on another machine. */
static tmc_code place_per_user_socket(tmc_client *client)
{
    char folder[PATH_MAX];
    const char *runtime_dir = variable("XDG_RUNTIME_DIR");
    tmc_code code = is_own_dir(runtime_dir) ? format_path(client, folder, sizeof folder, "%s/tmd", runtime_dir)
                                            : format_path(client, folder, sizeof folder, "/tmp/tmd-%u", geteuid());
    if (!code)
        code = make_private_dir(client, folder);
    return code ? code : format_path(client, client->endpoint.socket, TMC_SOCKET_PATH_SIZE, "%s/tmd.sock", folder);
}

/* A home folder is often shared between machines, and a journal must not be, so each host has its own. */
static tmc_code place_per_user_state(tmc_client *client)
{
    char host[HOST_NAME_MAX + 1] = "localhost", strings[4096];
    struct passwd entry, *user = NULL;
    const char *state_home = variable("XDG_STATE_HOME"), *home = variable("HOME");
    gethostname(host, sizeof host - 1);
    if (!state_home && !home && getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user) == 0 && user)
        home = user->pw_dir;
    if (!state_home && !home)
        return tmc__fail(client, TMC_NO_DAEMON, "tmd has nowhere to keep its state: set HOME or XDG_STATE_HOME");
    return format_path(client, client->endpoint.state_dir, PATH_MAX, "%s%s/tmd/%s", state_home ? state_home : home,
                       state_home ? "" : "/.local/state", host);
}

static tmc_code place_local_daemon(tmc_client *client)
{
    struct endpoint *endpoint = &client->endpoint;
    const char *parent = tmc__temporary_dir();
    char folder[TMC_SOCKET_PATH_SIZE];
    if (strlen(parent) + sizeof "/tmd-local-XXXXXX/tmd.sock" > sizeof folder)
        parent = "/tmp";
    snprintf(folder, sizeof folder, "%s/tmd-local-XXXXXX", parent);
    if (!mkdtemp(folder))
        return tmc__fail_errno(client, TMC_NO_DAEMON, "cannot make a folder in %s", parent);
    memcpy(endpoint->scratch_dir, folder, sizeof folder);
    endpoint->parent = getpid();
    tmc_code code = format_path(client, endpoint->socket, sizeof endpoint->socket, "%s/tmd.sock", folder);
    if (!code && !endpoint->keeps_state)
        code = format_path(client, endpoint->state_dir, sizeof endpoint->state_dir, "%s/state", folder);
    return code;
}

static tmc_code open_socket(tmc_client *client)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, client->endpoint.socket, sizeof address.sun_path);
    client->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (client->socket < 0)
        return tmc__fail_errno(client, TMC_SYSTEM, "cannot make a socket");
    if (connect(client->socket, (struct sockaddr *)&address, sizeof address) == 0)
        return TMC_OK;

    client->lost = errno == EAGAIN; /* there is a daemon, with a full backlog */
    tmc_code code = errno == EACCES ? TMC_DENIED : TMC_NO_DAEMON;
    tmc__fail_errno(client, code, "cannot reach tmd at %s", client->endpoint.socket);
    tmc__disconnect(client);
    return code;
}

/* Leaves the socket open if the choice was made by finding the system's service there. */
static tmc_code choose(tmc_client *client)
{
    const char *named = variable("TMD_SOCKET"), *system = variable("TMD_SYSTEM_SOCKET");
    if (named)
        return tmc_set_socket(client, named);

    tmc_code code = tmc_set_socket(client, system ? system : SYSTEM_SOCKET);
    if (code || open_socket(client) == TMC_OK || client->lost)
        return code;
    code = place_per_user_socket(client);
    if (!code)
        code = place_per_user_state(client);
    client->endpoint.kind = code ? ENDPOINT_UNCHOSEN : ENDPOINT_PER_USER;
    return code;
}

tmc_code tmc__dial(tmc_client *client)
{
    struct endpoint *endpoint = &client->endpoint;
    tmc_code code = TMC_OK;
    if (endpoint->kind == ENDPOINT_UNCHOSEN)
        code = choose(client);
    else if (endpoint->kind == ENDPOINT_LOCAL && !endpoint->scratch_dir[0])
        code = place_local_daemon(client);
    if (code || client->socket >= 0)
        return code;

    code = open_socket(client);
    if (code != TMC_NO_DAEMON || client->lost)
        return code;
    if (endpoint->kind == ENDPOINT_NAMED) {
        client->lost = endpoint->reached;
        return code;
    }
    code = make_state_dir(client);
    if (!code)
        code = tmc__launch(client);
    return code ? code : open_socket(client);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

void tmc__endpoint_close(struct endpoint *endpoint)
{
    /* A forked copy of the client owns neither the daemon nor its folder. */
    if (endpoint->parent == getpid()) {
        tmc__release_child(endpoint);
        nftw(endpoint->scratch_dir, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    } else if (endpoint->lifeline >= 0) {
        close(endpoint->lifeline);
    }
}
