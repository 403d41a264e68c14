"""What each user may see and do, and the limits that keep one from harming the rest."""

import contextlib
import grp
import socket
import struct

import pytest

from harness import wait_for
from rig import Rig
from wire import ALICE, BOB, CAROL, CHUNK, Client, Refused, message_class, name_of, needs_root, refused

ADMINS = grp.getgrgid(1)

# The answer to each request about Alice's finished job or its data: for Bob, for an administrator, and for Alice.
RIGHTS = {
    "hello": ("ok", "ok", "ok"),
    "lookup": ("NOT_FOUND", "NOT_FOUND", "ok"),
    "upload": ("ok", "ok", "ok"),
    "download": ("NOT_FOUND", "NOT_FOUND", "ok"),
    "submit": ("NOT_FOUND", "NOT_FOUND", "ok"),
    "watch": ("DENIED", "DENIED", "ok"),
    "describe": ("ok", "ok", "ok"),
    "jobs": ("ok", "ok", "ok"),
    "status": ("ok", "ok", "ok"),
    "cancel": ("DENIED", "ok", "ok"),
    "retry": ("DENIED", "DENIED", "ok"),
    "remove": ("DENIED", "DENIED", "ok"),
    "drain": ("DENIED", "ok", "DENIED"),
    "resume": ("DENIED", "ok", "DENIED"),
    "shutdown": ("DENIED", "ok", "DENIED"),
}


def answer(client, **request):
    try:
        client.call(**request)
    except Refused as refusal:
        return str(refusal).partition(":")[0]
    return "ok"


@needs_root
def test_every_request_checks_who_asks():
    assert set(RIGHTS) == {field.name for field in message_class("Request").DESCRIPTOR.fields}
    with Rig(service={"admin_group": ADMINS.gr_name}) as rig:
        alice = rig.connect(ALICE)
        handle = alice.upload(b"private rows")
        job = alice.submit("predict", data=handle)
        alice.wait(job)
        bodies = {verb: {"job": job} for verb in ("watch", "describe", "cancel", "retry", "remove")}
        bodies |= {verb: {"handle": handle} for verb in ("lookup", "download")}
        bodies |= {"hello": {"protocol": 1}, "upload": {"last": True}, "submit": alice.submission(data=handle)}
        for verb, (as_bob, as_admin, as_alice) in RIGHTS.items():
            turns = [(BOB, [], as_bob), (CAROL, [ADMINS.gr_gid], as_admin), (ALICE, [], as_alice)]
            for uid, groups, expected in sorted(turns, key=lambda turn: turn[2] == "ok"):
                assert answer(rig.connect(uid, groups), **{verb: bodies.get(verb, {})}) == expected, (verb, uid)
        assert rig.process.wait(60) == 0


@needs_root
def test_others_see_the_queue_and_nothing_more():
    with Rig() as rig:
        alice, bob, root = rig.connect(ALICE), rig.connect(BOB), rig.connect()
        handle = alice.upload(b"private rows")
        job = alice.submit(data=handle, token="mine")
        alice.until(job, "STARTED")
        views = [bob.job(job), bob.jobs()[0], root.job(job), root.call(cancel={"job": job})]
        for view in views:
            assert {field.name for field, _ in view.ListFields()} == {"id", "state", "uid", "owner", "device"}
        assert alice.job(job).error.message == "cancelled by root" and bob.status().spool_bytes == 0

        # The same content and the same token make Bob's own blob and job, on a worker and a prepared set of his own.
        assert bob.upload(b"private rows") == handle and bob.status().spool_bytes == 12
        theirs = bob.submit(data=handle, token="mine")
        assert theirs != job and bob.until(theirs, "PREPARED").json == '{"cached":false}'
        assert rig.state_dir.stat().st_mode & 0o077 == 0


@needs_root
def test_worker_never_passes_to_another_user():
    with Rig() as rig:
        pids = []
        for uid in (ALICE, BOB, ALICE):
            client = rig.connect(uid)
            job = client.submit()
            client.until(job, "STARTED")
            pids.append(client.job(job).worker_pid)
            rig.order(job, "finish")
            client.wait(job)
        assert pids[0] == pids[2] != pids[1]


