"""Every export, and every explanation's sums, must give exactly what `tmctl predict` gives."""

import csv
import itertools
import re
import subprocess
from pathlib import Path

import pytest

import exported
import subjects

STORED = Path(__file__).parent / "stored"
MACHINES = {
    "classic": ["--clauses", 20, "-T", 15, "-s", 4],
    "coalesced": ["--clauses", 30, "-T", 20, "-s", 4],
    "fuzzy": ["--clauses", 10, "-T", 15, "-s", 20, "--tolerance", 4, "--budget", 12],
}
PAIRS = [
    pair
    for pair in itertools.product(MACHINES, ["classify", "multilabel", "regress"])
    if pair != ("coalesced", "regress")
]
# "colour" is convolutional. Every machine, task and kind of data is tried both with and without a refit.
CASES = [
    (data, machine, task, "--refit" if (row + column) % 2 else "--no-refit")
    for row, data in enumerate(["table", "text", "grey", "colour"])
    for column, (machine, task) in enumerate(PAIRS)
]


def train(tmctl, folder, subject, machine, task, *options):
    arguments = [*subject.arguments(task, folder), "--machine", machine, *MACHINES[machine], *options]
    tmctl("train", *arguments, "--epochs", 4, "--device", "cpu", "--threads", 1, "-o", "model.tm")


def predict(tmctl, folder, model, data):
    tmctl("predict", model, data, "--votes", "--device", "cpu", "-o", "predictions.csv")
    rows = list(csv.DictReader((folder / "predictions.csv").read_text().splitlines()))
    votes = [[int(row[key]) for key in row if key.startswith("votes_")] for row in rows]
    return [row["prediction"] for row in rows], votes


def check_ledger(explanation, votes):
    for name, total in explanation["votes"].items():
        listed = [*explanation["for"], *explanation["against"], explanation["rest"]]
        assert explanation["bias"][name] + sum(rule["adds"][name] for rule in listed) == total == votes[name]


@pytest.mark.parametrize(("data", "machine", "task", "refit"), CASES)
def test_exports_and_explanations_agree_with_predict(shared_tmctl, tmp_path, data, machine, task, refit):
    subject = subjects.make(data, tmp_path)
    train(shared_tmctl, tmp_path, subject, machine, task, refit, "--validation", 0)
    assert shared_tmctl("inspect", "model.tm").done["refit"] == (refit == "--refit")
    answers, votes = predict(shared_tmctl, tmp_path, "model.tm", subject.test)
    assert len({tuple(row) for row in votes}) > 5
    for form, name in [("json", "rules.json"), ("c", "model.c"), ("compact", "compact.tm")]:
        shared_tmctl("export", "model.tm", "--format", form, "-o", name)

    rules = exported.Rules(tmp_path / "rules.json")
    assert rules.votes(subject.examples).tolist() == votes
    assert [rules.answer(row) for row in votes] == answers
    assert exported.run_c(tmp_path / "model.c", subject.examples) == (answers, votes)
    assert predict(shared_tmctl, tmp_path, "compact.tm", subject.test) == (answers, votes)
    (explanation,) = shared_tmctl("explain", "compact.tm", subject.test, "--row", 7, "--top", 2).events("explanation")
    check_ledger(explanation, dict(zip(rules.outputs, votes[6], strict=True)))


@pytest.mark.parametrize("flags", [["-O2"], ["-O2", "-march=native"], ["-U__SSE2__", "-U__ARM_NEON"]])
def test_fuzzy_counts_agree_at_any_vector_width(shared_tmctl, tmp_path, flags):
    """Several blocks of rules, of which the last is short, and rules long enough to need the higher planes."""
    subject = subjects.images(tmp_path, "thermometer:3", 3)
    machine = ["--machine", "fuzzy", "--clauses", 99, "-T", 60, "-s", 100, "--tolerance", 12, "--budget", 40]
    shared_tmctl("train", *subject.arguments("classify", tmp_path), *machine, "--epochs", 2, "-o", "model.tm")
    shared_tmctl("export", "model.tm", "--format", "c", "-o", "model.c")
    sizes = dict(re.findall(r"#define (TM_GROUPS|TM_PLANES) (\d+)", (tmp_path / "model.c").read_text()))
    assert int(sizes["TM_GROUPS"]) > 32 and int(sizes["TM_PLANES"]) > 5
    expected = predict(shared_tmctl, tmp_path, "model.tm", subject.test)
    assert exported.run_c(tmp_path / "model.c", subject.examples, *flags) == expected


def test_the_c_file_needs_no_library_and_takes_a_prefix(shared_tmctl, tmp_path):
    train(shared_tmctl, tmp_path, subjects.table(tmp_path), "classic", "classify")
    shared_tmctl("export", "model.tm", "--format", "c", "-o", "model.c")
    flags = ["-std=c99", "-ffreestanding", "-fno-stack-protector", "-fno-pic", "-DTM_NAME(name)=house_##name"]
    subprocess.run(["cc", *flags, "-c", "model.c"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["nm", "--extern-only", "-j", "model.o"], cwd=tmp_path, text=True).split()
    assert symbols == [f"house_{name}" for name in ["booleanize", "column_names", "output_names", "predict", "votes"]]
    assert (tmp_path / "model.c").read_text().isascii()


def test_a_compact_export_is_refused_by_from_and_opens_in_safetensors(shared_tmctl, tmp_path, xor):
    shared_tmctl("export", STORED / "models" / "refit.tm", "--format", "compact", "-o", "small.tm")
    error = shared_tmctl("train", *xor.train, "--from", "small.tm", status=2).done["error"]
    assert "small.tm" in error and "compact" in error
    tensors = pytest.importorskip("safetensors.numpy").load_file(tmp_path / "small.tm")
    assert set(tensors) == {"weights", "refit_weights", "refit_bias", "includes"}


def test_rules_of_format_1_keep_their_meaning(shared_tmctl, tmp_path, xor):
    shared_tmctl("export", STORED / "models" / "full.tm", "--format", "json", "-o", "rules.json")
    stored, fresh = exported.Rules(STORED / "rules-1.json"), exported.Rules(tmp_path / "rules.json")
    assert stored.file.keys() <= fresh.file.keys()
    rows = [{str(place): bit for place, bit in enumerate(row, 1)} for row in xor.x_test[:50].tolist()]
    assert stored.votes(rows).tolist() == fresh.votes(rows).tolist()


@pytest.mark.parametrize("verb", [["rules"], ["report", "-o", "out"], ["export", "--format", "c", "-o", "out"]])
def test_a_damaged_model_is_refused_and_nothing_is_written(shared_tmctl, tmp_path, verb):
    (tmp_path / "cut.tm").write_bytes((STORED / "models" / "full.tm").read_bytes()[:-9])
    assert "cut.tm is cut short" in shared_tmctl(verb[0], "cut.tm", *verb[1:], status=2).done["error"]
    assert not (tmp_path / "out").exists()
