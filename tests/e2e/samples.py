"""Small generated data sets. They come from a hash, so no library's version changes a byte of them."""

import gzip
import hashlib
import math
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Sample:
    """Files on disk, with the arrays that they hold."""

    train: list  # the arguments of `tmctl train` that name the training data and say how to read it
    test: list  # the arguments that add the test data
    evaluate: list  # the arguments of `tmctl eval` after the model; the first is that of `tmctl predict`
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def random_bytes(key, *shape):
    stream = hashlib.shake_128(key.encode()).digest(math.prod(shape))
    return np.frombuffer(stream, np.uint8).reshape(shape).copy()


def write_bits(path, x, y):
    """Bits with spaces between them, and the label last."""
    np.savetxt(path, np.column_stack([x, y]), fmt="%d")
    return Path(path)


def write_idx(path, array):
    """An IDX file of bytes, gzipped if its name says so."""
    content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    path = Path(path)
    path.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)
    return path


def noisy_xor(folder, rows=5000, features=12, noise=0.4, key="xor"):
    """The label is the XOR of the first two bits; a share `noise` of the training labels is flipped."""
    x = random_bytes(key, 2 * rows, features) & 1
    y = x[:, 0] ^ x[:, 1]
    y[:rows] ^= random_bytes(f"{key} noise", rows) < 256 * noise
    train = write_bits(folder / f"{key}-train.txt", x[:rows], y[:rows])
    test = write_bits(folder / f"{key}-test.txt", x[rows:], y[rows:])
    return Sample([train], ["--test", test], [test], x[:rows], y[:rows], x[rows:], y[rows:])


def shapes(folder, rows=600, test_rows=200, height=10, width=12, key="shapes"):
    """Grey images of a bar, a post or a diagonal, anywhere on a dark and speckled ground: three classes."""
    count = rows + test_rows
    x = random_bytes(key, count, height, width) // 4
    x[random_bytes(f"{key} specks", count, height, width) < 5] = 200
    y, tops, lefts = random_bytes(f"{key} places", 3, count) % np.array([[3], [height - 3], [width - 3]])
    along = np.arange(4)
    for image, label, top, left in zip(x, y, tops, lefts, strict=True):
        image[top + along * (label != 0), left + along * (label != 1)] = 255
    arrays = x[:rows], y[:rows], x[rows:], y[rows:]
    names = "train-images.gz", "train-labels.gz", "test-images.idx", "test-labels.idx"
    paths = [write_idx(folder / f"{key}-{name}", array) for name, array in zip(names, arrays, strict=True)]
    return Sample(
        [paths[0], "--labels", paths[1], "--booleanize", "threshold:75"],
        ["--test", paths[2], "--test-labels", paths[3]],
        [paths[2], "--labels", paths[3]],
        *arrays,
    )
