"""tmctl as people meet it: help, slips of the hand, files and pipes, and terminals."""

import contextlib
import fcntl
import os
import pty
import re
import shlex
import signal
import socket
import struct
import subprocess
import termios

import pytest

import harness

SMALL = "--clauses", 20, "-T", 10, "-s", 3.9, "--epochs", 5
HOSTILE = "\x1b]0;owned\x07\x9b2J\u202e"


@pytest.fixture
def alone(tmp_path):
    """A tmctl whose socket has nobody behind it."""
    (tmp_path / "data.csv").write_text("a,b\n0,1\n")
    with contextlib.closing(harness.Tmctl(tmp_path, os.environ | {"TMD_SOCKET": "nobody"})) as tmctl:
        yield tmctl


def on_terminal(tmctl, *arguments, size=(24, 80), **environment):
    """All that the command writes to a terminal of so many lines and columns."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
    line = [harness.BIN_DIR / "tmctl", *map(str, arguments)]
    environment = tmctl.environment | {"TERM": "xterm", "NO_COLOR": ""} | environment
    with subprocess.Popen(line, cwd=tmctl.folder, env=environment, stdout=terminal, stderr=terminal):
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):
            while piece := stream.read(4096):
                shown += piece
    return shown.decode()


def test_every_verb_has_help_whose_example_is_a_valid_command(alone, tmp_path):
    verbs = re.findall(r"^  ([a-z]+) .* [A-Z][a-z]", alone("--help", json=False).stdout, re.MULTILINE)
    assert {"train", "predict", "jobs", "doctor", "shutdown"} <= set(verbs)
    page = (harness.BUILD_DIR / "client" / "tmctl.1").read_text()
    for verb in verbs:
        example = shlex.split(alone(verb, "--help", json=False).stdout.partition("Example:")[2].partition(">")[0])
        assert example[:2] == ["tmctl", verb]
        assert f'.SS "tmctl {verb} ' in page
        for word in example:
            if re.fullmatch(r"[a-z-]+(\.[a-z]+)+", word):
                (tmp_path / word).touch()
        assert "nobody" in (result := alone(*example[1:], json=False, status=3)).stderr + result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian data.csv", "did you mean train?"),
        ("train data.csv --cluases 5", "did you mean --clauses?"),
        ("train data.csv --detatch", "did you mean --detach?"),
        ("train data.csv -seed 3", "did you mean --seed?"),
        ("train data.csv -t 3", "did you mean -T?"),
        ("train data.csv --trials 3", "though tune has"),
        ("train data.csv -s 3,5", "tmctl tune takes lists"),
        ("wait 1 --csv absent/all.csv", "cannot write absent/all.csv"),
        ("train data.csv --target --epochs 3", "--target needs a value"),
        ("train data.csv --ignore a --ignore b", "--ignore a,b"),
        ("train data.csv -T0", '-T takes a whole number from 1 to 16777216, not "0"'),
        ("train", "train needs DATA"),
        ("train data.csv more.csv", '"more.csv" is one too many'),
        ("train absent.csv", "cannot read absent.csv: No such file"),
        ("train - --test -", "only one input can be standard input"),
        ("train data.csv -o absent/m.tm", "cannot write absent/m.tm"),
        ("train data.csv -o .", "names a folder"),
        ("train data.csv -o ./data.csv", "would overwrite an input"),
        ("train data.csv --state-dir here", "--state-dir needs --local"),
        ("train data.csv --local --detach", "--detach cannot be used with --local"),
        ("fetch 1", "needs -o FILE"),
        ("watch seven", '"seven" is not a job\'s number'),
        ("jobs --timeout soon", "--timeout takes a number"),
        ("jobs --socket " + "x" * 200, "longer than 107 bytes"),
    ],
)
def test_a_slip_is_named_before_any_daemon_is_needed(alone, line, message):
    result = alone(*line.split(), status=2)
    assert message in result.stderr
    assert message in result.lines[-1]["error"]


def test_a_daemon_that_never_answers_is_given_up_on(alone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server("mute", family=socket.AF_UNIX):
        assert "did not answer" in alone("status", "--socket", "mute", "--timeout", 0.05, status=3).stderr


def test_users_text_cannot_drive_the_terminal(shared_tmctl, tmp_path):
    missing = shared_tmctl("train", HOSTILE + "\udcff", status=2)
    assert r"\x1b]0;owned\x07\u009b2J\u202e\xff" in missing.stderr
    assert missing.stdout.isascii() and "owned" in missing.done["error"]

    (tmp_path / "data.csv").write_text("x,label\n" + f"0,plain\n1,a{HOSTILE}\n" * 20)
    shared_tmctl("train", "data.csv", "--target", "label", *SMALL, "-o", "m.tm")
    for arguments in ("predict", "m.tm", "data.csv"), ("eval", "m.tm", "data.csv"), ("inspect", "m.tm"):
        shown = on_terminal(shared_tmctl, *arguments, NO_COLOR="1").replace("\r\x1b[K", "")
        assert "owned" in shown and not set(shown) & set("\x07\x9b\u202e") and "\x1b]" not in shown


def test_only_a_terminal_gets_a_bar_and_colour(shared_tmctl, xor):
    train = "train", *xor.train, *xor.test, *SMALL
    shown = on_terminal(shared_tmctl, *train)
    assert re.search(r"\r\[[#.]+\] epoch \d/5", shown) and "\x1b[32mjob" in shown
    assert not re.search(r"\x1b\[\d+m", on_terminal(shared_tmctl, *train, NO_COLOR="1"))
    plain = shared_tmctl(*train, json=False)
    assert len(re.findall(r"^epoch \d/5: .*test accuracy [\d.]+%$", plain.stdout, re.MULTILINE)) == 5
    assert not set(plain.stdout + plain.stderr) & set("\x1b\r")


def test_what_is_redrawn_fits_a_small_terminal(shared_tmctl, xor):
    shown = on_terminal(shared_tmctl, "train", *xor.train, *xor.test, *SMALL, "--validation", 0.2, size=(6, 70))
    bars = re.findall(r"\r(\[[#.]+\].*?)\x1b", shown)
    assert bars and all(len(bar) <= 67 and bar.endswith(("/5", "%", " left")) for bar in bars)
    assert not any("validation" in bar for bar in bars)

    search = "--clauses", 10, "-s", "2,3,4,5,6", "--epochs", 1, "--validation", 0.2
    assert set(re.findall(r"\x1b\[(\d+)A", on_terminal(shared_tmctl, "tune", *xor.train, *search, size=(6, 70)))) == {
        "5"
    }


def test_help_for_tune_tells_what_can_be_searched(alone):
    text = " ".join(alone("tune", "--help", json=False).stdout.split())
    assert "A..B" in text and "more specific clauses; searchable" in text and "random draw (default 1) --" in text


def test_files_pipes_and_jobs_are_all_inputs_and_outputs(shared_tmctl, xor, tmp_path):
    job = shared_tmctl("train", *xor.train, *SMALL, "-o", "file.tm").job
    line = [harness.BIN_DIR / "tmctl", "train", "-", *map(str, SMALL), "-o", "-"]
    piped = subprocess.run(
        line, input=xor.train[0].read_bytes(), env=shared_tmctl.environment, capture_output=True, check=True
    )
    assert piped.stdout == (tmp_path / "file.tm").read_bytes()

    table = shared_tmctl("predict", "file.tm", xor.evaluate[0], json=False).stdout.splitlines()
    rows = shared_tmctl("predict", f"job:{job}", xor.evaluate[0]).events("prediction")
    assert table == ["prediction", *(row["prediction"] for row in rows)]
    assert [row["row"] for row in rows] == list(range(1, len(xor.y_test) + 1))


def test_saving_keeps_links_and_permissions(shared_tmctl, xor, tmp_path):
    target, link = tmp_path / "target.tm", tmp_path / "link.tm"
    target.touch(0o600)
    link.symlink_to(target)
    done = shared_tmctl("train", *xor.train, *SMALL, "-o", link).done
    assert link.is_symlink()
    assert (target.stat().st_size, target.stat().st_mode & 0o777) == (done["output_bytes"], 0o600)


def test_a_reader_that_leaves_does_not_cost_the_model(shared_tmctl, xor, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    line = [harness.BIN_DIR / "tmctl", "train", *xor.train, *map(str, SMALL), "-o", tmp_path / "m.tm"]
    subprocess.run(line, env=shared_tmctl.environment, stdout=writer, check=True)
    os.close(writer)
    assert (tmp_path / "m.tm").stat().st_size > 0


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("pre", "predict"), ("train --clau", "--clauses"), ("train --machine c", "classic coalesced"), ("train da", "")],
)
def test_bash_completes(typed, offered):
    script = '. "$0"; COMP_WORDS=(tmctl "$@"); COMP_CWORD=$#; _tmctl; echo "${COMPREPLY[*]}"'
    line = ["bash", "-c", script, harness.BUILD_DIR / "client" / "tmctl.bash", *typed.split()]
    assert subprocess.check_output(line, text=True).strip() == offered


@pytest.mark.parametrize(("stop", "status", "state"), [(signal.SIGINT, 1, "cancelled"), (signal.SIGHUP, -1, "running")])
def test_only_ctrl_c_cancels_and_a_doubled_signal_is_one(tmctl, xor, stop, status, state):
    command = tmctl.start("train", *xor.train, "--clauses", 2000, "--epochs", 10**6, "--threads", 1)
    job = command.until("epoch")["job"]
    command.process.send_signal(stop)
    command.process.send_signal(stop)
    assert f"job {job}" in command.finish(status).stderr
    assert tmctl.job(job)["state"] == state


def test_an_input_that_can_never_be_stored_is_refused_without_reading_it_all(start_tmd, connect, tmp_path):
    tmctl = connect(start_tmd(config="[limits]\nuser_spool = 1M\n"))
    with (tmp_path / "sparse").open("wb") as sparse:
        sparse.truncate(1 << 40)
    for path in "sparse", "/dev/zero":
        assert f"{path} is larger than the 1048576 bytes" in tmctl("train", path, status=4).stderr
