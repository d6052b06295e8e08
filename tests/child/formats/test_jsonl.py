import datetime
import json
import os
import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest

from supervisor._child.formats.sinks.jsonl import NotJSON, encode
from supervisor._child.formats.sinks.jsonl_writer import Lines
from supervisor._child.formats.sinks.writing import Sink
from supervisor._core.dataflow.writes import Written


@dataclass
class Row:
    path: Path
    score: float | None


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (None, None),
        ("two\nlines, null", "two\nlines, null"),
        (10**30, 10**30),
        (Row(Path("a/é.jpg"), None), {"path": "a/é.jpg", "score": None}),
        ({Path("a"): datetime.date(2024, 2, 29)}, {"a": "2024-02-29"}),
        (datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.UTC), "2024-02-29T12:00:00Z"),
        ([numpy.float64(0.5), numpy.int8(3), numpy.bool_(True), numpy.str_("x")], [0.5, 3, True, "x"]),
        ({numpy.int64(1): numpy.eye(2, dtype="f4"), "x": None}, {"1": [[1, 0], [0, 1]], "x": None}),
        (numpy.longdouble(2), 2),
        (numpy.datetime64("2024-02-29T00:00:00", "ns"), "2024-02-29T00:00:00.000000000"),
        (
            numpy.array([[1000, 5], [-86401 * 10**9 - 1500, "NaT"]], "m8[ns]"),
            [["PT0.000001S", "PT0.000000005S"], ["-P1DT1.000001500S", None]],
        ),
        (range(2), [0, 1]),
        ({True: 1, numpy.False_: 2, None: {"a": 3}.values()}, {"true": 1, "false": 2, "null": [3]}),
    ],
)
def test_results_are_written_as_users_expect(result, expected):
    line = encode(result)
    assert line.index(b"\n") == len(line) - 1
    assert json.loads(line) == expected


LOOP: list = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (float("nan"), "result is nan"),
        ({"loss": [1.0, None, float("-inf")]}, "result['loss'][2] is -inf"),
        ([Row(Path("a"), float("nan"))], "result[0]['score'] is nan"),
        (numpy.array([1, numpy.nan], dtype="f4"), "result[1] is nan"),
        ({float("inf")}, "result[0] is inf"),
        ({"a": object()}, "value of type object"),
        (1j, "value of type complex"),
        ({(1, 2): 3}, "a key or value of type tuple"),
        (["\udce9", float("nan")], "result[1] is nan"),
        (LOOP, "contains itself"),
    ],
)
def test_what_json_cannot_hold_is_an_error(result, message):
    with pytest.raises(NotJSON, match=re.escape(message)):
        encode(result)


def test_writer_makes_folders_and_replaces_the_file(tmp_path):
    path = tmp_path / "a/b/out.jsonl"
    for lines in ([b"1\n", b"2\n"], [b"3\n"]):
        writer = Sink(str(path), Written(), None, Lines)
        assert writer(lines).written.size == path.stat().st_size
        writer.close()
    assert path.read_bytes() == b"3\n"


def test_writer_tells_of_a_closed_pipe():
    reader, descriptor = os.pipe()
    os.close(reader)
    writer = Sink(descriptor, Written(), None, Lines)
    assert not writer([b"1\n"]).has_reader
    writer.close()


def test_results_on_a_terminal_stay_text():
    result = "é\x1b[2J\x9b2J\u202e"
    ours, theirs = os.openpty()
    with closing(Sink(theirs, Written(), None, Lines)) as writer, open(ours, "rb") as terminal:
        writer([encode(result)])
        shown = terminal.readline().decode().rstrip()
    assert (shown.isprintable(), json.loads(shown)) == (True, result)
