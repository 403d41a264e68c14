"""Client and Job, Ctrl-C, and the message for a missing system library."""

import os
import signal
import subprocess
import sys

import pytest

import harness

pytest.importorskip("sklearn", minversion="1.6")

import tmclient
from tmclient import _library

pytestmark = pytest.mark.usefixtures("python_client")

SHORT = {"clauses": 20, "T": 15, "s": 3.9, "epochs": 4, "no_boost": True}
ENDLESS = {"clauses": 2000, "T": 500, "batch": 1, "epochs": 1_000_000, "threads": 1}


def test_submit_detach_watch_and_fetch(xor, shared_tmctl, tmp_path):
    with tmclient.Client() as client:
        number = client.submit("train", xor.train[0], test=xor.evaluate[0].read_bytes(), **SHORT).id

    with tmclient.Client() as client:
        job = client.job(number)
        events = list(job.watch())
        job.fetch(tmp_path / "python.tm")
        predictions = client.submit("predict", xor.evaluate[0], model=job).read()
        assert job.wait() == events[-1] and job.describe()["state"] == "succeeded"
        assert number in [line["job"] for line in client.jobs()]

    assert [event["epoch"] for event in events if event["event"] == "epoch"] == [1, 2, 3, 4]
    shared_tmctl("train", *xor.train, "--clauses", 20, "-T", 15, "-s", 3.9, "--epochs", 4, "--no-boost", "-o", "m.tm")
    assert (tmp_path / "python.tm").read_bytes() == (tmp_path / "m.tm").read_bytes()
    assert predictions.decode() == shared_tmctl("predict", "m.tm", xor.evaluate[0], json=False).stdout


def test_time_out_leaves_the_job_running_until_it_is_cancelled(xor):
    with tmclient.Client() as client:
        job = client.submit("train", xor.train[0], **ENDLESS)
        with pytest.raises(TimeoutError):
            job.wait(timeout=0.05)
        assert job.describe()["state"] in ("queued", "running")

        job.cancel()

        with pytest.raises(tmclient.CancelledError):
            job.wait()
        job.remove()
        with pytest.raises(tmclient.NotFoundError):
            client.job(job.id)


def test_local_daemon_recovers_from_a_fault_and_ends_with_the_client(xor):
    with tmclient.Client(local=True) as client:
        pid = client.status()["pid"]
        assert client.submit("train", xor.train[0], **SHORT, inject="illegal-address@2").wait()["attempts"] == 2

    assert not harness.is_running(pid)
    with pytest.raises(tmclient.Error, match="closed"):
        client.status()


def test_bad_requests_are_exceptions(xor):
    with tmclient.Client() as client:
        with pytest.raises(tmclient.BadInputError, match="clauses"):
            client.submit("train", xor.train[0], clausse=10)
        with pytest.raises(tmclient.BadInputError, match=r"nowhere\.csv"):
            client.submit("train", "nowhere.csv")
        with pytest.raises(tmclient.BadInputError, match="NUL"):
            client.submit("train", xor.train[0], target="a\0b")


def test_fit_shows_a_bar_and_ctrl_c_cancels_its_job(tmd, tmctl, xor, tmp_path):
    script = f"""
import numpy, tmclient
rows = numpy.loadtxt({str(xor.train[0])!r})
tmclient.TsetlinClassifier(**{ENDLESS}, progress=True, socket={str(tmd.socket)!r}).fit(rows[:, :-1], rows[:, -1])
"""
    screen = tmp_path / "screen"
    with screen.open("wb") as stderr, subprocess.Popen([sys.executable, "-c", script], stderr=stderr) as process:
        try:
            harness.wait_for(lambda: b"accuracy" in screen.read_bytes() or process.poll() is not None, "a bar")
            process.send_signal(signal.SIGINT)
            assert process.wait(harness.PATIENCE) == -signal.SIGINT, screen.read_text()
        finally:
            process.kill()

    assert [line["state"] for line in tmctl("jobs").lines] == ["cancelled"]


def test_missing_system_library_is_named_with_its_package(tmp_path):
    program = tmp_path / "tmd"
    program.write_bytes((harness.BIN_DIR / "tmd").read_bytes().replace(b"libuv.so.1\0", b"libuv.so.9\0"))
    os.chmod(program, 0o755)

    with pytest.raises(tmclient.Error, match=r"needs libuv\.so\.9\..*apt install libuv9$"):
        _library.check_system_libraries([program])
