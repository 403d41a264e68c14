"""The service on a real card. These measure and fill its memory, so they need it to themselves: TM_OWN_GPU=1."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness import wait_for

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not os.environ.get("TM_OWN_GPU"), reason="needs the card to itself: set TM_OWN_GPU=1"),
]

FAULTS = int(os.environ.get("TM_FAULTS", "100"))
SECOND_USER = 60002
MACHINE = ["--clauses", 200, "-T", 100, "-s", 5, "--device", "gpu:0"]

FILL_THE_CARD = """
import ctypes, sys
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
for size in (1 << 30, 1 << 25):
    while cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0:
        pass
print("full", flush=True)
sys.stdin.read()
"""


def used_device_mebibytes():
    line = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.run(line, capture_output=True, check=True).stdout)


def footprint(daemon, tmctl):
    """tmd's descriptors and its resident KiB, once its workers have left."""
    wait_for(lambda: tmctl("status").lines[0]["workers"] == 0, "the workers to leave")
    descriptors = min(len(os.listdir(f"/proc/{daemon.pid}/fd")) for _ in range(1000))
    return descriptors, int(Path(f"/proc/{daemon.pid}/statm").read_text().split()[1]) * 4


class Neighbour:
    """A second user, if the test runs as root, who always has a job on the card."""

    def __init__(self, daemon, tmctl, images):
        # That user may not be able to reach the build or pytest's folders, so it gets a folder of its own.
        tmctl.folder = daemon.folder / "neighbour"
        tmctl.folder.mkdir()
        self.popen = {"executable": shutil.copy(harness.BIN_DIR / "tmctl", tmctl.folder)}
        files = [shutil.copy(word, tmctl.folder) if isinstance(word, Path) else word for word in images.train]
        if os.geteuid() == 0:
            os.chown(tmctl.folder, SECOND_USER, SECOND_USER)
            self.popen |= {"user": SECOND_USER, "group": SECOND_USER}
        self.tmctl, self.arguments = tmctl, [*files, *MACHINE, "--epochs", 5000, "-o", "m.tm"]
        self.command, self.results = None, []
        self.keep_running()

    def _collect(self):
        assert self.command.finish().done["attempts"] == 1
        self.results.append((self.tmctl.folder / "m.tm").read_bytes())

    def keep_running(self):
        if self.command and self.tmctl.job(self.job)["state"] in ("queued", "running"):
            return
        if self.command:
            self._collect()
        self.command = self.tmctl.start("train", *self.arguments, **self.popen)
        self.job = self.command.until("epoch")["job"]

    def check(self):
        """Every model equals that of one more run, on the quiet card."""
        self._collect()
        self.command = self.tmctl.start("train", *self.arguments, **self.popen)
        self._collect()
        assert len(set(self.results)) == 1


def test_many_illegal_addresses_leak_nothing_and_harm_no_one(start_tmd, connect, images, tmp_path):
    daemon = start_tmd(config="[devices]\nworker_idle = 1s\n")
    tmctl, device_memory = connect(daemon), used_device_mebibytes()

    def crash():
        result = tmctl("train", *images.train, *MACHINE, "--epochs", 3, "--inject", "illegal-address@2", "-o", "m.tm")
        assert [event["cause"] for event in result.events("restart")] == ["cudaErrorIllegalAddress"]
        return (tmp_path / "m.tm").read_bytes()

    model = crash()
    descriptors, resident = footprint(daemon, tmctl)

    neighbour = Neighbour(daemon, connect(daemon), images)
    for _ in range(FAULTS):
        assert crash() == model
        neighbour.keep_running()
    neighbour.check()

    after = footprint(daemon, tmctl)
    print(f"descriptors and KiB: {descriptors, resident} before, {after} after {FAULTS} faults")
    assert after[0] == descriptors and after[1] - resident < 2048  # its finished jobs stay in memory
    wait_for(lambda: used_device_mebibytes() <= device_memory, "the card's memory to come back")
    assert tmctl("status").lines[0]["faults"] == FAULTS + 1


def test_job_waits_for_a_card_that_another_process_fills(tmctl, images):
    line = [sys.executable, "-c", FILL_THE_CARD]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hog:
        assert hog.stdout.readline() == b"full\n"
        command = tmctl.start("train", *images.train, *MACHINE, "--epochs", 2, "-o", "m.tm")
        job = command.until("waiting")["job"]
        assert "memory on gpu:0" in tmctl.job(job)["waiting_for"]
    assert command.finish().done["device"] == "gpu:0"
