"""The main path: train, predict, eval and inspect, and the JSON that scripts rely on."""

import csv
import gzip
import io
import statistics

import numpy as np
import pytest

import samples

MACHINE = ["--clauses", 20, "-T", 15, "-s", 3.9]
CONVOLUTION = ["--patch", "4x4", "--clauses", 60, "-T", 100, "-s", 5, "--max-weight", 16, "--batch", 16]


def predictions(text):
    rows = list(csv.reader(io.StringIO(text)))
    assert rows[0][0] == "prediction"
    return np.array([int(row[0]) for row in rows[1:]])


def test_json_reports_every_epoch_once_and_ends_with_done(shared_tmctl, xor, device):
    result = shared_tmctl("train", *xor.train, *xor.test, *MACHINE, "--epochs", 12, "--device", device, "-o", "m.tm")

    assert result.lines[0]["event"] == "submitted"
    assert {line["job"] for line in result.lines} == {result.job}
    epochs = result.events("epoch")
    assert [epoch["epoch"] for epoch in epochs] == list(range(1, 13))
    assert all(epoch["seconds"] > 0 and 0 <= epoch["test"]["accuracy"] <= 1 for epoch in epochs)
    assert {"state": "succeeded", "attempts": 1, "epochs": 12}.items() <= result.done.items()
    assert result.done["device"].startswith(device)
    assert result.done["train_seconds"] == pytest.approx(sum(epoch["seconds"] for epoch in epochs), abs=1e-3)
    assert result.done["test"]["accuracy"] == epochs[-1]["test"]["accuracy"] > 0.95


def test_train_eval_and_predict_agree(shared_tmctl, images, device, tmp_path):
    on_device = ["--device", device]
    trained = shared_tmctl("train", *images.train, *images.test, *CONVOLUTION, "--epochs", 15, *on_device, "-o", "m.tm")
    evaluated = shared_tmctl("eval", "m.tm", *images.evaluate, *on_device)
    printed = shared_tmctl("predict", "m.tm", images.evaluate[0], *on_device, json=False).stdout
    shared_tmctl("predict", "m.tm", images.evaluate[0], *on_device, "-o", "out.csv")

    accuracy = np.mean(predictions(printed) == images.y_test)
    assert accuracy > 0.9
    assert trained.done["test"]["accuracy"] == pytest.approx(accuracy)
    assert evaluated.done["test"]["accuracy"] == pytest.approx(accuracy)
    assert (tmp_path / "out.csv").read_text() == printed


def test_adaptive_booleanizer_ignores_the_lighting(shared_tmctl, images, tmp_path):
    dim = samples.write_idx(tmp_path / "dim.idx", images.x_train // 2)
    lit = samples.write_idx(tmp_path / "lit.idx", images.x_train // 2 + 100)
    labels = samples.write_idx(tmp_path / "labels.idx", images.y_train)

    shared_tmctl("train", dim, "--labels", labels, "--booleanize", "adaptive", *CONVOLUTION, "--epochs", 15, "-o", "m")

    accuracies = [shared_tmctl("eval", "m", x, "--labels", labels).done["test"]["accuracy"] for x in (dim, lit)]
    assert accuracies[0] == accuracies[1] > 0.6


def test_file_gzip_and_standard_input_give_one_model(shared_tmctl, xor, tmp_path):
    content = xor.train[0].read_bytes()
    (tmp_path / "packed.gz").write_bytes(gzip.compress(content))

    shared_tmctl("train", *xor.train, *MACHINE, "--epochs", 2, "-o", "plain.tm")
    shared_tmctl("train", "packed.gz", *MACHINE, "--epochs", 2, "-o", "packed.tm")
    shared_tmctl("train", "-", *MACHINE, "--epochs", 2, "-o", "piped.tm", stdin=content)

    assert len({(tmp_path / name).read_bytes() for name in ("plain.tm", "packed.tm", "piped.tm")}) == 1


def test_inspect_shows_the_settings(shared_tmctl, xor):
    shared_tmctl("train", *xor.train, "--clauses", 26, "-T", 17, "-s", 3.25, "--epochs", 2, "-o", "m.tm")

    for as_json in True, False:
        shown = shared_tmctl("inspect", "m.tm", json=as_json).stdout
        assert all(value in shown for value in ("classic", "26", "17", "3.25"))


def test_noisy_xor_is_learned(shared_tmctl, public_data, device):
    folder = public_data("noisy-xor")
    options = ["--clauses", 10, "-T", 15, "-s", 3.9, "--no-boost", "--max-weight", 1, "--epochs", 200]
    options += ["--test", folder / "test.txt", "--device", device, "--threads", 1]

    runs = [
        shared_tmctl.start("train", folder / "train.txt", *options, "--seed", seed, "-o", f"{seed}.tm")
        for seed in range(1, 10)
    ]

    assert statistics.median(run.finish().done["test"]["accuracy"] for run in runs) == 1
