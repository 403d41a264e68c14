"""Drives the real programs from outside, for the tests and the benchmark.

Every command runs against a socket and a state folder made for it, never the machine's own service. TM_BUILD_DIR
names the build and TM_DATA_DIR the public data sets.
"""

import functools
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("TM_BUILD_DIR", ROOT / "build")).resolve()
BIN_DIR = BUILD_DIR / "bin"
DATA_DIR = Path(os.environ.get("TM_DATA_DIR", ROOT.parent / "shared" / "data")).resolve()

# Seconds after which a wait is a failure. Nothing waits this long when all is well.
PATIENCE = 120


@functools.cache
def has_gpu():
    """Whether there is a card, and the worker was built with the engine that drives it."""
    if not shutil.which("nvidia-smi"):
        return False
    cards = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return "GPU 0" in cards.stdout and b"libcuda.so" in (BIN_DIR / "tm-worker").read_bytes()


def find_data(name):
    """The folder of a public data set, or None."""
    folders = [DATA_DIR / name, Path("/usr/share/datasets") / name]
    return next((folder for folder in folders if folder.is_dir()), None)


def wait_for(condition, what="a condition", timeout=PATIENCE):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def is_running(pid):
    """A zombie that nobody has reaped yet counts as gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def has_checkpoint_inside(state_dir, epoch):
    """Whether tmd has put a checkpoint from the middle of this epoch in its place."""
    for path in state_dir.glob("checkpoints/*"):
        try:
            content = path.read_bytes()
            metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        except (OSError, ValueError):
            continue
        if int(metadata["epochs"]) == epoch - 1 and json.loads(metadata["checkpoint"])["step"] > 0:
            return True
    return False


def sanitizer_report(text):
    return any(mark in text for mark in ("ERROR: AddressSanitizer", "ERROR: LeakSanitizer", ": runtime error: "))


class Result:
    """A finished command: its exit `status`, `stdout` and `stderr`, and what it printed under --json."""

    def __init__(self, status, stdout, stderr):
        self.status, self.stdout, self.stderr = status, stdout, stderr

    def __repr__(self):
        return f"exit status {self.status}\nstdout: {self.stdout[-2000:]}\nstderr: {self.stderr[-4000:]}"

    @functools.cached_property
    def lines(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]

    def events(self, name):
        return [line for line in self.lines if line.get("event") == name]

    @property
    def done(self):
        assert self.lines and self.lines[-1].get("event") == "done", self
        return self.lines[-1]

    @property
    def job(self):
        return next(line["job"] for line in self.lines if "job" in line)


class Command:
    """A tmctl that is still running, whose events can be read as they come."""

    def __init__(self, arguments, stdin=b"", **popen):
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - closed by finish() or close()
            self.process = subprocess.Popen(
                arguments, stdin=source, stdout=subprocess.PIPE, stderr=self._stderr, **popen
            )
        self._stdout = bytearray()
        self._parsed = 0

    def _read(self, timeout):
        assert select.select([self.process.stdout], [], [], timeout)[0], f"{self.process.args} went silent"
        chunk = os.read(self.process.stdout.fileno(), 1 << 16)
        self._stdout += chunk
        return bool(chunk)

    def until(self, name, timeout=PATIENCE, **fields):
        """Returns the next event of this name that has these fields."""
        while True:
            while (end := self._stdout.find(b"\n", self._parsed)) < 0:
                assert self._read(timeout), f"no {name} event came: {self.finish(status=None)}"
            line = json.loads(self._stdout[self._parsed : end])
            self._parsed = end + 1
            if {"event": name, **fields}.items() <= line.items():
                return line

    def finish(self, status=0, timeout=PATIENCE):
        """Waits for the end and checks the exit status, unless that is None."""
        while self._read(timeout):
            pass
        self.process.wait(timeout)
        self._stderr.seek(0)
        texts = (self._stdout.decode(errors="surrogateescape"), self._stderr.read().decode(errors="surrogateescape"))
        result = Result(self.process.returncode, *texts)
        self.close()
        assert not sanitizer_report(result.stderr), result
        assert status in (None, result.status), result
        return result

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self._stderr.close()


class Tmctl:
    """Runs tmctl in `folder`: tmctl("train", path, "--epochs", 3) returns a Result, and insists on exit status 0."""

    def __init__(self, folder, environment):
        self.folder = Path(folder)
        self.environment = environment
        self._commands = []

    def start(self, verb, *arguments, json=True, env=None, **popen):
        """Starts a command and returns at once. A value of None in `env` removes that variable."""
        line = [str(BIN_DIR / "tmctl"), verb, *(["--json"] if json else []), *map(str, arguments)]
        environment = {
            name: str(value) for name, value in (self.environment | (env or {})).items() if value is not None
        }
        self._commands.append(Command(line, cwd=self.folder, env=environment, **popen))
        return self._commands[-1]

    def __call__(self, verb, *arguments, status=0, timeout=PATIENCE, **options):
        return self.start(verb, *arguments, **options).finish(status, timeout)

    def job(self, number):
        """The job's line in `tmctl jobs`."""
        return next(line for line in self("jobs").lines if line["job"] == number)

    def close(self):
        for command in self._commands:
            command.close()


class Daemon:
    """A private tmd that allows fault injection. It can be stopped or killed, and started again on the same state."""

    def __init__(self, config=None, fault_injection=True, env=None):
        # Not under pytest's folder, whose names outgrow the 107 bytes of a socket's path.
        self.folder = Path(tempfile.mkdtemp(prefix="tmd-"))
        self.folder.chmod(0o755)
        self.socket = self.folder / "socket"
        self.state_dir = self.folder / "state"
        self.process = None
        self.environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
        (self.folder / "tmd.conf").write_text(config or "")
        self.arguments = [BIN_DIR / "tmd", "--socket", self.socket, "--state-dir", self.state_dir]
        self.arguments += ["--config", self.folder / "tmd.conf"] if config else []
        self.arguments += ["--allow-fault-injection"] if fault_injection else []

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _listening(self):
        assert self.process.poll() is None, f"tmd exited with {self.process.returncode}: {self.log}"
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            with socket.socket(socket.AF_UNIX, kind) as probe:
                if probe.connect_ex(str(self.socket)) == 0:
                    return True
        return False

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environment
            )
        wait_for(self._listening, "tmd to listen")
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        process, self.process = self.process, None
        process.send_signal(how)
        try:
            return process.wait(PATIENCE)
        finally:
            process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        """Stops the daemon, which must still be well, and removes its folder."""
        try:
            if self.process:
                assert self.stop() == 0, self.log
            assert not sanitizer_report(self.log), self.log
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def client(self, folder):
        return Tmctl(folder, os.environ | {"TMD_SOCKET": str(self.socket)})

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()
