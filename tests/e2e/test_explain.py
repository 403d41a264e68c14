"""`tmctl rules` and `tmctl explain`: what they say must be readable, and true of the data."""

import re
import struct
import zlib

import numpy as np
import pytest

import exported
import samples
import subjects
from subjects import SMALL

XOR_TERMS = {("x1 AND x2", "0"), ("NOT x1 AND NOT x2", "0"), ("x1 AND NOT x2", "1"), ("NOT x1 AND x2", "1")}


@pytest.fixture
def table(shared_tmctl, tmp_path):
    subject = subjects.table(tmp_path)
    shared_tmctl("train", *subject.arguments("classify", tmp_path), *SMALL)
    return subject


def test_the_top_rules_of_noisy_xor_are_its_four_terms(shared_tmctl, tmp_path):
    """With 40% of the labels flipped, some seeds miss a term, so most of five must find all four."""
    data = samples.noisy_xor(tmp_path)
    recipe = ["--clauses", 10, "-T", 15, "-s", 3.9, "--no-boost", "--max-weight", 1, "--epochs", 200, "--threads", 1]
    found = []
    for seed in range(1, 6):
        shared_tmctl("train", *data.train, *recipe, "--seed", seed, "--device", "cpu", "-o", "model.tm")
        for measured in [[], ["--data", *data.evaluate]]:
            rules = shared_tmctl("rules", "model.tm", "--top", 4, *measured).events("rule")
            found.append({(rule["text"], rule["class"]) for rule in rules} == XOR_TERMS)
        assert all(rule["right"] == 1 for rule in rules if (rule["text"], rule["class"]) in XOR_TERMS)
    assert sum(found[::2]) >= 3 and sum(found[1::2]) >= 3


def test_rules_are_merged_and_in_the_users_terms(shared_tmctl, table):
    rules = shared_tmctl("rules", "model.tm").events("rule")
    assert len({repr(rule["conditions"]) for rule in rules}) == len(rules)
    for rule in rules:
        named = [(condition["column"], condition.get("part")) for condition in rule["conditions"]]
        assert 0 < len(named) == len(set(named))
        assert all(one["above"] < one["at_most"] for one in rule["conditions"] if {"above", "at_most"} <= set(one))
    page = shared_tmctl("rules", "model.tm", "--top", 0, json=False).stdout
    assert len(page.splitlines()) == len(rules)
    for wanted in [r"side = left", r"\d <= rooms <= \d", r"size <= \S+ or missing", r" in \{", r"sold \S+ 20\d\d-"]:
        assert re.search(wanted, page), wanted
    assert "side !=" not in page
    assert re.fullmatch(r".* -> class !?= \w+ \(weight -?\d+\)", page.splitlines()[0])


def test_covers_and_right_are_true_of_the_data(shared_tmctl, tmp_path, device):
    subject = subjects.text(tmp_path)
    shared_tmctl("train", *subject.arguments("multilabel", tmp_path), *SMALL)
    labels = subject.scores[subjects.ROWS :, None] > [0.3, 0.6, 2]
    labels[:, 2] = subject.scores[subjects.ROWS :] < 0.5
    np.save(tmp_path / "new.npy", labels.astype(np.uint8))
    names = shared_tmctl("inspect", "model.tm").done["classes"]
    options = ["--data", subject.test, "--labels", "new.npy", "--class", names[1], "--top", 10, "--device", device]
    rules = shared_tmctl("rules", "model.tm", *options).events("rule")
    assert [rule["class"] for rule in rules] == [names[1]] * 10
    for rule in rules:
        fires = [all(exported.cell_meets(one, row["review"]) for one in rule["conditions"]) for row in subject.examples]
        assert rule["covers"] == pytest.approx(np.mean(fires))
        assert rule["right"] == pytest.approx(np.mean(labels[fires, 1] == (rule["weight"] > 0)))


def test_the_page_of_an_explanation_adds_up(shared_tmctl, table):
    (facts,) = shared_tmctl("explain", "model.tm", table.test, "--row", 2, "--class", "MID").events("explanation")
    assert facts["class"] == "mid" and facts["prediction"] != facts["runner_up"]
    assert sum(abs(column["share"]) for column in facts["columns"]) == pytest.approx(1)

    page = shared_tmctl("explain", "model.tm", table.test, "--row", 2, "--class", "mid", "--top", 1, json=False).stdout
    *parts, total = np.array(re.findall(r"^ +([+-]\d+) +([+-]\d+)  ", page, re.MULTILINE), int)
    assert len(parts) > 2 and sum(parts).tolist() == total.tolist() == list(facts["votes"].values())


