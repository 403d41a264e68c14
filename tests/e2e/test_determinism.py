"""A model is a function of data, options and seed: not of the device, the threads, or how training was cut up."""

import hashlib

import pytest
from safetensors.numpy import load_file

MACHINES = {
    "flat": ["--clauses", 33, "-T", 20, "-s", 4, "--max-weight", 1, "--batch", 32],
    "weighted": ["--clauses", 40, "-T", 100, "-s", 5.5, "--max-weight", 16, "--no-boost", "--batch", 128],
    "convolutional": ["--patch", "4x5", "--clauses", 24, "-T", 30, "-s", 3, "--max-weight", 8, "--batch", 7],
}

# SHA-256 of each tensor's name and bytes after 5 epochs. If these change, every user's models change with them.
KNOWN_ANSWERS = {
    "flat": "77ee0ce45fad415385e95ed7d70cb16709be12b6a75a6561a257f363dd3131f4",
    "weighted": "ea028b62260006e73a9b03227f61d87696fc80c575391cf8774a02b933674343",
    "convolutional": "baa7f381e842e3a0d28d5f2cb4bd6eaafbacb5ee1447a001e2a058cfdc9742c9",
}


@pytest.fixture
def train(shared_tmctl, images, tmp_path):
    """Trains on the images and returns the model file's bytes."""

    def run(*options, output="model.tm"):
        shared_tmctl("train", *images.train, *options, "-o", output)
        return (tmp_path / output).read_bytes()

    return run


@pytest.mark.parametrize("machine", MACHINES)
def test_known_answers(train, machine, device, tmp_path):
    train(*MACHINES[machine], "--epochs", 5, "--seed", 7, "--device", device)

    digest = hashlib.sha256()
    for name, tensor in sorted(load_file(tmp_path / "model.tm").items()):
        digest.update(name.encode() + tensor.tobytes())
    assert digest.hexdigest() == KNOWN_ANSWERS[machine]


@pytest.mark.parametrize("machine", MACHINES)
def test_threads_and_device_do_not_matter(train, machine, device):
    options = [*MACHINES[machine], "--epochs", 5]

    assert train(*options, "--device", device, "--threads", 2) == train(*options, "--device", "cpu", "--threads", 1)


@pytest.mark.parametrize("machine", MACHINES)
def test_three_epochs_and_two_more_equal_five(train, machine, device):
    straight = train(*MACHINES[machine], "--epochs", 5, "--device", "cpu")
    start = train(*MACHINES[machine], "--epochs", 3, "--device", device, output="start.tm")

    assert start != straight
    assert train("--from", "start.tm", "--epochs", 2, "--device", device) == straight
    assert train("--from", "start.tm", *MACHINES[machine], "--epochs", 2, "--device", device) == straight


def test_test_data_and_checkpoints_leave_no_trace(train, images, device):
    options = [*MACHINES["weighted"], "--epochs", 3, "--device", device]

    assert train(*options, *images.test, "--checkpoint-every", 0) == train(*options)


def test_the_seed_matters(train, tmp_path):
    train(*MACHINES["flat"], "--epochs", 1, "--seed", 1, output="1.tm")
    train(*MACHINES["flat"], "--epochs", 1, "--seed", 2, output="2.tm")

    assert (load_file(tmp_path / "1.tm")["automata"] != load_file(tmp_path / "2.tm")["automata"]).any()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [[], ["--patch", "10x10"]], ids=["flat", "convolutional"])
def test_mnist_is_the_same_on_both_devices(shared_tmctl, public_data, shape, tmp_path):
    folder = public_data("mnist")
    data = [folder / "train-images-idx3-ubyte.gz", "--labels", folder / "train-labels-idx1-ubyte.gz"]
    options = ["--booleanize", "threshold:75", "--clauses", 2000, "-T", 800, "-s", 10, "--max-weight", 16, *shape]

    for device in "cpu", "gpu":
        shared_tmctl("train", *data, *options, "--batch", 128, "--epochs", 2, "--device", device, "-o", device)

    assert (tmp_path / "cpu").read_bytes() == (tmp_path / "gpu").read_bytes()
