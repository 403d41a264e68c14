/* What the decoder promises on top of protobuf-c, and the worker's channel. */
#include "proto/channel.h"
#include "proto/frame.h"
#include "proto/tmd.pb-c.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

static bool decodes_as_handle(const char *text, size_t length)
{
    uint8_t wire[16] = {0x0a, (uint8_t)length};
    memcpy(wire + 2, text, length);
    void *message = tm_message_unpack(&tm__handle__descriptor, wire, length + 2);
    bool decoded = message;
    tm_message_free(message);
    return decoded;
}

static void strings_must_be_utf8(void **state)
{
    (void)state;
    static const char *const good[] = {"", "a", "\xc3\xa9", "\xed\x9f\xbf", "\xf4\x8f\xbf\xbf"};
    static const char *const bad[] = {"\x80", "\xc3", "\xc1\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        assert_true(decodes_as_handle(good[i], strlen(good[i])));
        assert_false(decodes_as_handle(bad[i], strlen(bad[i])));
    }
    assert_false(decodes_as_handle("a\0b", 3));
}

static void packing_mends_strings(void **state)
{
    (void)state;
    Tm__Handle handle = TM__HANDLE__INIT;
    handle.handle = "caf\xe9 \xc3\xa9\xc3";
    size_t size, length;
    uint8_t *frame = tm_frame_pack(&handle.base, &size);
    assert_true(tm_frame_length(frame, &length) && length == 10 && size == 14);
    assert_memory_equal(frame,
                        "\x0a\0\0\0\x0a\x08"
                        "caf? \xc3\xa9?",
                        size);
    free(frame);
}

static void unpacking_is_bounded(void **state)
{
    (void)state;
    static const uint8_t empty_job[] = {0x0a, 6, 0x08, 1, 0x10, 1, 0x18, 1};
    static uint8_t wire[TM_MAX_FRAME];
    for (size_t at = 0; at < sizeof wire; at += sizeof empty_job)
        memcpy(wire + at, empty_job, sizeof empty_job);
    void *page = tm_message_unpack(&tm__job_list__descriptor, wire, 256 * sizeof empty_job);
    assert_non_null(page);
    tm_message_free(page);
    assert_null(tm_message_unpack(&tm__job_list__descriptor, wire, sizeof wire));
}

static void channel_carries_large_messages_and_descriptors(void **state)
{
    (void)state;
    static uint8_t data[1 << 20];
    data[0] = data[sizeof data - 1] = 1;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    for (size_t size = 1; size <= sizeof data; size *= 32) {
        Tm__Chunk chunk = TM__CHUNK__INIT;
        TM_SET(&chunk, data, ((ProtobufCBinaryData){size, data}));
        assert_int_equal(tm_channel_send(ends[0], &chunk.base, &(struct tm_descriptors){1, {STDERR_FILENO}}), 0);
        struct tm_descriptors descriptors;
        Tm__Chunk *received = tm_channel_receive(ends[1], &tm__chunk__descriptor, &descriptors);
        assert_int_equal(received->data.len, size);
        assert_memory_equal(received->data.data, data, size);
        assert_true(descriptors.count == 1 && fcntl(descriptors.fds[0], F_GETFD) == FD_CLOEXEC);
        tm_descriptors_close(&descriptors);
        tm_message_free(received);
    }
    close(ends[0]);
    close(ends[1]);
}

static void last_words_outlive_a_peer_with_unread_mail(void **state)
{
    (void)state;
    Tm__Empty empty = TM__EMPTY__INIT;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    assert_true(tm_channel_send(ends[0], &empty.base, NULL) == 0 && tm_channel_send(ends[1], &empty.base, NULL) == 0);
    close(ends[1]);
    void *message = tm_channel_receive(ends[0], &tm__empty__descriptor, NULL);
    assert_non_null(message);
    tm_message_free(message);
    assert_true(!tm_channel_receive(ends[0], &tm__empty__descriptor, NULL) && errno == EPIPE);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strings_must_be_utf8),
        cmocka_unit_test(packing_mends_strings),
        cmocka_unit_test(unpacking_is_bounded),
        cmocka_unit_test(channel_carries_large_messages_and_descriptors),
        cmocka_unit_test(last_words_outlive_a_peer_with_unread_mail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
