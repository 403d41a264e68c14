"""A fault costs a moment, never a result: real crashes in the worker, and the model that comes out after them."""

import os
import signal

import pytest

import harness

# Three steps an epoch: an injected fault strikes after the first.
OPTIONS = ["--patch", "4x4", "--clauses", 30, "-T", 30, "-s", 3, "--max-weight", 16, "--batch", 150, "--epochs", 5]
EVERY_STEP = ["--checkpoint-every", 0]
CAUSES = {"cpu": "SIGSEGV", "gpu": "cudaErrorIllegalAddress"}


@pytest.fixture(scope="module")
def undisturbed(shared_tmd, images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    shared_tmd.client(folder)("train", *images.train, *OPTIONS, "--device", "cpu", "--threads", 1, "-o", "model.tm")
    return (folder / "model.tm").read_bytes()


def assert_resumed_inside_epoch_3(result, cause):
    restart = result.events("restart")[0]
    assert restart["cause"] == cause
    assert restart["from_epoch"] == 3 and restart["from_step"] > 0
    assert [epoch["epoch"] for epoch in result.events("epoch")] == [1, 2, 3, 4, 5]
    assert result.done["attempts"] == 1 + len(result.events("restart"))


def test_illegal_address_costs_only_a_restart(tmd, tmctl, images, xor, undisturbed, device, tmp_path):
    bystander = tmctl.start(
        "train", *xor.train, "--clauses", 4000, "--epochs", 1_000_000, "--threads", 1, "-o", "other"
    )
    other_job = bystander.until("epoch")["job"]
    on_device = ["--device", device, "--threads", 1]

    result = tmctl(
        "train", *images.train, *OPTIONS, *on_device, *EVERY_STEP, "--inject", "illegal-address@3", "-o", "m"
    )

    assert_resumed_inside_epoch_3(result, CAUSES[device])
    assert result.done["attempts"] == 2
    assert (tmp_path / "m").read_bytes() == undisturbed
    assert tmctl("status").lines[0]["pid"] == tmd.pid
    tmctl("cancel", other_job)
    assert bystander.finish(status=1).done["attempts"] == 1
    assert tmctl("train", *images.train, *OPTIONS, *on_device, "-o", "next").done["attempts"] == 1
    assert (tmp_path / "next").read_bytes() == undisturbed


def test_killed_worker_costs_only_a_restart(tmd, tmctl, images, undisturbed, device, tmp_path):
    # The hang holds the worker inside epoch 3, so the kill cannot come too late.
    options = [*OPTIONS, "--device", device, *EVERY_STEP, "--inject", "hang@3"]
    command = tmctl.start("train", *images.train, *options, "-o", "model.tm")
    job = command.until("epoch", epoch=2)["job"]
    harness.wait_for(lambda: harness.has_checkpoint_inside(tmd.state_dir, 3), "a checkpoint from epoch 3")

    os.kill(tmctl.job(job)["worker_pid"], signal.SIGKILL)

    assert_resumed_inside_epoch_3(command.finish(), "SIGKILL")
    assert (tmp_path / "model.tm").read_bytes() == undisturbed


def test_crash_before_any_checkpoint_starts_over(shared_tmctl, images, undisturbed, device, tmp_path):
    options = [*OPTIONS, "--device", device, "--checkpoint-every", 3600, "--inject", "illegal-address@3"]

    result = shared_tmctl("train", *images.train, *options, "-o", "model.tm")

    assert [(restart["from_epoch"], restart["from_step"]) for restart in result.events("restart")] == [(1, 0)]
    assert [epoch["epoch"] for epoch in result.events("epoch")] == [1, 2, 3, 4, 5]
    assert (tmp_path / "model.tm").read_bytes() == undisturbed


def test_job_that_always_crashes_fails_and_its_checkpoint_resumes_on_the_cpu(
    tmd, tmctl, images, undisturbed, device, tmp_path
):
    options = [*OPTIONS, "--device", device, *EVERY_STEP, "--inject", "illegal-address@3,always"]
    failed = tmctl("train", *images.train, *options, "-o", "model.tm", status=1)
    assert failed.done["state"] == "failed" and CAUSES[device] in failed.done["error"]
    assert failed.done["device"].startswith(device)
    assert not (tmp_path / "model.tm").exists()

    checkpoint = tmd.state_dir / "checkpoints" / f"{failed.job}.new"
    resumed = tmctl("train", *images.train, "--from", checkpoint, "--epochs", 3, "--device", "cpu", "-o", "model.tm")

    (started,) = resumed.events("started")
    assert started["device"] == "cpu" and started["from_epoch"] == 3 and started["from_step"] > 0
    assert (tmp_path / "model.tm").read_bytes() == undisturbed


def test_bad_index_is_stopped_by_the_bounds_check(shared_tmctl, images, undisturbed, device, tmp_path):
    options = [*images.train, *OPTIONS, "--device", device, "-o", "model.tm"]

    result = shared_tmctl("train", *options, "--inject", "bad-index@2", status=1)

    assert result.done["state"] == "failed" and result.done["attempts"] == 1 and not result.events("restart")
    assert all(word in result.done["error"] for word in ("kernel", "index", "example", "600"))
    shared_tmctl("train", *options)
    assert (tmp_path / "model.tm").read_bytes() == undisturbed


def test_injection_needs_the_daemons_consent(start_tmd, connect, images):
    tmctl = connect(start_tmd(fault_injection=False))

    result = tmctl("train", *images.train, *OPTIONS, "--inject", "illegal-address@1", "-o", "model.tm", status=4)

    assert "--allow-fault-injection" in result.stderr
    assert not tmctl("jobs").lines
