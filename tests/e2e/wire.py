"""A client of tmd that is built from proto/tmd.proto alone, with Python's own protobuf. It can be any user."""

import contextlib
import functools
import os
import socket
import struct

import pytest

import harness

CHUNK = 262144
ALICE, BOB, CAROL, DAVE = 60001, 60002, 60003, 60004

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")


@functools.cache
def message_class(name):
    pytest.importorskip("google.protobuf", minversion="4.22")
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_schema().FindMessageTypeByName(f"tm.{name}"))


@functools.cache
def _schema():
    from google.protobuf import descriptor_pb2, descriptor_pool

    compiled = (harness.BUILD_DIR / "tests" / "tmd.descriptors").read_bytes()  # protoc's output for tmd.proto
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(compiled).file[0])
    return pool


def name_of(message, field):
    """The name of an enum field's value."""
    return message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name


def pairs(options):
    return [{"name": name.replace("_", "-"), "value": str(value)} for name, value in options.items()]


class Refused(Exception):
    def __init__(self, error):
        super().__init__(f"{name_of(error, 'code')}: {error.message}")


def refused(pattern):
    return pytest.raises(Refused, match=pattern)


@contextlib.contextmanager
def acting_as(uid, groups=()):
    """The kernel records the effective ids and the groups that a process has when it connects."""
    if uid is None:
        yield
        return
    own_groups = os.getgroups()
    os.setgroups(groups)
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(own_groups)


class Client:
    def __init__(self, daemon, uid=None, groups=(), greet=True):
        self.socket = socket.socket(socket.AF_UNIX)
        message_class("Request")  # loading it can take longer than tmd waits for a hello
        with acting_as(uid, groups):
            self.socket.connect(str(daemon.socket))
        self.socket.settimeout(harness.PATIENCE)
        self._reader = self.socket.makefile("rb")
        if greet:
            self.call(hello={"protocol": 1})

    def __del__(self):
        self.close()

    def close(self):
        with contextlib.suppress(AttributeError):
            self._reader.close()
        self.socket.close()

    @staticmethod
    def frame(**verb):
        body = message_class("Request")(**verb).SerializeToString()
        return struct.pack("<I", len(body)) + body

    def send(self, **verb):
        self.socket.sendall(self.frame(**verb))

    def _read(self, size):
        if len(content := self._reader.read(size)) < size:
            raise ConnectionResetError("tmd hung up")
        return content

    def receive(self):
        """Returns the body of the next reply, or raises its error."""
        reply = message_class("Reply").FromString(self._read(struct.unpack("<I", self._read(4))[0]))
        if reply.HasField("error"):
            raise Refused(reply.error)
        return getattr(reply, reply.WhichOneof("body"))

    def call(self, **verb):
        self.send(**verb)
        return self.receive()

    def upload(self, content):
        for start in range(0, len(content), CHUNK):
            self.send(upload={"data": content[start : start + CHUNK]})
        return self.call(upload={"last": True}).handle

    def download(self, handle):
        chunks = [self.call(download={"handle": handle})]
        while not chunks[-1].last:
            chunks.append(self.receive())
        return b"".join(chunk.data for chunk in chunks)

    @staticmethod
    def submission(kind="train", data=None, token=None, resume=None, **options):
        inputs = [{"role": "data", "handle": data, "name": "secret.txt"}] if data else []
        return {"kind": kind, "options": pairs(options), "inputs": inputs, "token": token, "resume": resume}

    def submit(self, *arguments, **options):
        return self.call(submit=self.submission(*arguments, **options)).id

    def job(self, job):
        return self.call(describe={"job": job})

    def jobs(self):
        pages = [self.call(jobs={})]
        while pages[-1].more:
            pages.append(self.call(jobs={"after": pages[-1].jobs[-1].id}))
        return [job for page in pages for job in page.jobs]

    def status(self):
        return self.call(status={})

    def events(self, job, kind=None, after=0, follow=False):
        """The stored events so far or, with `follow`, up to the job's end."""
        self.send(watch={"job": job, "after": after, "follow": follow})
        events = []
        while (event := self.receive()).DESCRIPTOR.name == "Event":
            if event.number and kind in (None, name_of(event, "type")):
                events.append(event)
        return events

    def until(self, job, kind, count=1):
        """Waits for the job's `count`th event of this kind."""
        return harness.wait_for(lambda: self.events(job, kind)[count - 1 :], f"{kind} {count} of job {job}")[0]

    def wait(self, job, state="SUCCEEDED"):
        result = self.events(job, "DONE", follow=True)[0].result
        assert name_of(result, "state") == state, result
        return result
