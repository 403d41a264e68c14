"""A client can be written from proto/tmd.proto alone, and libtmclient survives a connection that breaks anywhere."""

from collections import Counter

import pytest

import relay
import wire

SETTINGS = {"clauses": 20, "T": 10, "s": 3.9, "epochs": 20}
ARGUMENTS = [f"--{name}={value}" for name, value in SETTINGS.items()]


def test_a_client_made_from_the_schema_gets_the_model_that_tmctl_gets(shared_tmd, shared_tmctl, xor, tmp_path):
    client = wire.Client(shared_tmd)
    job = client.submit("train", client.upload(xor.train[0].read_bytes()), **SETTINGS)
    model = client.download(client.wait(job).output.handle)
    assert [event.epoch for event in client.events(job, "EPOCH")] == list(range(1, 21))
    shared_tmctl("train", *xor.train, *ARGUMENTS, "-o", "m.tm")
    assert model == (tmp_path / "m.tm").read_bytes()


@pytest.mark.parametrize(
    ("kind", "field", "content"),
    [
        ("Event", "type", b"\x08\x63\x10\x01"),
        ("Error", "code", b"\x08\x63\x12\x00"),
        ("Job", "state", b"\x08\x01\x10\x63\x18\x01"),
        ("Device", "health", b"\x0a\x00\x10\x63"),
    ],
    ids=range(4),
)
def test_an_enum_value_of_a_later_release_reads_as_unknown(kind, field, content):
    message = wire.message_class(kind).FromString(content)
    assert message.IsInitialized() and wire.name_of(message, field) == "UNKNOWN"


def test_a_connection_cut_at_every_stage_doubles_nothing_and_misses_nothing(tmd, tmctl, xor, tmp_path):
    # The job reply that is cut is the one to the submit. The model is large enough to come in several chunks.
    cuts = {("Request.upload", 1), ("Reply.blob", 1), ("Reply.job", 1), ("Reply.chunk", 2)}
    cuts |= {("Reply.event", count) for count in (1, 4, 6)}
    passed = Counter()

    def cut(message):
        key = relay.name_of(message)
        passed[key] += 1
        planned = (key, passed[key]) in cuts
        cuts.discard((key, passed[key]))
        return planned

    train = "train", *xor.train, "--clauses", 12000, "-T", 100, "-s", 3.9, "--epochs", 3
    with relay.Relay(tmd, cut) as between:
        result = tmctl(*train, "--socket", between.socket, "-o", "cut.tm")

    assert not cuts
    assert [line["job"] for line in tmctl("jobs").lines] == [result.job]
    numbers = [line["number"] for line in result.lines if "number" in line]
    assert numbers == list(range(1, len(numbers) + 1))
    tmctl("fetch", result.job, "-o", "whole.tm")
    assert (tmp_path / "cut.tm").read_bytes() == (tmp_path / "whole.tm").read_bytes()


def test_content_is_sent_only_once(shared_tmd, shared_tmctl, xor):
    shared_tmctl("train", *xor.train, *ARGUMENTS)
    seen = []
    with relay.Relay(shared_tmd, lambda message: seen.append(relay.name_of(message))) as between:
        shared_tmctl("train", *xor.train, *ARGUMENTS, "--socket", between.socket)
    assert "Request.submit" in seen and "Request.upload" not in seen


def test_a_damaged_download_leaves_the_old_file_alone(shared_tmd, shared_tmctl, xor, tmp_path):
    def damage(message):
        if relay.name_of(message) == "Reply.chunk":
            message.chunk.data = message.chunk.data[::-1]

    (tmp_path / "m.tm").write_text("old")
    with relay.Relay(shared_tmd, damage) as between:
        result = shared_tmctl("train", *xor.train, *ARGUMENTS, "--socket", between.socket, "-o", "m.tm", status=1)
    assert "damaged" in result.done["error"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m.tm": "old"}
