/*
 * Landlock leaves the system's libraries readable, and on a GPU the driver's files. It does not see `connect` or
 * signals, so seccomp covers those. Calls are refused with an errno and never fatal: CUDA looks for an MPS daemon and
 * for a cache folder, and does without them.
 */
#include "worker/confine.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Rights from Landlock's later versions are spelled out, since older headers lack them. */
#define FIRST_RIGHTS ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define TRUNCATE_RIGHT (1ULL << 14)
#define READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define WRITE (READ | LANDLOCK_ACCESS_FS_WRITE_FILE)

enum { TRUNCATE_SINCE_VERSION = 3, MOST_DESCRIPTORS = 1024 };

static const struct place {
    const char *pattern;
    uint64_t rights;
    bool gpu_only;
} places[] = {
    {"/lib*", READ, false},
    {"/usr/lib*", READ, false}, /* with iconv's modules */
    {"/etc/ld.so.cache", READ, false},
    {"/sys/devices/system/cpu", READ, false},
    {"/proc/self", READ, false},
    {"/usr/local/{lib*,cuda*,nvidia}", READ, true},
    {"/{nix/store,run/opengl-driver,run/nvidia/driver/usr/lib*}", READ, true},
    {"/{etc,usr/share}/nvidia*", READ, true},
    {"/sys", READ, true},
    {"/proc/{cpuinfo,devices,driver,filesystems,meminfo,modules,sys,version}", READ, true},
    {"/proc/self/task", WRITE, true}, /* the driver names its threads */
    {"/dev/{nvidia*,dxg,null,zero,urandom}", WRITE, true},
#ifdef __SANITIZE_ADDRESS__
    {"/proc", READ, false}, /* the leak checker reads it from a second process */
#endif
};

/* A place that is not there needs no rule. */
static void allow_path(int ruleset, const char *path, uint64_t rights)
{
    struct stat status;
    struct landlock_path_beneath_attr rule = {.allowed_access = rights, .parent_fd = open(path, O_PATH | O_CLOEXEC)};
    if (rule.parent_fd < 0)
        return;
    if (fstat(rule.parent_fd, &status) == 0 && !S_ISDIR(status.st_mode))
        rule.allowed_access &= ~LANDLOCK_ACCESS_FS_READ_DIR;
    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    /* procfs makes a new inode, without the rule, for an entry that nothing holds open. */
    if (strncmp(path, "/proc/", strlen("/proc/")) != 0)
        close(rule.parent_fd);
}

static void allow_matches(int ruleset, const char *pattern, uint64_t rights)
{
    glob_t matches;
    if (glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &matches) == 0)
        for (size_t n = 0; n < matches.gl_pathc; n++)
            allow_path(ruleset, matches.gl_pathv[n], rights);
    globfree(&matches);
}

/* The driver loads more of its libraries as it goes, from the folder of the first, which may be anywhere. */
static void allow_driver(int ruleset)
{
    char folder[PATH_MAX], pattern[PATH_MAX + 32];
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (driver && dlinfo(driver, RTLD_DI_ORIGIN, folder) == 0) {
        (void)snprintf(pattern, sizeof pattern, "%s/lib{cuda,nv}*", folder);
        allow_matches(ruleset, pattern, READ);
    }
}

static bool restrict_files(bool gpu)
{
    const long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 1)
        return true;
    const struct landlock_ruleset_attr handled = {
        .handled_access_fs = FIRST_RIGHTS | (version >= TRUNCATE_SINCE_VERSION ? TRUNCATE_RIGHT : 0)};
    const int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return false;

    const uint64_t with_writing = handled.handled_access_fs & TRUNCATE_RIGHT; /* fopen's "w" asks for it */
    for (const struct place *place = places; place < places + COUNT(places); place++)
        if (gpu || !place->gpu_only)
            allow_matches(ruleset, place->pattern, place->rights | (place->rights == WRITE ? with_writing : 0));
    if (gpu)
        allow_driver(ruleset);
    const bool restricted = syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
    close(ruleset);
    return restricted;
}

static int add_refusals(scmp_filter_ctx filter)
{
    static const int never[] = {
        SCMP_SYS(connect),
        SCMP_SYS(io_uring_setup),
        SCMP_SYS(execve),
        SCMP_SYS(execveat),
        SCMP_SYS(tkill),
        SCMP_SYS(pidfd_open),
        SCMP_SYS(pidfd_send_signal),
        SCMP_SYS(process_vm_readv),
        SCMP_SYS(truncate),
        SCMP_SYS(process_vm_writev),
        SCMP_SYS(chmod),
        SCMP_SYS(fchmodat),
#ifndef __SANITIZE_ADDRESS__
        SCMP_SYS(ptrace), /* the leak checker stops threads with it */
#endif
    };
    static const int only_at_self[] = {SCMP_SYS(kill), SCMP_SYS(tgkill), SCMP_SYS(rt_sigqueueinfo),
                                       SCMP_SYS(rt_tgsigqueueinfo)};
    const uint32_t refuse = SCMP_ACT_ERRNO(EPERM);

    int error = seccomp_rule_add(filter, refuse, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_NE, AF_UNIX));
    for (size_t n = 0; n < COUNT(never) && !error; n++)
        error = seccomp_rule_add(filter, refuse, never[n], 0);
    for (size_t n = 0; n < COUNT(only_at_self) && !error; n++)
        error = seccomp_rule_add(filter, refuse, only_at_self[n], 1, SCMP_A0(SCMP_CMP_NE, (scmp_datum_t)getpid()));
    return error;
}

static bool restrict_calls(void)
{
    /* A kernel that has filters gets as far as reading this null one. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL, 0, 0) != 0 && errno != EFAULT)
        return true;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int error = filter ? add_refusals(filter) : -ENOMEM;
    if (!error)
        error = seccomp_load(filter);
    seccomp_release(filter);
    errno = -error;
    return !error;
}

static bool lower_limit(int resource, rlim_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return false;
    limit.rlim_cur = limit.rlim_max = limit.rlim_max < most ? limit.rlim_max : most;
    return setrlimit(resource, &limit) == 0;
}

static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &header, none) == 0;
}

const char *confine(bool gpu)
{
    /* A core file would put the user's data on disk. Memory is tmd's to watch: CUDA cannot live under RLIMIT_AS. */
    if (!lower_limit(RLIMIT_CORE, 0) || !lower_limit(RLIMIT_NOFILE, MOST_DESCRIPTORS))
        return "setrlimit";
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return "no new privileges";
    if (!restrict_files(gpu))
        return "Landlock";
    if (!drop_capabilities())
        return "capset";
    return restrict_calls() ? NULL : "seccomp";
}
