"""Accuracy of the recipes in docs/training.md: on the test set, the mean of the last 5 epochs.

All but fuzzy-200 and the a9a pair want a GPU.
"""

import argparse
import gzip
import statistics
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

import harness
from workloads import Workload

PIXELS = "--booleanize threshold:75"
FUZZY = "--booleanize threshold:51 --machine fuzzy"
DIGITS = "--booleanize adaptive --patch 12x12 -s 10 --budget 32 --drop-clause 0.25"
CLOTHES = "--booleanize adaptive --patch 7x7 -s 15 --drop-clause 0.25"
RECIPES = {
    "fuzzy-200": Workload("mnist", f"{FUZZY} --clauses 200 -T 28 -s 200 --budget 16 --tolerance 8", 5),
    "coalesced-conv": Workload("mnist", f"{PIXELS} --machine coalesced --patch 10x10 --clauses 2000 -T 5000 -s 10", 30),
    "imdb-short-clauses": Workload("imdb", "--clauses 10000 -T 50000 -s 1.5", 10),
    "mnist-8000": Workload("mnist", f"{DIGITS} --clauses 8000 -T 6400", 400),
    "mnist-32000": Workload("mnist", f"{DIGITS} --clauses 32000 -T 25600", 400),
    "fashion-8000": Workload("fashion-mnist", f"{CLOTHES} --clauses 8000 -T 6400", 400),
    "fashion-32000": Workload("fashion-mnist", f"{CLOTHES} --clauses 32000 -T 25600", 400),
    "a9a-thinned": Workload("a9a", "--clauses 200", 10),
    "a9a-thinned-balance": Workload("a9a", "--clauses 200 --balance", 10),
}


def thinned_files(folder, scratch):
    """a9a with one positive training row for every hundred negative ones."""
    rows = gzip.decompress((folder / "train.libsvm.gz").read_bytes()).splitlines(keepends=True)
    negative, positive = ([row for row in rows if row.startswith(b"-") == sign] for sign in (True, False))
    (scratch / "thinned.libsvm").write_bytes(b"".join(negative + positive[: len(negative) // 100]))
    return [scratch / "thinned.libsvm", "--features", 123, "--test", folder / "test.libsvm.gz"]


def report(name, daemon, device):
    recipe = RECIPES[name]
    folder = harness.find_data(recipe.data)
    if not folder:
        return f"{name:20} has no data here"
    thinned = recipe.data == "a9a"
    files = thinned_files(folder, daemon.folder) if thinned else recipe.files()
    options = [*recipe.options.split(), "--epochs", recipe.epochs, "--device", device]
    result = daemon.client(daemon.folder)("train", *files, *options, timeout=3600)
    metric = "balanced_accuracy" if thinned else "accuracy"
    scores = [100 * epoch["test"][metric] for epoch in result.events("epoch")]
    return (
        f"{name:20} {metric} {statistics.mean(scores[-5:]):.2f}, last epoch {scores[-1]:.2f}, "
        f"{result.done['train_seconds']:.1f} s of training on {result.done['device']}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES), help=", ".join(RECIPES))
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    for name in arguments.names:
        with harness.Daemon() as daemon:
            print(report(name, daemon, arguments.device), flush=True)


if __name__ == "__main__":
    main()