@needs_root
def test_private_daemon_serves_only_its_user():
    rig = Rig()
    rig.arguments.append("--private")
    with rig:
        with pytest.raises(PermissionError):
            rig.connect(ALICE)
        rig.socket.chmod(0o666)
        with refused("DENIED.*only the user"):
            rig.connect(ALICE)


def test_worker_is_no_client_and_its_log_is_folded():
    with Rig() as rig:
        client = rig.connect()
        job = client.submit()
        for order in ("connect", "say", "finish"):
            rig.order(job, order)
        client.wait(job)
        lines = ["a worker may not be a client", "the same \033[2J line", "(the last line came 4 more times)"]
        assert [event.text for event in client.events(job, "LOG")] == lines
        assert "the same  [2J line" in rig.log


@needs_root
def test_each_limit_is_refused_by_name_and_for_that_user_alone():
    with Rig(limits={"user_jobs": 2, "user_connections": 2, "user_spool": "600K"}) as rig:
        alice, bob = rig.connect(ALICE), rig.connect(BOB)
        jobs = [alice.submit(), alice.submit()]
        with refused("LIMIT.*2 unfinished jobs"):
            alice.submit()
        alice.call(cancel={"job": jobs[0]})
        assert alice.submit() and bob.submit()

        alice.upload(bytes(400 << 10))
        with refused("LIMIT.*limit of 600.0 KiB"):
            alice.upload(bytes(4 * CHUNK))
        with refused("LIMIT.*1.0 GiB more"):
            alice.call(upload={"total": 1 << 30, "last": True})
        assert alice.status().spool_bytes == 400 << 10 and bob.upload(bytes(500 << 10))

        second = rig.connect(ALICE)
        with refused("LIMIT.*2 connections"):
            rig.connect(ALICE)
        assert second.status() and rig.connect(BOB).status()


@needs_root
def test_finished_jobs_and_tiny_files_cannot_fill_the_daemons_memory():
    with Rig(limits={"user_records": "16K"}) as rig:
        alice, bob = rig.connect(ALICE), rig.connect(BOB)
        job = alice.call(cancel={"job": alice.submit(target="x" * 20000)}).id
        with refused("LIMIT.*limit of 16.0 KiB"):
            alice.submit()
        with refused("LIMIT.*limit of 16.0 KiB"):
            for number in range(200):
                bob.upload(b"%d" % number)
        alice.call(remove={"job": job})
        assert alice.submit()


def test_job_cannot_write_more_than_a_spool(start_tmd, connect, xor):
    tmctl = connect(start_tmd(config="[limits]\nuser_spool = 200K\n"))
    result = tmctl("train", *xor.train, "--clauses", 20000, "--epochs", 1, "-o", "m.tm", status=1)
    assert "File too large" in result.done["error"] and result.done["attempts"] == 1


def test_queue_cannot_hold_more_prepared_data_than_a_spool():
    with Rig(limits={"user_spool": "10K"}) as rig:
        client = rig.connect()
        first = client.submit(target="a", features=6000)
        client.until(first, "PREPARED")
        client.until(client.submit(target="a", features=6000), "PREPARED")
        assert "prepared data" in client.wait(client.submit(target="b", features=6000), "FAILED").error.message
        client.until(client.submit(target="c", features=1000), "PREPARED")


def test_job_is_held_to_its_memory_and_its_time():
    with Rig(limits={"job_memory": "48M"}) as rig:
        client = rig.connect()
        assert "needs 49.0 MiB of host memory" in client.wait(client.submit(clauses=49), "FAILED").error.message
        job = client.submit()
        rig.order(job, "grow")
        assert "limit for a job is 48.0 MiB" in client.wait(job, "FAILED").error.message
    with Rig(limits={"job_time": "200ms"}) as rig:
        client = rig.connect()
        error = client.wait(client.submit(), "FAILED").error
        assert name_of(error, "code") == "LIMIT" and "0.2 s" in error.message


