/*
 * A packet is one byte that says where the message is, and then usually the message. One too large for a packet travels
 * in a memory file, as an extra last descriptor.
 */
#include "proto/channel.h"

#include "proto/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_PACKET 32768u

enum { IN_PACKET, IN_FILE };

union control {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int) * TM_MAX_DESCRIPTORS)];
};

void tm_descriptors_close(struct tm_descriptors *descriptors)
{
    for (size_t i = 0; i < descriptors->count; i++)
        if (descriptors->fds[i] >= 0)
            close(descriptors->fds[i]);
    descriptors->count = 0;
}

static int send_packet(int channel, struct iovec packet, const struct tm_descriptors *descriptors)
{
    union control control = {.bytes = {0}};
    struct msghdr header = {.msg_iov = &packet, .msg_iovlen = 1};
    if (descriptors->count > 0) {
        size_t size = sizeof(int) * descriptors->count;
        header.msg_control = control.bytes;
        header.msg_controllen = CMSG_SPACE(size);
        struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(size);
        memcpy(CMSG_DATA(rights), descriptors->fds, size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &header, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

static int send_in_file(int channel, const uint8_t *bytes, size_t size, struct tm_descriptors descriptors)
{
    if (size > TM_MAX_CHANNEL_MESSAGE || descriptors.count == TM_MAX_DESCRIPTORS)
        return -EMSGSIZE;
    int file = memfd_create("message", MFD_CLOEXEC);
    if (file < 0)
        return -errno;
    uint8_t where = IN_FILE;
    descriptors.fds[descriptors.count++] = file;
    int status = -ENOMEM;
    if (write(file, bytes, size) == (ssize_t)size)
        status = send_packet(channel, (struct iovec){&where, 1}, &descriptors);
    close(file);
    return status;
}

int tm_channel_send(int channel, const ProtobufCMessage *message, const struct tm_descriptors *descriptors)
{
    static const struct tm_descriptors none;
    if (!descriptors)
        descriptors = &none;
    size_t size;
    uint8_t *packet = tm_message_pack(message, 1, &size);
    if (!packet)
        return -ENOMEM;
    packet[0] = IN_PACKET;
    int status = size <= MAX_PACKET ? send_packet(channel, (struct iovec){packet, size}, descriptors)
                                    : send_in_file(channel, packet + 1, size - 1, *descriptors);
    free(packet);
    return status;
}

/* Only memory files have seals, so a peer cannot make the reader wait on a disk or a pipe. */
static void *unpack_file(int file, const ProtobufCMessageDescriptor *type)
{
    struct stat status;
    if (fcntl(file, F_GET_SEALS) < 0 || fstat(file, &status) < 0 || status.st_size > TM_MAX_CHANNEL_MESSAGE)
        return NULL;
    size_t size = (size_t)status.st_size;
    uint8_t *bytes = malloc(size + 1);
    void *message = bytes && pread(file, bytes, size, 0) == (ssize_t)size ? tm_message_unpack(type, bytes, size) : NULL;
    free(bytes);
    return message;
}

static void *unpack_packet(const uint8_t *packet, size_t size, const ProtobufCMessageDescriptor *type,
                           struct tm_descriptors *descriptors)
{
    if (packet[0] == IN_PACKET)
        return tm_message_unpack(type, packet + 1, size - 1);
    if (descriptors->count == 0)
        return NULL;
    int file = descriptors->fds[--descriptors->count];
    void *message = unpack_file(file, type);
    close(file);
    return message;
}

void *tm_channel_receive(int channel, const ProtobufCMessageDescriptor *type, struct tm_descriptors *descriptors)
{
    uint8_t packet[MAX_PACKET];
    union control control;
    struct iovec vector = {packet, sizeof packet};
    struct msghdr header = {
        .msg_iov = &vector, .msg_iovlen = 1, .msg_control = control.bytes, .msg_controllen = sizeof control};
    ssize_t size;
    /* A peer that exits with orders unread raises ECONNRESET once, ahead of the reports that it has left behind. */
    do
        size = recvmsg(channel, &header, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size < 0)
        return NULL;

    struct tm_descriptors received = {0};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        received.count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(received.fds, CMSG_DATA(rights), received.count * sizeof(int));
    }
    bool whole = size > 0 && !(header.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
    void *message = whole ? unpack_packet(packet, (size_t)size, type, &received) : NULL;
    if (message && descriptors)
        *descriptors = received;
    else
        tm_descriptors_close(&received);
    if (!message)
        errno = size == 0 ? EPIPE : EBADMSG;
    return message;
}
