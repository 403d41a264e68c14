"""Bad options and files end with exit status 2 and their name, before a job can reach a device."""

import pytest

import samples

MACHINE = {"--clauses": 10, "-T": 10, "-s": 3, "--epochs": 1}


def refused(tmctl, *arguments):
    """Returns the message, having checked that nothing was trained or written."""
    result = tmctl("train", *arguments, "-o", "model.tm", status=2)
    assert not result.events("started") and not result.events("epoch")
    assert not list(tmctl.folder.glob("*model.tm*"))
    return result.stderr


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("-s", "nan"),
        ("-s", "inf"),
        ("-s", "0.5"),
        ("-T", "0"),
        ("-T", "1.5"),
        ("--clauses", "0"),
        ("--clauses", "-4"),
        ("--clauses", "99999999999999999999"),
        ("--clauses", "16777216"),
        ("--epochs", "ten"),
        ("--batch", "0"),
        ("--max-weight", "0"),
        ("--patch", "11x4"),
        ("--patch", "4x13"),
        ("--patch", "0x4"),
        ("--patch", "4x"),
        ("--device", "tpu"),
        ("--threads", "0"),
        ("--checkpoint-every", "-1"),
        ("--inject", "earthquake@1"),
        ("--no-such-option", "1"),
    ],
)
def test_bad_option_is_named(shared_tmctl, images, option, value):
    options = [word for pair in (MACHINE | {option: value}).items() for word in pair]

    assert option in refused(shared_tmctl, *images.train, *options)


def test_labels_and_examples_of_different_counts(shared_tmctl, images, tmp_path):
    samples.write_idx(tmp_path / "short.idx", images.y_train[:-1])

    message = refused(shared_tmctl, images.train[0], "--labels", "short.idx")

    assert all(word in message for word in ("short.idx", "599", "600"))


def test_test_images_of_another_size(shared_tmctl, images, tmp_path):
    samples.write_idx(tmp_path / "narrow.idx", images.x_test[:, :, :-1])

    assert "narrow.idx" in refused(shared_tmctl, *images.train, "--test", "narrow.idx", *images.test[2:])


@pytest.mark.parametrize("kept", [0, 10, -20], ids=["empty", "header", "tail"])
def test_truncated_file(shared_tmctl, images, tmp_path, kept):
    (tmp_path / "cut.gz").write_bytes(images.train[0].read_bytes()[:kept])

    assert "cut.gz" in refused(shared_tmctl, "cut.gz", *images.train[1:])


def test_missing_file(shared_tmctl):
    assert "nowhere.txt" in refused(shared_tmctl, "nowhere.txt")


def test_from_refuses_another_shape(shared_tmctl, xor):
    shared_tmctl("train", *xor.train, "--clauses", 10, "--epochs", 1, "-o", "start.tm")

    assert "--clauses" in refused(shared_tmctl, *xor.train, "--from", "start.tm", "--clauses", 12, "--epochs", 1)


def test_data_in_place_of_a_model(shared_tmctl, xor):
    assert xor.train[0].name in shared_tmctl("predict", xor.train[0], xor.evaluate[0], status=2).stderr


def test_a_refused_job_leaves_the_old_model(shared_tmctl, images, tmp_path):
    (tmp_path / "model.tm").write_text("last week's work")

    shared_tmctl("train", *images.train, "--patch", "99x99", "-o", "model.tm", status=2)

    assert (tmp_path / "model.tm").read_text() == "last week's work"
