"""The classes of PyTsetlinMachineCUDA, so that its scripts run with only their import changed.

Such scripts call fit(epochs=1, incremental=True) and predict in a loop. The daemon knows content by its hash, so the
data goes up and is packed once; and the model stays there until ta_action or pickle needs it.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tmclient import _files, _model
from tmclient.client import Client, Job
from tmclient.errors import BadInputError, Error, NotFoundError

__all__ = [
    "MultiClassConvolutionalTsetlinMachine2D",
    "MultiClassTsetlinMachine",
    "RegressionTsetlinMachine",
    "TsetlinMachine",
]

_INCLUDED = 128


class _Machine:
    _task: str
    patch_dim: tuple[int, int] | None = None

    def __init__(
        self,
        number_of_clauses: int,
        T: float,
        s: float,
        boost_true_positive_feedback: int = 1,
        number_of_state_bits: int = 8,
        append_negated: bool = True,
        max_weight: int = 1,
        grid: object = None,
        block: object = None,
    ) -> None:
        if number_of_state_bits != 8:
            raise BadInputError(f"number_of_state_bits must be 8, not {number_of_state_bits}: an automaton is a byte")
        self.number_of_clauses = number_of_clauses
        self.T = int(T)
        self.s = s
        self.boost_true_positive_feedback = boost_true_positive_feedback
        self.number_of_state_bits = number_of_state_bits
        self.append_negated = append_negated
        self.max_weight = min(max_weight, 255)  # in that library a weight is a byte
        self._model: _model.Model | None = None
        self._job: int | None = None  # the one whose output is the model
        self._automata: NDArray[np.uint8] | None = None

    def __getstate__(self) -> dict[str, Any]:
        if self._model:
            with Client() as client:
                self._model.fetch(client)
        return vars(self) | {"_job": None, "_automata": None}

    def _trained(self) -> _model.Model:
        if not self._model:
            raise Error("the machine has not been trained: call fit first")
        return self._model

    def _encode(self, X: ArrayLike) -> _files.DataFile:
        array = np.asarray(X)
        return _files.DataFile(_files.encode_bits(array if self.patch_dim else array.reshape(len(array), -1)))

    def _labels(self, Y: NDArray[Any]) -> NDArray[Any]:
        return Y

    def _options(self) -> dict[str, Any]:
        return {
            "task": self._task,
            "booleanize": "bits",
            "clauses": int(self.number_of_clauses),
            "T": self.T,
            "s": self.s,
            "max_weight": int(self.max_weight),
            "no_boost": not self.boost_true_positive_feedback,
            "no_negated": not self.append_negated,
            "patch": self.patch_dim,
            # Scripts average over fresh machines, so each needs its own seed. numpy.random.seed repeats a run.
            "seed": np.random.randint(2**32),
        }

    def fit(
        self, X: ArrayLike, Y: ArrayLike, epochs: int = 100, incremental: bool = False, batch_size: int = 100
    ) -> None:
        """Trains a new machine on bits, or with `incremental` the same one further."""
        start = self._model if incremental else None
        data, labels = self._encode(X), self._labels(np.asarray(Y))
        options = {"epochs": epochs} | ({} if start else self._options())
        with Client() as client:
            job = _model.train(client, data, _files.encode_array(labels), start, options)
            job.attend()
            self._model, self._automata = _model.Model(handle=job.output()), None
            # Otherwise a long loop would fill the user's quota with models that nobody can name.
            earlier, self._job = self._job, job.id
            if earlier is not None:
                with contextlib.suppress(NotFoundError):
                    Job(client, earlier).remove()
        if not start:
            self._banks = np.unique(labels) if self._task == "classify" else np.zeros(1, int)
            self._measure(np.shape(X)[1:])

    def _measure(self, shape: tuple[int, ...]) -> None:
        """The sizes that scripts loop over. That library counts negated features as features."""
        features, self.number_of_patches = math.prod(shape), 1
        if self.patch_dim:
            down, across = shape[0] - self.patch_dim[0], shape[1] - self.patch_dim[1]
            features = math.prod((*self.patch_dim, *shape[2:])) + down + across
            self.number_of_patches = (down + 1) * (across + 1)
        self.number_of_features = features * (2 if self.append_negated else 1)
        self.number_of_classes = int(self._banks[-1]) + 1

    def _predict_columns(self, X: ArrayLike, **options: bool) -> NDArray[np.float64]:
        with Client() as client:
            table = self._trained().ask(client, "predict", self._encode(X), **options)
        return _files.decode_last_columns(table, len(self._banks))

    def score(self, X: ArrayLike) -> NDArray[np.int32]:
        """The class sums, classes by examples. A class that had no example has the lowest possible."""
        votes = self._predict_columns(X, votes=True)
        sums = np.full((self.number_of_classes, len(votes)), np.iinfo(np.int32).min, np.int32)
        sums[self._banks] = votes.T
        return sums

    def transform(self, X: ArrayLike) -> NDArray[np.uint32]:
        """Each clause's output, examples by (classes times clauses)."""
        with Client() as client:
            outputs = self._trained().clause_outputs(client, self._encode(X))
        spread = np.zeros((len(outputs), self.number_of_classes, int(self.number_of_clauses)), np.uint32)
        spread[:, self._banks] = outputs.reshape(len(outputs), len(self._banks), -1)
        return spread.reshape(len(outputs), -1)

    def _literal_order(self, machine: dict[str, Any], features: int) -> NDArray[np.intp]:
        """Where each of that library's features stands among the model's."""
        return np.arange(features)

    def _read_automata(self) -> NDArray[np.uint8]:
        model = self._trained()
        with Client() as client:
            model.fetch(client)
        states = model.automata().reshape(len(self._banks), int(self.number_of_clauses), 1 + self.append_negated, -1)
        ordered = states[..., self._literal_order(model.metadata("machine"), states.shape[-1])]
        automata = np.zeros((self.number_of_classes, states.shape[1], states[0, 0].size), np.uint8)
        automata[self._banks] = ordered.reshape(*states.shape[:2], -1)
        return automata

    def ta_action(self, mc_tm_class: int, clause: int, ta: int) -> bool:
        """Whether the clause includes literal `ta`. Negated literals follow the plain ones; even clauses vote for."""
        if self._automata is None:
            self._automata = self._read_automata()
        return bool(self._automata[mc_tm_class, clause, ta] >= _INCLUDED)


