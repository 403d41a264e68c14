"""Between Python's class labels, which are any values, and a model's, which are text read as a table's cells are."""

import contextlib
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmclient.errors import BadInputError

_MEANS_MISSING = {"", "?", "na", "n/a", "nan", "nat", "null", "#n/a", "<na>", "\\n"}


def _key(name: str) -> str | float:
    with contextlib.suppress(ValueError):
        return float(name)
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spell(classes: NDArray[Any]) -> list[str]:
    """The classes as they print, but numbered if the reader would merge two, trim one or take one for a gap."""
    names: list[str] = classes.astype(str).tolist()
    distinct = len(set(map(_key, names))) == len(names)
    if distinct and all(name == name.strip() and name.lower() not in _MEANS_MISSING for name in names):
        return names
    return [f"class {number} ({name})" for number, name in enumerate(names)]


def rename(labels: NDArray[Any], classes: NDArray[Any], names: list[str]) -> NDArray[np.str_]:
    """A label outside `classes` keeps its own spelling, for the daemon to refuse."""
    known = dict(zip(classes.tolist(), names, strict=True))
    values, places = np.unique(labels, return_inverse=True)
    return np.array([known.get(value, str(value)) for value in values.tolist()])[places]


def find(names: list[str], outputs: list[str]) -> NDArray[np.intp]:
    """Where each of the names stands among a model's outputs."""
    if sorted(names) != sorted(outputs):
        raise BadInputError(f"y has the classes {names}, which were read as {outputs}; use numbers in their place")
    places = {name: place for place, name in enumerate(outputs)}
    return np.array([places[name] for name in names])


def parse(names: list[str]) -> NDArray[Any]:
    """The classes of a model file. If all are spelled as Python spells a value, they become those values."""
    if names == ["False", "True"]:
        return np.array([False, True])
    for kind in int, float:
        with contextlib.suppress(ValueError):
            if [str(kind(name)) for name in names] == names:
                return np.array([kind(name) for name in names])
    return np.array(names)
