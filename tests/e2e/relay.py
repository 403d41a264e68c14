"""A go-between for a test's own daemon, which can change messages and break connections."""

import select
import socket
import struct
import threading
import uuid

import harness
import wire


def read_message(connection, kind):
    """The next message, or None once the peer has hung up."""
    if not (header := connection.recv(4, socket.MSG_WAITALL)):
        return None
    return wire.message_class(kind).FromString(connection.recv(*struct.unpack("<I", header), socket.MSG_WAITALL))


def name_of(message):
    """Such as "Request.upload" or "Reply.event"."""
    return f"{message.DESCRIPTOR.name}.{message.ListFields()[0][0].name}"


class Relay:
    """Serves one client at a time.

    `meddle` sees each request and reply and may change it. If it returns True, the connection is cut in its place.
    """

    def __init__(self, daemon, meddle):
        wire.message_class("Request")  # skips the test, from its own thread, where protobuf is missing
        self.daemon, self.meddle = daemon, meddle
        self.socket = daemon.folder / uuid.uuid4().hex
        self._listener = socket.create_server(str(self.socket), family=socket.AF_UNIX)
        self._thread = threading.Thread(target=self._serve)

    def _serve(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            with client, socket.socket(socket.AF_UNIX) as daemon:
                daemon.connect(str(self.daemon.socket))
                self._carry({client: (daemon, "Request"), daemon: (client, "Reply")})

    def _carry(self, routes):
        while True:
            source = select.select(list(routes), [], [])[0][0]
            target, kind = routes[source]
            try:
                message = read_message(source, kind)
                if message is None or self.meddle(message):
                    return
                target.sendall(struct.pack("<I", message.ByteSize()) + message.SerializeToString())
            except ConnectionError:
                return

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join(harness.PATIENCE)
        self._listener.close()
