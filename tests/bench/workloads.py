"""The benchmark's workloads: a data set and the options of `tmctl train`."""

from dataclasses import dataclass

import harness


@dataclass(frozen=True)
class Workload:
    data: str
    options: str
    epochs: int

    def files(self):
        """The arguments that name the training and test data, or None where the data set is absent."""
        folder = harness.find_data(self.data)
        if not folder:
            return None
        if self.data == "cifar10":
            return [folder / "train", "--test", folder / "test"]
        if self.data == "imdb":
            return [folder / "train.csv.gz", "--target", "sentiment", "--test", folder / "test.csv.gz"]
        return [
            *(folder / "train-images-idx3-ubyte.gz", "--labels", folder / "train-labels-idx1-ubyte.gz"),
            *("--test", folder / "t10k-images-idx3-ubyte.gz", "--test-labels", folder / "t10k-labels-idx1-ubyte.gz"),
        ]

    def option(self, name):
        words = self.options.split()
        return words[words.index(name) + 1] if name in words else None


FUZZY_EDGES = "--booleanize orient:8:4:2:3 --machine fuzzy -s 300 --batch 128"

WORKLOADS = {
    "mnist": Workload(
        "mnist", "--booleanize threshold:75 --clauses 2000 -T 800 -s 10 --max-weight 16 --batch 128", epochs=100
    ),
    "mnist-conv": Workload(
        "mnist",
        "--booleanize threshold:75 --patch 10x10 --clauses 2000 -T 750 -s 5 --max-weight 16 --batch 128",
        epochs=50,
    ),
    "fashion-conv": Workload(
        "fashion-mnist",
        "--booleanize adaptive --patch 10x10 --clauses 8000 -T 10000 -s 10 --max-weight 255 --batch 128",
        epochs=30,
    ),
    "imdb": Workload("imdb", "--clauses 10000 -T 1280 -s 27 --max-weight 16 --batch 128", epochs=50),
    "mnist-fuzzy": Workload(
        "mnist",
        "--booleanize threshold:51 --machine fuzzy --clauses 20 -T 20 -s 400 --budget 150 --tolerance 75 --batch 128",
        epochs=30,
    ),
    "wide-conv": Workload(
        "fashion-mnist",
        "--booleanize thermometer:8 --machine coalesced --patch 5x5 --clauses 15000 -T 20000 -s 10 --batch 128",
        epochs=10,
    ),
    "cifar-conv": Workload(
        "cifar10",
        f"{FUZZY_EDGES} --patch 10x10 --clauses 200 -T 80 --tolerance 16 --budget 32 --augment shift:2,flip",
        30,
    ),
    "cifar-flat": Workload(
        "cifar10", f"{FUZZY_EDGES} --clauses 400 -T 140 --tolerance 30 --budget 30 --augment shift:1,flip", 30
    ),
}
