"""Runs what `tmctl export` writes: the JSON rules by docs/explaining.md alone, and the C file through a compiler."""

import datetime
import itertools
import json
import math
import os
import re
import subprocess
import unicodedata
from pathlib import Path

import numpy as np

DRIVER = Path(__file__).with_name("exported_driver.c")
EPOCH = datetime.datetime(1970, 1, 1)


def fold(text):
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def terms(text):
    words = re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+", fold(text))
    words = [word for word in words if len(word.encode()) <= 64]
    return {*words, *map(" ".join, itertools.pairwise(words))}


def in_range(condition, value):
    return (value > condition.get("above", -math.inf)) & (value <= condition.get("at_most", math.inf))


def cell_meets(condition, cell):
    if cell is None:
        return condition["missing"]
    if "in" in condition or "not_in" in condition:
        listed = fold(str(cell)) in map(fold, condition.get("in", condition.get("not_in")))
        return listed == ("in" in condition)
    if "contains" in condition or "lacks" in condition:
        return (condition.get("contains", condition.get("lacks")) in terms(cell)) == ("contains" in condition)
    if isinstance(cell, datetime.datetime):
        parts = {"month": cell.month, "day": cell.day, "weekday": cell.weekday(), "hour": cell.hour}
        cell = parts[condition["part"]] if "part" in condition else (cell - EPOCH).total_seconds()
    return isinstance(cell, str) or in_range(condition, cell)


def adaptive(images):
    weights = np.array([36, 111, 267, 498, 725, 822, 725, 498, 267, 111, 36])
    padded = np.pad(images.astype(np.int64), [(0, 0), (5, 5), (5, 5), (0, 0)], mode="edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, (11, 11), axis=(1, 2))
    return (around @ weights @ weights >> 24) < images.astype(int) + 2


class Rules:
    """Examples are a list of {column: cell}, with None for a missing cell, or an array of images."""

    def __init__(self, path):
        self.file = json.loads(Path(path).read_text())
        self.outputs = self.file["outputs"]

    def _matcher(self, examples):
        """A function from a condition to whether it is met, [example][patch row][patch column]."""
        if "image" not in self.file:
            return lambda condition: np.array([[[cell_meets(condition, row[condition["column"]])]] for row in examples])
        image = self.file["image"]
        values = examples.reshape(-1, image["height"], image["width"], image["channels"])
        values = adaptive(values) if image["values"] == "adaptive" else values
        top = np.arange(0, image["height"] - image["patch_height"] + 1, image["stride"])[:, None]
        left = np.arange(0, image["width"] - image["patch_width"] + 1, image["stride"])[None, :]

        def meets(condition):
            if "position" in condition:
                return in_range(condition, top if condition["position"] == "top" else left)
            y, x, channel = condition["pixel"]
            return in_range(condition, values[:, top + y, left + x, channel])

        return meets

    def votes(self, examples):
        matcher, known = self._matcher(examples), {}
        votes = np.tile([self.file["bias"][name] for name in self.outputs], (len(examples), 1))
        for rule in self.file["rules"]:
            misses = np.zeros((len(examples), 1, 1), int)
            for condition in rule["conditions"]:
                if (key := repr(condition)) not in known:
                    known[key] = ~matcher(condition)
                misses = misses + known[key]
            output = np.maximum(0, self.file["tolerance"] - misses.min(axis=(1, 2)))
            votes += np.outer(output, [rule["weights"].get(name, 0) for name in self.outputs])
        return votes

    def answer(self, votes):
        """As the `prediction` column has it."""
        file = self.file
        if file["task"] == "classify":
            return self.outputs[np.argmax(votes)]
        if file["task"] == "multilabel":
            return "|".join(name for name, vote in zip(self.outputs, votes, strict=True) if vote > 0)
        share = min(max(votes[0] * file["scale"] / file["threshold"], 0), 1)
        return f"{file['high'] if share == 1 else file['low'] + share * (file['high'] - file['low']):.15g}"


def compile_c(source, program, *flags, main=DRIVER):
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]
    subprocess.run(
        [os.environ.get("CC", "cc"), *strict, *flags, f'-DMODEL="{source}"', main, "-o", program], check=True
    )


def cell_line(cell):
    if isinstance(cell, datetime.datetime):
        cell = (cell - EPOCH).total_seconds()
    return f"t{cell}" if isinstance(cell, str) else f"n{math.nan if cell is None else cell}"


def run_c(source, examples, *flags):
    """The answers and the votes of the C file."""
    program = source.with_suffix("")
    compile_c(
        source, program, *flags, "-fsanitize=bounds,shift,signed-integer-overflow", "-fsanitize-undefined-trap-on-error"
    )
    if isinstance(examples, np.ndarray):
        cells = examples.ravel().tolist()
    else:
        names = subprocess.run([program, "columns"], capture_output=True, text=True, check=True).stdout.splitlines()
        cells = [row[name] for row in examples for name in names]
    given = "".join(f"{cell_line(cell)}\n" for cell in cells)
    lines = subprocess.run([program], input=given, capture_output=True, text=True, check=True).stdout.splitlines()
    return lines[::2], [[int(vote) for vote in line.split()] for line in lines[1::2]]
