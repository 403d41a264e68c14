/* See memory.h for why failure is fatal here. */
#include "daemon/memory.h"

#include "daemon/log.h"
#include "proto/frame.h"

#include <stdlib.h>
#include <string.h>

void *must(void *memory)
{
    if (!memory) {
        log_line("out of memory");
        abort();
    }
    return memory;
}

void *allocate(size_t size)
{
    return must(calloc(1, size ? size : 1));
}

void replace_text(char **slot, const char *text)
{
    free(*slot);
    *slot = text ? must(strdup(text)) : NULL;
}

void replace_bytes(ProtobufCBinaryData *slot, ProtobufCBinaryData bytes)
{
    free(slot->data);
    slot->len = bytes.len;
    slot->data = bytes.len ? memcpy(allocate(bytes.len), bytes.data, bytes.len) : NULL;
}

ProtobufCBinaryData pack_message(const ProtobufCMessage *message)
{
    ProtobufCBinaryData packed;
    packed.data = must(tm_message_pack(message, 0, &packed.len));
    return packed;
}

void *copy_message(const ProtobufCMessage *message)
{
    ProtobufCBinaryData packed = pack_message(message);
    void *copy = must(protobuf_c_message_unpack(message->descriptor, NULL, packed.len, packed.data));
    free(packed.data);
    return copy;
}
