"""Between Python's class labels, which are any values, and a model's, which are text read as a table's cells are."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tmclient.errors import BadInputError

_MEANS_MISSING = {"", "?", "na", "n/a", "nan", "nat", "null", "#n/a", "<na>", "\\n"}

# The members of a rule or an explanation that name a class, and those that have a number for each of several.
_NAMING = {"class", "prediction", "runner_up", "rival"}
_BY_CLASS = {"votes", "bias", "weights", "adds"}


def _key(name: str) -> str | float:
    with contextlib.suppress(ValueError):
        return float(name)
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _survive_reading(names: list[str]) -> bool:
    """False if the reader would merge two, trim one or take one for a gap."""
    distinct = len(set(map(_key, names))) == len(names)
    return distinct and all(name == name.strip() and name.lower() not in _MEANS_MISSING for name in names)


def spell(classes: NDArray[Any]) -> list[str]:
    """The classes as they print, but numbered if they would not be read as they are."""
    names: list[str] = classes.astype(str).tolist()
    return names if _survive_reading(names) else [f"class {number} ({name})" for number, name in enumerate(names)]


def spell_labels(columns: Iterable[object]) -> list[str]:
    """A header for the columns of a multi-label y. Numbers alone would pass for a row."""
    names = list(map(str, columns))
    if _survive_reading(names) and all(name[0].isalpha() and isinstance(_key(name), str) for name in names):
        return names
    return [f"label {number}" for number in range(len(names))]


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
    numbered = [match[1] for name in names if (match := re.fullmatch(r"class \d+ \((.*)\)", name, re.DOTALL))]
    if len(set(numbered)) == len(names):
        return np.array(numbered)
    if sorted(names) == ["False", "True"]:
        return np.array([name == "True" for name in names])
    for kind in int, float:
        with contextlib.suppress(ValueError):
            if [str(kind(name)) for name in names] == names:
                return np.array([kind(name) for name in names])
    return np.array(names)


def restore(members: dict[str, Any], classes: dict[str, Any]) -> dict[str, Any]:
    """One object of a rule or an explanation, with Python's classes in place of their names."""
    for key, value in members.items():
        if key in _NAMING and isinstance(value, str):
            members[key] = classes[value]
        elif key in _NAMING and isinstance(value, list):
            members[key] = [classes[name] for name in value]
        elif key in _BY_CLASS and isinstance(value, dict):
            members[key] = {classes[name]: number for name, number in value.items()}
    return members
