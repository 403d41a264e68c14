/* What uploads and downloads share: the hash that names content, and writing it out. */
#include "client/lib/client.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

XXH3_state_t *tmc__hash_new(void)
{
    XXH3_state_t *hash = XXH3_createState();
    if (hash)
        XXH3_128bits_reset(hash);
    return hash;
}

void tmc__hash_handle(const XXH3_state_t *hash, char handle[TMC_HANDLE_SIZE])
{
    XXH128_hash_t sum = XXH3_128bits_digest(hash);
    snprintf(handle, TMC_HANDLE_SIZE, "%016" PRIx64 "%016" PRIx64, sum.high64, sum.low64);
}

static bool write_fully(int fd, const uint8_t *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, bytes + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

/* write has no MSG_NOSIGNAL, so SIGPIPE is held back for this thread, and the one that was caused here is discarded. */
bool tmc__write_all(int fd, const uint8_t *bytes, size_t size)
{
    sigset_t broken_pipe, before;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    bool written = write_fully(fd, bytes, size);
    int cause = errno;
    if (!written && cause == EPIPE)
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    return written;
}
