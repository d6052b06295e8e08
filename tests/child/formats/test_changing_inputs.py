import gzip
import io
import os
import random
import shutil
import subprocess
import sys
import tempfile
from itertools import islice

import pytest

from supervisor._child.formats import csv_reader, input_file, sources
from supervisor._child.formats.input_file import InputChanged
from supervisor._child.formats.parquet import parquet_reader
from supervisor._child.formats.reading import Reading

pyarrow = pytest.importorskip("pyarrow", reason="needs pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def words(seed, count=4000):
    numbers = random.Random(seed)
    return [numbers.randbytes(40).hex() for _ in range(count)]


def as_lines(values):
    return "".join(f"{each}\n" for each in values).encode()


def as_parquet(values):
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "row_group_size": 500}
    parquet.write_table(pyarrow.table({"v": values}), data := io.BytesIO(), **options)
    return data.getvalue()


OLD, NEW = words(1), words(2)
FORMATS = {
    "lines": (sources.lines, as_lines),
    "jsonl": (sources.jsonl, lambda values: as_lines(f'"{each}"' for each in values)),
    "gzip": (sources.lines, lambda values: gzip.compress(as_lines(values), 0, mtime=0)),
    "csv": (csv_reader.rows, lambda values: as_lines(["v", *values])),
    "parquet": (parquet_reader.rows, as_parquet),
}


def values_in(path, name="lines"):
    items = FORMATS[name][0](str(path), Reading(max_skipped=10**6))
    return (each["v"] if isinstance(each, dict) else each for each in items)


def overwrite(path, data):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


HARM = {
    "emptied": lambda path, encode: path.write_bytes(b""),
    "cut ahead": lambda path, encode: os.truncate(path, path.stat().st_size - 81),
    "same size": lambda path, encode: overwrite(path, encode(NEW)),
    "larger": lambda path, encode: path.write_bytes(encode(NEW * 2)),
    "its end": lambda path, encode: overwrite(path, encode(OLD[:3000] + NEW[3000:])),
}


@pytest.mark.parametrize("pattern", ["b", "*"])
@pytest.mark.parametrize("harm", HARM)
@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_cut_or_overwritten_gives_no_wrong_row(tmp_path, name, harm, pattern):
    encode = FORMATS[name][1]
    for each in "ab":
        (tmp_path / each).write_bytes(encode(OLD))
    values = values_in(tmp_path / pattern, name)
    given = [next(values)]
    HARM[harm](tmp_path / "b", encode)
    with pytest.raises(InputChanged, match=f"{tmp_path}/b was cut or overwritten"):
        given.extend(values)
    assert given == OLD[: len(given)]


@pytest.mark.parametrize("name", FORMATS)
def test_two_rows_that_change_far_from_the_reader_are_not_mixed(tmp_path, name):
    encode = FORMATS[name][1]
    (path := tmp_path / "in").write_bytes(encode(OLD))
    values = values_in(path, name)
    given = list(islice(values, 300))
    overwrite(path, encode([*OLD[:200], NEW[0], *OLD[201:2500], NEW[1], *OLD[2501:]]))
    with pytest.raises(InputChanged):
        given.extend(values)
    assert given == OLD[: len(given)]


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_touched_replaced_and_removed_is_read_as_it_was(tmp_path, name):
    encode = FORMATS[name][1]
    (path := tmp_path / "in").write_bytes(encode(OLD))
    (tmp_path / "new").write_bytes(encode(NEW))
    values, given = values_in(path, name), []
    for change in (path.touch, lambda: shutil.move(tmp_path / "new", path), path.unlink):
        given += islice(values, 1000)
        change()
    assert [*given, *values] == OLD


@pytest.mark.parametrize("name", ["lines", "gzip"])
def test_what_is_appended_is_read(tmp_path, name):
    encode = FORMATS[name][1]
    (path := tmp_path / "in").write_bytes(encode(OLD))
    values = values_in(path, name)
    first = next(values)
    append(path, encode(NEW))
    assert [first, *values] == OLD + NEW


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_log_that_always_grows_is_not_read_over_and_over_but_is_checked(tmp_path, monkeypatch, is_edited):
    sizes, pread = [], os.pread
    monkeypatch.setattr(input_file, "_FREE_REREADING", 0)
    monkeypatch.setattr(os, "pread", lambda file, size, at: sizes.append(size) or pread(file, size, at))
    (path := tmp_path / "in").write_bytes(as_lines(OLD * 20))
    values = values_in(path)
    for _ in range(79):
        assert len(list(islice(values, 1000))) == 1000
        append(path, b"more\n")
    if is_edited:
        overwrite(path, as_lines(OLD[:200] + NEW[:1]))
        with pytest.raises(InputChanged):
            list(values)
    else:
        assert list(values) == OLD[-1000:] + ["more"] * 79
    assert sum(sizes) < 4 * path.stat().st_size


def test_half_a_line_is_left_out_while_its_writer_has_the_file_open(tmp_path, caplog):
    with (path := tmp_path / "in").open("wb", buffering=0) as file:
        file.write(b"one\ntw")
        assert list(values_in(path)) == ["one"]
    assert "in, line 2 is left out" in caplog.text
    assert list(values_in(path)) == ["one", "tw"]


@pytest.mark.parametrize(("last", "values"), [(b'{"v": 2}', [1, 2]), (b'{"v": 2', [1]), (b"2", [1])])
def test_a_json_value_that_cannot_go_on_needs_no_line_end(tmp_path, last, values):
    with (path := tmp_path / "in").open("wb", buffering=0) as file:
        file.write(b"1\n" + last)
        assert list(values_in(path, "jsonl")) == values


def test_a_temporary_file_as_standard_input_is_read_to_its_end():
    code = "from supervisor._child.formats.sources import lines; print(*lines('-'))"
    with tempfile.TemporaryFile() as file:
        file.write(b"one\ntwo")
        file.seek(0)
        assert subprocess.check_output([sys.executable, "-c", code], stdin=file) == b"one two\n"


def test_half_a_line_is_left_out_if_the_file_has_grown(tmp_path, caplog):
    (path := tmp_path / "in").write_bytes(b"v\n" + b"one\n" * 99)
    values = values_in(path, "csv")
    assert next(values) == "one"
    append(path, b"two\nthr")
    assert (list(values), "in, line 102 is left out" in caplog.text) == (["one"] * 98 + ["two"], True)