def test_silent_slow_and_flooding_clients_are_dropped():
    with Rig(limits={"client_timeout": "500ms"}) as rig:
        patient = rig.connect()
        big = patient.upload(bytes(16 * CHUNK))
        silent, slow, deaf, flooding = rig.connect(greet=False), rig.connect(), rig.connect(), rig.connect()
        slow.socket.sendall(Client.frame(status={})[:-1])
        deaf.send(download={"handle": big})
        flooding.socket.setblocking(False)
        with pytest.raises(BlockingIOError):  # tmd stops reading rather than queue its replies
            flooding.socket.sendall(Client.frame(status={}) * 10_000_000)
        wait_for(lambda: patient.status().connections == 1)
        with pytest.raises(ConnectionResetError):
            silent.receive()


def framed(body):
    return struct.pack("<I", len(body)) + body


@pytest.fixture(scope="module")
def quiet_rig():
    with Rig() as rig:
        yield rig


@pytest.mark.parametrize(
    ("frame", "refusal"),
    [
        (b"GET / HTTP/1.1\r\n", "BAD_INPUT.*at most 327680"),
        (framed(b"\xff\xff"), "BAD_INPUT.*malformed"),
        (framed(b"\x12\x05\x0a\x03a\0b"), "BAD_INPUT.*malformed"),
        (framed(b"\x12\x04\x0a\x02\xc0\x80"), "BAD_INPUT.*UTF-8"),
        (framed(b""), "UNSUPPORTED"),
        (framed(b"\xf2\x07\x00"), "UNSUPPORTED"),
        (framed(b"\x0a\x02\x08\x00"), "UNSUPPORTED.*protocols 1 to"),
        (framed(b"\x22\x0c\x0a\x0a../jobs.db"), "NOT_FOUND"),
    ],
)
def test_bad_frame_gets_a_reason(quiet_rig, frame, refusal):
    client = quiet_rig.connect()
    client.socket.sendall(frame)
    with refused(refusal):
        client.receive()


@pytest.mark.parametrize("part", [b"\x12\x06\x0a\x01T\x12\x011", b"\x78\x00"], ids=["option", "unknown field"])
def test_submit_of_countless_parts_is_refused(quiet_rig, part):
    # The padding lets the request be decoded, though its submit alone would unpack to too much.
    submit = message_class("Submit").FromString(b"\x0a\x05train" + part * 15000)
    padding = b"\xf2\x07\x80\x80\x0c" + bytes(3 << 16)
    client = quiet_rig.connect()
    client.socket.sendall(framed(message_class("Request")(submit=submit).SerializeToString() + padding))
    with refused("BAD_INPUT.*at most 256"):
        client.receive()


def test_hello_comes_first_and_settles_the_protocol(quiet_rig):
    client = quiet_rig.connect(greet=False)
    with refused("BAD_INPUT.*hello"):
        client.status()
    assert client.call(hello={"protocol": 99}).protocol == 1


def test_abandoned_upload_leaves_nothing(quiet_rig):
    client = quiet_rig.connect()
    with contextlib.closing(quiet_rig.connect()) as quitter:
        quitter.send(upload={"data": bytes(1000)})
        wait_for(lambda: client.status().spool_bytes == 1000)
        quitter.socket.shutdown(socket.SHUT_RDWR)
    wait_for(lambda: client.status().spool_bytes == 0 and not any((quiet_rig.state_dir / "scratch").iterdir()))


def test_watcher_that_does_not_read_misses_nothing(quiet_rig):
    client, slow = quiet_rig.connect(), quiet_rig.connect()
    job = client.submit()
    slow.send(watch={"job": job})
    quiet_rig.order(job, "epochs 3000")
    quiet_rig.order(job, "finish")
    wait_for(lambda: client.job(job).finished_ms)
    numbers = []
    while (event := slow.receive()).DESCRIPTOR.name == "Event":
        numbers += [event.number] if event.number else []
    assert numbers == list(range(1, 3005))
    client.call(remove={"job": job})
