from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from supervisor._child.formats import sources
from supervisor._child.formats.storage import storage_of
from supervisor._child.parts import part_reading
from supervisor._child.parts.part import Part, PartSource
from supervisor._child.parts.part_names import Template, stem_for


@given(st.text(st.sampled_from("aé \r\n\n"), max_size=40), st.sets(st.integers(1, 60), min_size=1, max_size=6))
def test_the_spans_of_a_file_have_each_line_once_under_its_number(tmp_path_factory, text, cuts):
    (path := tmp_path_factory.mktemp("spans") / "text").write_bytes(text.encode())
    path, found = str(path), []
    for span in pairwise([0, *sorted(cuts), None]):
        part = Part("text", "text", path, storage_of(path).signature(path), span)
        reading = part_reading.PartReading(PartSource("lines", path, {}, 1, skips=False), part, None)
        before = part_reading.lines_before(path, span[0])
        found += [
            (before + n, line) for some, numbers in reading.items() for line, n in zip(some, numbers, strict=True)
        ]
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    assert found == [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    assert [line for _, line in found] == list(sources.lines(path))


def test_names_are_plain_and_never_shared():
    paths = [
        "in/a.jsonl.gz",
        "in/a.csv",
        "in/x/_y.snappy.parquet",
        "in/_z.txt",
        "in/a.p00001",
        "in/" + "é" * 200,
        "in/.txt",
    ]
    stems = []
    for path in paths:
        stems.append(stem_for(path, "in", stems))
    assert (stems[0], stems[2:4], len(set(stems))) == ("a", ["x__y", "z"], len(paths))
    assert "a.p00001" not in stems
    assert all(len(each.encode()) < 140 and each[0] not in "._" for each in stems)
    names = Template("out/{part}/data-{n}.csv")
    assert [names.part_of(names.name_of(each, 7)) for each in stems] == stems
