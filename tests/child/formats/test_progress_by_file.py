"""Passes over files that change in between, with the supervisor's side in this process."""

import gzip
import io
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._child.formats import committed_files, csv_reader, decoding, reading, sources
from supervisor._child.formats.parquet import parquet_reader
from supervisor._child.formats.reading import BadInput, Bookmark, Reading
from supervisor._daemon.resume.positions import Positions
from supervisor._wire import notes
from supervisor._wire.named import BadName

parquet = pytest.importorskip("pyarrow.parquet", reason="needs pyarrow")
pyarrow = pytest.importorskip("pyarrow")


class Job:
    def __init__(self, folder, read=sources.jsonl, start=Bookmark()):  # noqa: B008
        self.folder, self.read, self.start = folder, read, start
        self.position, self.files, self.skips, self.opened = start.items, {}, [], []

    def run(self, *commits, max_skipped=99, settings=""):
        """Returns the items that it commits: so many at a time, or else all."""
        positions, self.skips, self.opened = Positions(), [], []

        def tell(*note):
            positions.hear(note)
            self.skips += [note[4].removeprefix(f"{self.folder}/")] if note[0] == notes.MALFORMED else []
            self.opened += [note[2][0]] if note[0] == notes.LINES else []

        bookmark = self.start._replace(items=self.position, files=self.files.values, settings=settings)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(reading, "tell", tell)
            items = list(self.read(f"{self.folder}/*", Reading(bookmark, max_skipped)))
        for step in commits or [len(items)]:
            self.position = min(self.position + step, bookmark.items + len(items))
            for file in positions.take_progress(self.position):
                self.files.pop(file.earlier_name, None)
                self.files[file.name] = file
        return items[: self.position - bookmark.items]


@pytest.fixture(autouse=True, scope="module")
def _every_file_has_a_version():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(committed_files, "_COARSEST_TIME", -(10**12))  # each change below also changes the size
        yield


@given(st.data())
def test_each_row_comes_once_whatever_is_added_appended_cut_mended_or_taken_away(tmp_path_factory, data):
    job, numbers = Job(tmp_path_factory.mktemp("in")), count()
    texts, given_out, lost = {}, [], set()
    kinds = st.lists(st.sampled_from(["{}\n", "{}\r\n", "\n", " \n", "[{}\n"]), max_size=6)

    def numbers_in(text):
        return {int(line) for line in text.split() if line.isdigit()}

    def save(name, *, is_cut=False):
        rest = gzip.compress(b"\n")[:-5] if is_cut else b""
        (job.folder / name).write_bytes(gzip.compress(texts[name].encode(), 0) + rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_CHUNK_BYTES", data.draw(st.integers(4, 30)))
        for _ in range(4):
            for name, change in data.draw(st.dictionaries(st.sampled_from("abcd"), st.integers(0, 4))).items():
                if change:
                    texts[name] = texts.get(name, "") + "".join(each.format(next(numbers)) for each in data.draw(kinds))
                    save(name, is_cut=change == 1)
                elif name in texts and (job.folder / name).exists():
                    (job.folder / name).unlink()
            given_out += job.run(*data.draw(st.lists(st.integers(0, 4), max_size=3)))
        for name in texts:
            save(name) if (job.folder / name).exists() else lost.update(numbers_in(texts[name]) - set(given_out))
        given_out += job.run()
        assert (sorted(given_out), job.run()) == (sorted(numbers_in("".join(texts.values())) - lost), [])


def test_a_change_in_what_is_done_is_refused_before_any_new_row(tmp_path):
    job = Job(tmp_path)
    (tmp_path / "b").write_text("1\n2\n3\n")
    assert job.run(2) == [1, 2]
    (tmp_path / "a").write_text("0\n")
    for content in (b"1\n22\n3\n", b"1\n", gzip.compress(b"1\n2\n3\n", 0)[:17]):
        (tmp_path / "b").write_bytes(content)
        with pytest.raises(BadName, match="/b has changed in the part that is done, up to line 2"):
            job.run()
        assert f"{tmp_path}/a" not in job.opened
    (tmp_path / "b").write_text("1\n2\n33\n")
    assert job.run() == [33, 0]


def test_a_finished_file_is_read_again_only_if_it_or_the_settings_have_changed(tmp_path):
    job = Job(tmp_path)
    for name in "ab":
        (tmp_path / name).write_text(f'"{name}"\n')
    assert (job.run(), job.run(), job.opened) == (["a", "b"], [], [])
    (tmp_path / "a").write_text('"a"\n"c"\n')
    assert (job.run(), set(job.opened)) == (["c"], {f"{tmp_path}/a"})
    assert (job.run(settings="other"), len(set(job.opened))) == ([], 2)


def test_a_torn_last_line_of_any_file_is_done_once_it_is_whole(tmp_path):
    job = Job(tmp_path)
    (tmp_path / "a").write_text("1\n[2,")
    (tmp_path / "b").write_text("3\n")
    assert (job.run(), len(job.skips), job.run(), len(job.skips)) == ([1, 3], 1, [], 1)
    (tmp_path / "a").write_text("1\n[2,2]\n")
    assert (job.run(), job.skips) == ([[2, 2]], [])


def test_a_line_that_was_still_being_written_is_done_though_the_file_has_not_changed(tmp_path):
    job = Job(tmp_path)
    with open(tmp_path / "a", "w") as file:
        print("1\n2", end="", file=file, flush=True)
        assert job.run() == [1]
    assert job.run() == [2]


def test_a_file_is_known_under_another_name_but_not_by_its_first_line_alone(tmp_path, caplog):
    job = Job(tmp_path)
    (tmp_path / "a").write_text("1\n2\n3\n")
    assert job.run(2) == [1, 2]
    (tmp_path / "a").unlink()
    (tmp_path / "b").write_text("1\n5\n6\n")
    (tmp_path / "c.gz").write_bytes(gzip.compress(b"1\n2\n3\n"))
    (tmp_path / "d").write_text("1\n2\n")
    assert (job.run(), job.run()) == ([1, 5, 6, 3, 1, 2], [])
    assert f"{tmp_path}/c.gz is taken for {tmp_path}/a, which is gone" in caplog.text


def as_parquet(numbers):
    table = pyarrow.table({"n": numbers})
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True, "row_group_size": 2048}
    parquet.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


