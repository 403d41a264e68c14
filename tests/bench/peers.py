"""Other Tsetlin libraries, as released, for `./dev bench --peers`.

Each gets the workload's machine and the same bits, already in its memory. Where a library has a choice that trades
speed for accuracy, every setting is run, and the fastest that keeps the library's accuracy stands for it.
Tsetlin.jl is no package: put `julia` on the path, and name a clone of it in TM_TSETLIN_JL.
"""

import gzip
import importlib.metadata
import os
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import samples

# A setting keeps a library's accuracy if it is within this of the best setting's.
ACCURACY_SLACK = 0.005


def read_idx(path):
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", content[3], 4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def booleanize(images, method):
    if method != "adaptive":
        return images > float(method.removeprefix("threshold:"))
    from scipy.ndimage import gaussian_filter

    return images > gaussian_filter(images.astype(float), sigma=(0, 2, 2), truncate=2.5, mode="nearest") - 2


class Problem:
    """A workload as arrays and numbers, with only the first `rows` of its training rows."""

    def __init__(self, workload, rows):
        self.files = workload.files()
        images, labels, test_images, test_labels = map(read_idx, self.files[::2])
        self.images, self.y_train = images[:rows], labels[:rows]
        # A peer on the CPU needs minutes for a whole test set, so a part of the rows is tested on a part.
        self.test_images, self.y_test = (array[: rows and rows // 20] for array in (test_images, test_labels))
        self.patch = tuple(map(int, workload.option("--patch").split("x"))) if workload.option("--patch") else None
        self.x_train, self.x_test = (
            booleanize(x, workload.option("--booleanize")).reshape(x.shape if self.patch else (len(x), -1))
            for x in (self.images, self.test_images)
        )
        self.machine = int(workload.option("--clauses")), int(workload.option("-T")), float(workload.option("-s"))
        self.max_weight = int(workload.option("--max-weight") or 1)
        self.fuzziness = workload.option("--budget"), workload.option("--tolerance")

    def write(self, folder):
        """The same rows as files, and the arguments of tmctl that name them."""
        arguments = list(self.files)
        arrays = self.images, self.y_train, self.test_images, self.y_test
        arguments[::2] = [samples.write_idx(folder / f"{n}.idx", array) for n, array in enumerate(arrays)]
        return arguments


def fit_and_predict(machine, problem):
    x_train, y_train, x_test = (array.astype(np.uint32) for array in (problem.x_train, problem.y_train, problem.x_test))
    return lambda: machine.fit(x_train, y_train, epochs=1, incremental=True), lambda: machine.predict(x_test)


def py_tsetlin_machine(problem):
    """Its weights have no upper limit. Only its flat machine has a clause index."""
    from pyTsetlinMachine import tm

    if problem.patch:
        machine = tm.MultiClassConvolutionalTsetlinMachine2D(*problem.machine, problem.patch, weighted_clauses=True)
        yield "", *fit_and_predict(machine, problem)
        return
    for indexed in True, False:
        machine = tm.MultiClassTsetlinMachine(*problem.machine, weighted_clauses=True, indexed=indexed)
        yield " indexed" * indexed, *fit_and_predict(machine, problem)


def tmu(problem):
    """Its weights have no upper limit. It needs NumPy 1."""
    from tmu.models.classification.vanilla_classifier import TMClassifier

    x_train, y_train, x_test = (array.astype(np.uint32) for array in (problem.x_train, problem.y_train, problem.x_test))
    machine = TMClassifier(*problem.machine, patch_dim=problem.patch, weighted_clauses=True, platform="CPU", seed=1)
    yield "", lambda: machine.fit(x_train, y_train), lambda: machine.predict(x_test)


def py_tsetlin_machine_cuda(problem):
    from PyTsetlinMachineCUDA import tm

    kind = tm.MultiClassConvolutionalTsetlinMachine2D if problem.patch else tm.MultiClassTsetlinMachine
    machine = kind(*problem.machine, *[problem.patch] * bool(problem.patch), max_weight=problem.max_weight)
    yield "", *fit_and_predict(machine, problem)


def torchtsetlin(problem, device="cuda"):
    import torch
    import torchtsetlin as tt

    x_train, x_test = (torch.as_tensor(x, device=device) for x in (problem.x_train, problem.x_test))
    y_train = torch.as_tensor(problem.y_train.astype(np.int64), device=device)
    shared = int(problem.y_train.max()) + 1, *problem.machine
    weights = {"weighted": True, "max_weight": problem.max_weight}
    if problem.patch:
        x_train, x_test = x_train[:, None], x_test[:, None]

    def start(batch):
        if problem.patch:
            shape = tuple(x_train.shape[1:])
            model = tt.ConvTsetlinMachine(*shared, patch_size=problem.patch, input_shape=shape, **weights).to(device)
        else:
            model = tt.TsetlinMachine(x_train.shape[1], *shared, **weights).to(device)

        def train():
            model.train()
            for rows in torch.randperm(len(x_train), device=device).split(batch):
                model.update(x_train[rows], y_train[rows])
            model.weights.cpu()  # waits for the device

        def predict():
            model.eval()
            return torch.cat([model(x).argmax(dim=1) for x in x_test.split(1000)]).cpu().numpy()

        return f" batch {batch}", train, predict

    return map(start, (16, 64, 256) if problem.patch else (100, 250, 500, 1000))


def tsetlin_jl(problem):
    def ask(julia, request, size):
        os.write(julia.stdin.fileno(), request)
        return np.frombuffer(julia.stdout.read(size), np.uint8)

    program = ["julia", "-O3", "--threads", 1, Path(__file__).with_name("peer.jl"), os.environ["TM_TSETLIN_JL"]]
    with tempfile.TemporaryDirectory() as folder:
        for name in "x_train", "y_train", "x_test":
            getattr(problem, name).astype(np.uint8).tofile(Path(folder, name))
        for indexed in 0, 1:
            settings = problem.x_train.shape[1], indexed, *map(int, problem.machine), *problem.fuzziness
            command = [str(word) for word in (*program, folder, *settings)]
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as julia:
                assert julia.stdout.read(1), "Tsetlin.jl did not start"
                yield (
                    " indexed" * indexed,
                    partial(ask, julia, b"train\n", 1),
                    partial(ask, julia, b"predict\n", len(problem.y_test)),
                )


def peers_for(workload, on_gpu):
    """Only machines for grey images have any."""
    if not workload.data.endswith("mnist") or workload.option("--machine") == "coalesced":
        return {}
    if workload.option("--machine") == "fuzzy":
        return {} if on_gpu else {"Tsetlin.jl": tsetlin_jl}
    if on_gpu:
        return {"torchtsetlin": torchtsetlin, "PyTsetlinMachineCUDA": py_tsetlin_machine_cuda}
    return {"pyTsetlinMachine": py_tsetlin_machine, "tmu": tmu}


def version_of(peer):
    """None if it is not installed."""
    if peer == "Tsetlin.jl":
        clone = os.environ.get("TM_TSETLIN_JL")
        return clone and subprocess.check_output(["git", "-C", clone, "log", "-1", "--format=%h"], text=True).strip()
    return next((found.version for found in importlib.metadata.distributions(name=peer)), None)


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def measure(train, predict, problem, epochs):
    epoch_seconds = statistics.mean(timed(train)[0] for _ in range(epochs))
    predict_seconds, predictions = timed(predict)
    accuracy = float(np.mean(predictions == problem.y_test))
    return {"epochs": epochs, "epoch_seconds": epoch_seconds, "predict_seconds": predict_seconds, "accuracy": accuracy}


def run(peer, settings, problem, epochs, device):
    """Yields the figures of each of a peer's settings, and none if it is not installed."""
    version = version_of(peer)
    for setting, train, predict in settings(problem) if version else ():
        yield {"name": f"  {peer} {version}{setting}", "device": device} | measure(train, predict, problem, epochs)


def best_of(runs):
    floor = max(run["accuracy"] for run in runs) - ACCURACY_SLACK
    return min((run for run in runs if run["accuracy"] >= floor), key=lambda run: run["epoch_seconds"])
