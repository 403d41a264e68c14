"""A job outlives the command that submitted it: detach, jobs, status, watch, wait, fetch, cancel and Ctrl-C."""

import getpass
import os
import pty
import re
import select
import signal
import subprocess

import harness

SHORT = ["--clauses", 20, "-T", 15, "-s", 3.9, "--epochs", 4]
ENDLESS = ["--clauses", 2000, "-T", 500, "-s", 3.9, "--batch", 1, "--epochs", 1_000_000, "--threads", 1]


def test_detached_job_is_waited_for_watched_and_fetched(shared_tmctl, xor, tmp_path):
    tmctl = shared_tmctl
    tmctl("train", *xor.train, *SHORT, "-o", "attached.tm")
    (tmp_path / "data.txt").write_bytes(xor.train[0].read_bytes())

    job = tmctl("train", "data.txt", *SHORT, "--detach").job
    (tmp_path / "data.txt").unlink()

    assert tmctl("wait", job).done["state"] == "succeeded"
    assert [epoch["epoch"] for epoch in tmctl("watch", job).events("epoch")] == [1, 2, 3, 4]
    tmctl("fetch", job, "-o", "fetched.tm")
    assert (tmp_path / "fetched.tm").read_bytes() == (tmp_path / "attached.tm").read_bytes()


def test_detach_still_refuses_bad_input(shared_tmctl, images):
    assert "--patch" in shared_tmctl("train", *images.train, "--patch", "50x50", "--detach", status=2).stderr


def test_running_job_is_listed_and_cancelled(tmd, tmctl, xor, device):
    job = tmctl("train", *xor.train, *ENDLESS, "--device", device, "--detach").job
    watcher = tmctl.start("watch", job)
    watcher.until("epoch", epoch=2)

    line = tmctl.job(job)
    assert line["state"] == "running" and line["owner"] == getpass.getuser() and line["epoch"] >= 2
    assert "waiting_for" in line and harness.is_running(line["worker_pid"])
    assert tmctl("status").lines[0]["running"] == 1

    tmctl("cancel", job)

    assert watcher.finish(status=1).done["state"] == "cancelled"
    assert tmctl("wait", job, status=1).done["state"] == "cancelled"
    assert tmctl("fetch", job, "-o", "m.tm", status=None).status != 0
    assert tmctl("train", *xor.train, *SHORT, "--device", device, "-o", "m.tm").done["state"] == "succeeded"


def test_ctrl_c_cancels_the_job_and_says_so(tmctl, xor, tmp_path):
    command = tmctl.start("train", *xor.train, *ENDLESS, "-o", "model.tm")
    job = command.until("epoch")["job"]

    command.process.send_signal(signal.SIGINT)

    result = command.finish(status=1)
    assert "cancelled" in result.stderr.lower()
    assert result.done["state"] == tmctl.job(job)["state"] == "cancelled"
    assert not list(tmp_path.glob("*model.tm*"))


def test_job_survives_its_client(tmctl, xor):
    command = tmctl.start("train", *xor.train, *ENDLESS, "-o", "model.tm")
    job = command.until("epoch")["job"]

    command.close()

    epoch = tmctl.job(job)["epoch"]
    harness.wait_for(lambda: tmctl.job(job)["epoch"] > epoch + 1, "more epochs")


def test_terminal_shows_a_progress_bar(tmctl, xor):
    master, terminal = pty.openpty()
    line = [harness.BIN_DIR / "tmctl", "train", *xor.train, *xor.test, *map(str, ENDLESS), "-o", "model.tm"]
    environment = tmctl.environment | {"TERM": "xterm"}
    screen = bytearray()

    def bar_is_drawn():
        if select.select([master], [], [], 0.1)[0]:
            screen.extend(os.read(master, 1 << 16))
        return re.search(rb"\r[^\r\n]*epoch[^\r\n]*accuracy[^\r\n]*left", screen)

    with subprocess.Popen(line, stdout=terminal, stderr=terminal, cwd=tmctl.folder, env=environment) as process:
        try:
            harness.wait_for(bar_is_drawn, "a progress bar")
        finally:
            process.kill()
            os.close(master)
            os.close(terminal)


def test_no_terminal_no_control_codes(shared_tmctl, xor):
    result = shared_tmctl("train", *xor.train, *xor.test, *SHORT, "-o", "model.tm", json=False)

    assert "accuracy" in result.stdout + result.stderr
    assert not {"\r", "\x1b"} & set(result.stdout + result.stderr)


def test_unknown_job_is_named(shared_tmctl):
    for verb in "wait", "watch", "cancel":
        assert "987654" in shared_tmctl(verb, 987654, status=2).stderr


def test_a_job_that_is_refused_does_not_spare_those_after_it(tmctl, xor):
    job = tmctl("train", *xor.train, *ENDLESS, "--detach").job

    assert [line.get("state", "error") for line in tmctl("cancel", 99, job, status=2).lines] == ["error", "cancelled"]
    assert tmctl("rm", 98, job, 99, status=2).stderr.count("there is no job") == 2
    assert tmctl("jobs").lines == []


def test_suggested_commands_name_the_same_daemon(shared_tmd, shared_tmctl, xor):
    hints = shared_tmctl("train", *xor.train, *SHORT, "--detach", "--socket", shared_tmd.socket, json=False)

    assert hints.stderr.count(f" --socket {shared_tmd.socket}\n") == 2
    shared_tmctl("wait", hints.stdout.strip())