NUMBERS = list(range(5000))
TEXT = "".join(f"{number}\n" for number in ["n", *NUMBERS]).encode()
PACKED, TABLE = gzip.compress(TEXT), as_parquet(NUMBERS)


@pytest.mark.parametrize(
    ("read", "whole", "damaged", "has_some"),
    [
        (csv_reader.rows, PACKED, PACKED[:5000], True),
        (csv_reader.rows, TEXT, TEXT.replace(b"\n700\n", b'\n"700\n'), True),
        (parquet_reader.rows, TABLE, TABLE[:-9], False),
        (parquet_reader.rows, TABLE, b"", False),
        (parquet_reader.rows, TABLE, TABLE.replace((3000).to_bytes(8, "little"), bytes(8)), True),
    ],
    ids=["cut archive", "unclosed quote", "no footer", "empty", "bad page"],
)
def test_the_rest_of_a_damaged_file_is_one_skip_and_is_done_when_it_is_mended(tmp_path, read, whole, damaged, has_some):
    job = Job(tmp_path, read)
    (tmp_path / "a").write_bytes(damaged)
    (tmp_path / "b").write_bytes(whole)
    with pytest.raises(BadInput, match="/a, "):
        job.run(max_skipped=0)
    first = [int(row["n"]) for row in job.run(max_skipped=1)]
    (skip,), done = job.skips, len(first) - len(NUMBERS)
    assert (skip[:3], done > 0, first) == ("a, ", has_some, NUMBERS[:done] + NUMBERS)
    (tmp_path / "a").write_bytes(whole + b"\n" * (whole is TEXT))
    assert ([int(row["n"]) for row in job.run()], job.skips) == (NUMBERS[done:], [])


def test_a_wrong_setting_is_not_skipped_as_damage(tmp_path):
    (tmp_path / "a").write_bytes(TABLE)
    with pytest.raises(BadInput, match="there is no 'm'"):
        Job(tmp_path, lambda path, reading: parquet_reader.rows(path, reading, ["m"])).run()


def test_a_parquet_row_without_a_python_value_is_skipped_alone(tmp_path):
    parquet.write_table(pyarrow.table({"day": pyarrow.array([0, 10**8, 1], "date32")}), tmp_path / "a")
    job = Job(tmp_path, parquet_reader.rows)
    assert ([row["day"].day for row in job.run()], [each[:9] for each in job.skips]) == ([1, 2], ["a, row 2:"])


@pytest.mark.parametrize("done", [10, 4000])
def test_a_parquet_file_is_known_from_another_of_its_shape(tmp_path, done):
    job = Job(tmp_path, parquet_reader.rows)
    (tmp_path / "a").write_bytes(TABLE)
    job.run(done)
    (tmp_path / "a").write_bytes(as_parquet([0, 7, *NUMBERS[2:]]))
    with pytest.raises(BadName, match="has changed in the part that is done"):
        job.run()
    (tmp_path / "a").write_bytes(TABLE)
    assert [row["n"] for row in job.run()] == NUMBERS[done:]


def test_a_state_that_counts_the_files_as_one_text_goes_on_by_file(tmp_path):
    for name, text in {"b": "1\n\n2\n", "c": "3\n4\n5\n", "d": "6\n"}.items():
        (tmp_path / name).write_text(text)
    job = Job(tmp_path, start=Bookmark(4, 6, notes.checksum(b"1\n\n2\n\n3\n4\n", 0)))
    (tmp_path / "a").write_text("0\n")
    with pytest.raises(BadName, match=r"\* has changed in the part that is done, up to line 6"):
        job.run()
    (tmp_path / "a").unlink()
    assert job.run(0) == []
    (tmp_path / "a").write_text("0\n")
    (tmp_path / "b").write_text("1\n\n2\n7\n")
    assert job.run() == [7, 5, 0, 6]


def test_a_state_that_has_only_a_parquet_files_shape_goes_on(tmp_path):
    (tmp_path / "a").write_bytes(as_parquet([0, 1, 2]))
    size = parquet.read_metadata(tmp_path / "a").row_group(0).total_byte_size
    job = Job(tmp_path, parquet_reader.rows, Bookmark(2, 2, notes.checksum(f"3 {size}\n.\n".encode(), 0)))
    assert (job.run(), job.run()) == ([{"n": 2}], [])
