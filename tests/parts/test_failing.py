"""In parts, a failure is named, retried and skipped as it is by rows."""

import json

import pytest

from tests.fixtures.corpus import numbered

ALL = list(range(30))
WAYS = {"raise": "exception", "segfault": "signal", "hang": "timeout"}


def misbehaving(how, options="", call="misbehave"):
    return f'call = "jobs:{call}", kwargs.how = "{how}"' + ', timeout = "1s"' * (how == "hang") + options


@pytest.mark.parametrize("how", WAYS)
def test_a_failure_names_its_file_line_stage_and_item_and_can_be_replayed(corpus, how):
    (corpus.folder / "big").write_text("".join(json.dumps(row) + "\n" for row in numbered(-100, 100)))
    corpus.define("wrap", misbehaving(how), "same", source='jsonl = "big", part_size = 500')
    assert corpus.run() == 1
    cause = corpus.report["root_cause"]
    named = cause["kind"], cause["stage"], cause["place"], cause["item_index"], cause["item"]
    assert named == (WAYS[how], "misbehave", "big, line 126", 125, "{'n': 25, 'wrapped': True}")
    assert "in misbehave" in cause["traceback"]
    assert len(corpus.report["failures"]) == 1
    corpus.fix()
    assert corpus.command("replay").stdout == "{'wrapped': True, 'n': 25}\n"
    assert (corpus.run(), corpus.numbers()) == (0, list(range(-100, 100)))


@pytest.mark.parametrize("how", WAYS)
def test_a_skipped_call_is_kept_and_can_be_redone_once(corpus, how):
    corpus.define("wrap", misbehaving(how, ', on_error = "skip", retries = 1, kwargs.at = [25]'), "same")
    assert (corpus.run(), corpus.calls(), corpus.numbers()) == (0, ["25", "25"], [n for n in ALL if n != 25])
    (skipped,) = corpus.skipped()
    named = skipped["stage"], skipped["rows"], skipped["failure"]["place"], skipped["failure"]["kind"]
    assert named == ("misbehave", [{"n": 25, "wrapped": True}], "in/c.jsonl, line 6", WAYS[how])
    if how == "raise":
        assert (corpus.run("--only-skipped"), len(corpus.skipped())) == (0, 1)
    corpus.fix()
    assert (corpus.run("--only-skipped"), corpus.skipped(), corpus.numbers()) == (0, [], ALL)
    corpus.put("c.jsonl", numbered(20, 31))
    assert (corpus.run(), corpus.numbers()) == (0, list(range(31)))


@pytest.mark.parametrize(
    "stage",
    [misbehaving(how, ", retries = 1", "once") for how in ("raise", "segfault")]
    + ["ask_to_wait", misbehaving("segfault", ', retries = 1, recycle_above = "10GiB"', "once")],
)
def test_a_call_is_tried_again_with_its_item_as_it_was(corpus, stage):
    corpus.define(stage)
    assert (corpus.run(), len(corpus.calls()), corpus.numbers()) == (0, 1, ALL)


@pytest.mark.parametrize("how", ["raise", "segfault"])
def test_only_the_guilty_item_of_a_list_is_skipped(corpus, how):
    corpus.define(misbehaving(how, ', batch = 4, unbatch = true, on_error = "skip"', "misbehave_in_list"))
    assert (corpus.run(), corpus.numbers()) == (0, [n for n in ALL if n != 25])
    assert [(each["place"], each["item"]) for each in corpus.report["skipped"]] == [
        ("in/c.jsonl, line 6", "[{'n': 25}]")
    ]


def test_skips_have_one_budget_and_an_outage_skips_nothing(corpus):
    corpus.define(misbehaving("raise", ', kwargs.at = [1, 11, 21], on_error = "skip", max_skipped = 2, workers = 2'))
    assert corpus.run() == 1
    corpus.define('call = "jobs:down", on_error = "skip", outage_after = 15', sink='jsonl = "out/{part}.jsonl"')
    assert (corpus.run(), "taken for an outage" in corpus.report["root_cause"]["traceback"]) == (1, True)
    assert (corpus.skipped(), "b.jsonl" in corpus.shards()) == ([], False)


def test_a_row_that_does_not_fit_is_the_sinks_failure(corpus):
    corpus.define("text_at_25", sink='parquet = "out/{part}.parquet"')
    assert corpus.run() == 1
    cause = corpus.report["root_cause"]
    assert (cause["stage"], cause["place"], cause["item"]) == ("sink", "in/c.jsonl, line 6", "{'n': 'text'}")
    corpus.define("text_at_25", sink='parquet = "out/{part}.parquet", on_error = "skip"')
    assert (corpus.run(), corpus.numbers(), len(corpus.skipped())) == (0, [n for n in ALL if n != 25], 1)


def test_a_stage_that_cannot_start_is_named(corpus):
    corpus.define("same", 'call = "jobs:Scale", workers = 2, kwargs.by = -1')
    assert (corpus.run(), corpus.report["root_cause"]["stage"]) == (1, "Scale")
    corpus.define("nowhere")
    assert (corpus.run(), "jobs has no 'nowhere'" in corpus.log) == (2, True)