class MultiClassTsetlinMachine(_Machine):
    """A bank of clauses for each class. The classes are numbered from 0."""

    _task = "classify"

    def _labels(self, Y: NDArray[Any]) -> NDArray[Any]:
        if Y.dtype.kind not in "biuf" or not np.all((Y >= 0) & (Y % 1 == 0)):
            raise BadInputError("Y must hold class numbers from 0; TsetlinClassifier takes any labels")
        return Y.astype(np.int64)

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        return np.asarray(self.score(X).argmax(axis=0))


class MultiClassConvolutionalTsetlinMachine2D(MultiClassTsetlinMachine):
    """The same for images, N x H x W or N x H x W x C, seen through patches of `patch_dim`."""

    def __init__(
        self, number_of_clauses: int, T: float, s: float, patch_dim: tuple[int, int], *more: Any, **named: Any
    ) -> None:
        super().__init__(number_of_clauses, T, s, *more, **named)
        self.patch_dim = (patch_dim[0], patch_dim[1])

    def _literal_order(self, machine: dict[str, Any], features: int) -> NDArray[np.intp]:
        """There the patch's position comes first, and then its pixels with the channel innermost."""
        pixels = np.arange(machine["channels"] * machine["patch_height"] * machine["patch_width"])
        return np.concatenate([np.arange(len(pixels), features), pixels.reshape(machine["channels"], -1).T.ravel()])


class TsetlinMachine(_Machine):
    """One bank of clauses, for labels 0 and 1."""

    _task = "multilabel"

    def _labels(self, Y: NDArray[Any]) -> NDArray[Any]:
        return Y.reshape(len(Y), -1)

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        return np.asarray(self.score(X)[0] >= 0, np.int64)


class RegressionTsetlinMachine(_Machine):
    """One bank of clauses whose sum, from 0 to T, spans the training targets."""

    _task = "regress"

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        return self._predict_columns(X)[:, 0]