def test_a_column_is_worth_the_lead_less_its_mean_over_the_columns_values(shared_tmctl, table, tmp_path):
    subjects.write_table(tmp_path / "two.csv", [table.examples[0] | {"side": side} for side in ("left", "right")])
    (facts,) = shared_tmctl("explain", "model.tm", "two.csv", "--row", 1).events("explanation")
    rows = shared_tmctl("predict", "model.tm", "two.csv", "--votes").events("prediction")
    leads = [int(row[f"votes_{facts['class']}"]) - int(row[f"votes_{facts['rival']}"]) for row in rows]
    worth = {column["name"]: column["votes"] for column in facts["columns"]}
    assert worth["side"] == leads[0] - np.mean(leads) != 0


def test_inspect_shows_the_options_that_make_the_model_again(shared_tmctl, tmp_path):
    subject = subjects.text(tmp_path)
    data = [*subject.arguments("classify", tmp_path)[:3], "--text", "review", "--epochs", 4, "--device", "cpu"]
    shared_tmctl("train", *data, "--max-features", 20, "--validation", 0.3, "--penalty", 2, "-o", "model.tm")
    shown = re.search("^settings +(.*)", shared_tmctl("inspect", "model.tm", json=False).stdout, re.MULTILINE)[1]
    shared_tmctl("train", *data, *shown.split(), "-o", "again.tm")
    assert (tmp_path / "again.tm").read_bytes() == (tmp_path / "model.tm").read_bytes()
    refused = shared_tmctl("train", *data, "--from", "model.tm", "--max-features", 30, "-o", "more.tm", status=2)
    assert "--max-features" in refused.done["error"]


def test_a_word_is_worth_what_the_lead_loses_without_it(shared_tmctl, tmp_path):
    shared_tmctl("train", *subjects.text(tmp_path).arguments("regress", tmp_path), *SMALL)
    subjects.write_table(tmp_path / "two.csv", [{"review": "great unheard film"}, {"review": "unheard film"}])
    whole, less = (shared_tmctl("explain", "model.tm", "two.csv", "--row", n).events("explanation")[0] for n in (1, 2))
    worth = {word["name"]: word["votes"] for word in whole["words"]}
    assert worth["great"] == sum(whole["votes"].values()) - sum(less["votes"].values()) > 0


def read_png(path):
    content = path.read_bytes()
    assert content[:8] == b"\x89PNG\r\n\x1a\n"
    width, height = struct.unpack(">II", content[16:24])
    assert len(zlib.decompressobj().decompress(content[content.index(b"IDAT") + 4 :])) > width
    return width, height


def test_patches_are_drawn(shared_tmctl, tmp_path, images):
    shared_tmctl("train", *images.train, "--patch", "4x4", *SMALL)
    for rule in shared_tmctl("rules", "model.tm").events("rule"):
        drawn = [["."] * 4 for _ in range(4)]
        for one in (one for one in rule["conditions"] if "pixel" in one):
            drawn[one["pixel"][0]][one["pixel"][1]] = "#" if "above" in one else "o"
        assert rule["pattern"] == ["".join(row) for row in drawn]
    page = shared_tmctl("rules", "model.tm", "--top", 1, json=False).stdout
    assert re.fullmatch(r"pattern \d+, top [\d-]+, left [\d-]+ -> class .*\n(   ( [#o.]){4}\n){4}", page)

    done = shared_tmctl("explain", "model.tm", images.evaluate[0], "--row", 1, "-o", "why.PNG").done
    assert (
        done["prediction"]
        == shared_tmctl("predict", "model.tm", images.evaluate[0]).events("prediction")[0]["prediction"]
    )
    assert read_png(tmp_path / "why.PNG") == (700, 280)


def test_control_characters_never_reach_the_terminal(shared_tmctl, tmp_path):
    rows = [{"a\x1b[2J": f"\u202e{n % 2}\x9b", "y": f"\x07{n % 2}"} for n in range(40)]
    shared_tmctl("train", subjects.write_table(tmp_path / "odd.csv", rows), "--target", "y", *SMALL)
    for command in [["rules", "model.tm"], ["explain", "model.tm", "odd.csv", "--row", 1]]:
        for result in [shared_tmctl(*command), shared_tmctl(*command, "-o", "-", json=False)]:
            assert "\\u001" in result.stdout and not re.search("[\x07\x1b\x9b\u202e]", result.stdout)


def test_bad_requests_name_their_cause(shared_tmctl, table):
    for command, cause in [
        (["explain", "model.tm", table.test, "--row", 81], "whose last row is 80"),
        (["explain", "model.tm", table.test], "needs --row"),
        (["explain", "model.tm", table.test, "--row", 1, "-o", "x.png"], "not trained on images"),
        (["rules", "model.tm", "--class", "huge"], 'has no "huge"'),
        (["rules", "model.tm", "--class", "huge", "--data", table.test], 'has no "huge"'),
        (["rules", "model.tm", "--labels", "labels.npy"], "--labels needs --data"),
        (["report", "model.tm"], "needs -o"),
    ]:
        assert cause in shared_tmctl(*command, status=2).done["error"]
