"""The service's answers to hangs, lack of memory, its own death and bad storage, with the real worker."""

import pytest

import harness
from rig import give_small_disk

# Three steps an epoch: an injected fault strikes after the first.
OPTIONS = ["--patch", "4x4", "--clauses", 30, "-T", 30, "-s", 3, "--batch", 150, "--epochs", 5, "-o", "model.tm"]
EVERY_STEP = ["--checkpoint-every", 0]


@pytest.fixture
def assert_undisturbed(shared_tmctl, images, tmp_path):
    def check(result):
        assert [epoch["epoch"] for epoch in result.events("epoch")] == [1, 2, 3, 4, 5]
        model = (tmp_path / "model.tm").read_bytes()
        shared_tmctl("train", *images.train, *OPTIONS, "--device", "cpu")
        assert model == (tmp_path / "model.tm").read_bytes()

    return check


@pytest.mark.parametrize("fault", ["hang", "out-of-memory"])
def test_hang_and_lack_of_memory_cost_only_a_restart(start_tmd, connect, images, assert_undisturbed, device, fault):
    tmctl = connect(start_tmd(config="[faults]\nwatchdog = 1.5s\n" if fault == "hang" else None))
    result = tmctl("train", *images.train, *OPTIONS, *EVERY_STEP, "--device", device, "--inject", f"{fault}@3")
    restart = result.events("restart")[-1]
    assert ("watchdog" if fault == "hang" else "memory") in restart["cause"].lower() and restart["from_epoch"] >= 3
    assert result.done["device"].startswith(device)
    assert_undisturbed(result)


def test_damaged_checkpoint_falls_back_to_the_one_before(tmd, tmctl, images, assert_undisturbed):
    # The hang holds the job inside epoch 3 until tmd is killed. The command lives through that, and reconnects.
    command = tmctl.start("train", *images.train, *OPTIONS, *EVERY_STEP, "--device", "cpu", "--inject", "hang@3")
    job = command.until("epoch", epoch=2)["job"]
    harness.wait_for(lambda: harness.has_checkpoint_inside(tmd.state_dir, 3), "a checkpoint from epoch 3")
    worker = tmctl.job(job)["worker_pid"]
    tmd.kill()
    harness.wait_for(lambda: not harness.is_running(worker), "the worker to die with tmd")

    newer = tmd.state_dir / "checkpoints" / f"{job}.new"
    content = bytearray(newer.read_bytes())
    content[-100] ^= 1
    newer.write_bytes(content)
    tmd.start()

    result = command.finish()
    restart = result.events("restart")[0]
    assert restart["cause"] == "tmd-restart" and (1, 0) < (restart["from_epoch"], restart["from_step"]) < (3, 1)
    assert_undisturbed(result)


def test_sigterm_checkpoints_a_job_that_had_none(tmd, tmctl, images, device):
    options = ["--clauses", 400, "--epochs", 1_000_000, "--checkpoint-every", 3600, "--device", device, "-o", "m"]
    command = tmctl.start("train", *images.train, *options)
    job = command.until("epoch", epoch=3)["job"]
    assert tmd.stop() == 0
    tmd.start()
    assert command.until("restart")["from_epoch"] > 3
    tmctl("cancel", job)


def test_full_disk_fails_the_job_that_needs_the_space(connect, images):
    daemon = harness.Daemon()
    give_small_disk(daemon)
    with daemon:
        tmctl = connect(daemon)
        result = tmctl("train", *images.train, "--clauses", 10000, "--epochs", 1, "-o", "large.tm", status=1)
        assert "No space left" in result.done["error"] and result.done["attempts"] == 1
        harness.wait_for(lambda: tmctl("status").lines[0]["disk_free_bytes"] > 1 << 20, "its space to come back")
        tmctl("train", *images.train, *OPTIONS)
