/* A confined process, tried against a file and a socket that the test makes. Each attempt first works unconfined. */
#include "worker/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <linux/landlock.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

struct scene {
    char folder[32], secret[64], fresh[64];
    struct sockaddr_un address;
    int listener, given;
};

static int set_up(void **state)
{
    static struct scene scene = {.folder = "/tmp/tmd-confine-XXXXXX", .address.sun_family = AF_UNIX};
    *state = &scene;
    if (!mkdtemp(scene.folder))
        return -1;
    snprintf(scene.secret, sizeof scene.secret, "%s/secret", scene.folder);
    snprintf(scene.fresh, sizeof scene.fresh, "%s/fresh", scene.folder);
    snprintf(scene.address.sun_path, sizeof scene.address.sun_path, "%s/socket", scene.folder);
    scene.given = open(scene.secret, O_RDWR | O_CREAT, 0600);
    scene.listener = socket(AF_UNIX, SOCK_STREAM, 0);
    return bind(scene.listener, (struct sockaddr *)&scene.address, sizeof scene.address) | listen(scene.listener, 8);
}

static int tear_down(void **state)
{
    const struct scene *scene = *state;
    return unlink(scene->secret) | unlink(scene->address.sun_path) | rmdir(scene->folder);
}

enum freedom { FREE, ON_CPU, ON_GPU };

static bool works(bool (*attempt)(const struct scene *), const struct scene *scene, enum freedom freedom)
{
    const pid_t child = fork();
    if (child == 0)
        _exit(freedom != FREE && confine(freedom == ON_GPU) ? 2 : !attempt(scene));
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return WEXITSTATUS(status) == 0;
}

static void assert_taken_away(bool (*attempt)(const struct scene *), const struct scene *scene)
{
    assert_true(works(attempt, scene, FREE));
    assert_false(works(attempt, scene, ON_CPU));
    assert_false(works(attempt, scene, ON_GPU));
}

static bool read_by_name(const struct scene *scene)
{
    return open(scene->secret, O_RDONLY) >= 0;
}

static bool read_through_parent(const struct scene *scene)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getppid(), scene->given);
    return open(path, O_RDONLY) >= 0;
}

static bool create_a_file(const struct scene *scene)
{
    return open(scene->fresh, O_WRONLY | O_CREAT, 0600) >= 0 && unlink(scene->fresh) == 0;
}

static bool connect_as_client(const struct scene *scene)
{
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (const struct sockaddr *)&scene->address, sizeof scene->address) ==
           0;
}

static bool make_a_network_socket(const struct scene *scene)
{
    (void)scene;
    return socket(AF_INET, SOCK_DGRAM, 0) >= 0;
}

static bool signal_the_parent(const struct scene *scene)
{
    (void)scene;
    return kill(getppid(), 0) == 0;
}

static void *do_nothing(void *argument)
{
    return argument;
}

static bool do_a_workers_work(const struct scene *scene)
{
    pthread_t thread;
    struct rlimit core;
    return pwrite(scene->given, "x", 1, 0) == 1 && memfd_create("message", 0) >= 0 &&
           (intptr_t)iconv_open("UTF-8", "CP1252") != -1 && pthread_create(&thread, NULL, do_nothing, NULL) == 0 &&
           raise(0) == 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 && getrlimit(RLIMIT_CORE, &core) == 0 &&
           core.rlim_max == 0;
}

static void files_are_out_of_reach(void **state)
{
    if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) < 1)
        skip();
    assert_taken_away(read_by_name, *state);
    assert_taken_away(read_through_parent, *state);
    assert_taken_away(create_a_file, *state);
}

static void sockets_and_other_processes_are_out_of_reach(void **state)
{
    assert_taken_away(connect_as_client, *state);
    assert_taken_away(make_a_network_socket, *state);
    assert_taken_away(signal_the_parent, *state);
}

static void descriptors_threads_and_encodings_still_work(void **state)
{
    assert_true(works(do_a_workers_work, *state, ON_CPU));
    assert_true(works(do_a_workers_work, *state, ON_GPU));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_out_of_reach),
        cmocka_unit_test(sockets_and_other_processes_are_out_of_reach),
        cmocka_unit_test(descriptors_threads_and_encodings_still_work),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
