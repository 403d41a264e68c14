"""tmclient.compat, used as scripts for PyTsetlinMachineCUDA use that library."""

import pickle

import numpy as np
import pytest

import samples

pytest.importorskip("sklearn", minversion="1.6")

from tmclient import compat

pytestmark = pytest.mark.usefixtures("python_client")


@pytest.fixture(autouse=True)
def repeatable():
    np.random.seed(1)


def included(machine, classes, literals):
    shape = classes, machine.number_of_clauses, literals
    return np.array([machine.ta_action(*place) for place in np.ndindex(shape)]).reshape(shape)


def fires(includes, features):
    """[class][clause][literal] and [example][feature] give [example][class][clause]."""
    literals = np.hstack([features, 1 - features]).astype(bool)
    return ~(includes & ~literals[:, None, None]).any(axis=-1) & includes.any(axis=-1)


def test_ta_action_transform_score_and_predict_tell_one_story(xor):
    machine = compat.MultiClassTsetlinMachine(40, 10, 3.9, grid=(16, 1, 1), block=(128, 1, 1))
    machine.fit(xor.x_train.astype(np.uint32), xor.y_train, epochs=20, batch_size=100)

    outputs = fires(included(machine, 2, 24), xor.x_test)
    sums = (outputs[..., ::2].sum(axis=-1) - outputs[..., 1::2].sum(axis=-1)).T
    assert np.array_equal(machine.transform(xor.x_test), outputs.reshape(len(outputs), -1))
    assert np.array_equal(machine.score(xor.x_test), sums)
    assert np.mean(machine.predict(xor.x_test) == xor.y_test) > 0.95


def test_convolutional_literals_are_in_that_librarys_order():
    x = samples.random_bytes("colour", 200, 4, 5, 2) & 1
    machine = compat.MultiClassConvolutionalTsetlinMachine2D(10, 8, 3, (2, 3), max_weight=4)
    machine.fit(x, x[:, 1, 2, 1] & x[:, 2, 3, 0], epochs=5)

    assert (machine.number_of_features, machine.number_of_patches) == (2 * (2 + 2 + 2 * 3 * 2), 9)
    includes = included(machine, 2, machine.number_of_features)
    outputs = False
    for top, left in np.ndindex(3, 3):
        position = np.tile(np.concatenate([top > np.arange(2), left > np.arange(2)]), (len(x), 1))
        outputs |= fires(includes, np.hstack([position, x[:, top : top + 2, left : left + 3].reshape(len(x), -1)]))
    assert 0 < outputs.mean() < 1
    assert np.array_equal(machine.transform(x), outputs.reshape(len(x), -1))


def test_loop_equals_one_fit_and_keeps_one_job(xor, tmd, tmctl, monkeypatch):
    whole, stepwise = (compat.MultiClassTsetlinMachine(20, 15, 3.9) for _ in range(2))
    whole.fit(xor.x_train, xor.y_train, epochs=4)
    expected = whole.score(xor.x_test)
    monkeypatch.setenv("TMD_SOCKET", str(tmd.socket))
    np.random.seed(1)

    for _ in range(4):
        stepwise.fit(xor.x_train, xor.y_train, epochs=1, incremental=True)
        scores = stepwise.score(xor.x_test)

    assert np.array_equal(scores, expected)
    assert len(tmctl("jobs").lines) == 1
    stored = pickle.dumps(stepwise)
    monkeypatch.undo()
    assert np.array_equal(pickle.loads(stored).score(xor.x_test), expected)


def test_class_without_examples_keeps_its_number(xor):
    machine = compat.MultiClassTsetlinMachine(40, 5, 3.9)
    machine.fit(xor.x_train, xor.x_train[:, 0] * 2, epochs=10)

    assert machine.score(xor.x_test).shape == (3, 400)
    assert np.mean(machine.predict(xor.x_test) == xor.x_test[:, 0] * 2) > 0.9


def test_without_negated_literals(xor):
    machine = compat.MultiClassTsetlinMachine(10, 5, 3.9, append_negated=False)
    machine.fit(xor.x_train, xor.y_train, epochs=2)

    assert machine.number_of_features == 12 and included(machine, 2, 12).any()
    with pytest.raises(IndexError):
        machine.ta_action(0, 0, 12)


def test_binary_machine(xor):
    machine = compat.TsetlinMachine(40, 10, 3.9)
    machine.fit(xor.x_train, xor.y_train, epochs=30)

    assert np.mean(machine.predict(xor.x_test) == xor.y_test) > 0.95


def test_regression_machine(xor):
    machine = compat.RegressionTsetlinMachine(100, 500, 2.75, max_weight=255)
    machine.fit(xor.x_train, xor.x_train[:, :3] @ [100, 200, 400], epochs=30)

    assert np.abs(machine.predict(xor.x_test) - xor.x_test[:, :3] @ [100, 200, 400]).mean() < 50


def test_what_it_cannot_do_is_refused_by_name(xor):
    with pytest.raises(ValueError, match="number_of_state_bits"):
        compat.MultiClassTsetlinMachine(20, 15, 3.9, number_of_state_bits=10)
    for value in 255, 256, -1, 0.5:
        with pytest.raises(ValueError, match=f"only 0 and 1, but row 0 has {value}"):
            compat.MultiClassTsetlinMachine(20, 15, 3.9).fit(np.full((4, 3), value), [0, 1, 0, 1])
