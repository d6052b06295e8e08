import json
import os

import pytest

from supervisor._child.formats import decoding, reading, sources
from supervisor._config.config import load_config
from supervisor._config.document import BadConfig
from supervisor._core.dataflow.flow import Flow
from supervisor._core.dataflow.policy import Role
from supervisor._core.limits import MAX_JSON_DEPTH, MIB
from supervisor._wire import items
from tests.core.dataflow.simulation import policy_of


def test_an_endless_line_is_refused(daemon):
    daemon.write('source.lines = "/dev/zero"')
    assert daemon.run() == 1
    assert "/dev/zero, line 1: the line is longer than the limit" in daemon.log


@pytest.mark.parametrize("piece", [4, 7, 50])
@pytest.mark.parametrize("end", ["", "\n3"])
def test_a_long_line_can_be_skipped(tmp_path, monkeypatch, piece, end):
    told = []
    monkeypatch.setattr(sources, "MAX_INPUT_LINE", 100)
    monkeypatch.setattr(decoding, "_CHUNK_BYTES", piece)
    monkeypatch.setattr(reading, "tell", lambda *note: told.append(note[4].split(", ")[1].partition(":")[0]))
    (path := tmp_path / "in").write_text(f"{'1' * 100}\n{'x' * 101}\n2\n{'x' * 999}{end}")
    assert list(sources.lines(str(path), reading.Reading(max_skipped=9))) == ["1" * 100, "2", *end.split()]
    assert told == ["line 2", "line 4"]


def test_json_goes_through_up_to_the_limit_and_is_skipped_past_it(daemon):
    lines = [f"{'[' * depth}1{']' * depth}" for depth in (MAX_JSON_DEPTH, MAX_JSON_DEPTH + 1, 600, 10**5)]
    (daemon.folder / "in.jsonl").write_text("\n".join(lines))
    daemon.resumable('jsonl = "in.jsonl", on_error = "skip"', "same")
    assert (daemon.run(), daemon.out.read_text()) == (0, lines[0] + "\n")
    assert [each["message"] for each in daemon.report["skipped"]] == [
        f"in.jsonl, line {number}: too deep: the limit is 450 levels" for number in (2, 3, 4)
    ]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("name = " + "[" * 5000 + "]" * 5000, "line 2: .* limit of 100 levels"),
        ("source.kwargs = " + "{a = " * 150 + "1" + "}" * 150, "line 2: .* limit of 100 levels"),
        ("a." * 10**6 + "a = 1", "line 2: .* limit of 100 levels"),
        ("[" + '"a" . ' * 10**5 + "a]", "line 2: .* limit of 100 levels"),
        ("seed = " + "9" * 10**5, "line 2: a number has too many digits"),
        ("grace = " + "9" * 400, "grace must be a finite number"),
    ],
    ids=range(6),
)
def test_a_deep_or_huge_file_is_refused_in_words(tmp_path, toml, message):
    (tmp_path / "job.toml").write_text(f"# a comment\n{toml}")
    with pytest.raises(BadConfig, match=message):
        load_config(str(tmp_path / "job.toml"))


def test_what_waits_for_a_file_sink_is_bounded_in_bytes():
    backlog = Flow([policy_of(Role.FILE_SINK, batch=4096)]).backlogs[0]
    backlog.wanted, line = 8192, bytes(MIB)
    while not backlog.full:
        backlog.add(items.chunk_of(line), 0)
    assert backlog.count == 32


def test_a_file_name_that_is_not_utf8_is_written_as_json_writes_it(daemon):
    name = os.fsdecode(b"caf\xe9.txt")
    (daemon.folder / name).touch()
    daemon.resumable('files = "*.txt"', 'call = "pathlib:PurePath"')
    assert (daemon.run(), daemon.run(), daemon.out.read_text()) == (0, 0, json.dumps(name) + "\n")


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to mount a small disk")
def test_a_full_disk_is_named_in_the_log_and_in_the_history(daemon):
    disk = daemon.root / "disk"
    disk.mkdir()
    daemon.env["STATE_DIRECTORY"] = f"{disk}/state"
    daemon.resumable("endless", sink=f'jsonl = "{disk}/out.jsonl"', top="")
    script = (
        'mount -t tmpfs -o size=1m small disk; "$@"; for each in history report; do "$1" "$2" "$3" $each "$5"; done'
    )
    assert daemon.run(through=["unshare", "--mount", "sh", "-c", script, "sh"]) == 0
    shown = (daemon.root / "stdout").read_text()
    assert f"No space left on device: '{disk}/out.jsonl'" in daemon.log
    assert (shown.count("No space left on device"), "killed" in shown) == (2, False)
