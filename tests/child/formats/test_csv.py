import os

import pytest

from supervisor._child.formats import csv_reader, reading
from supervisor._child.formats.reading import BadInput, Bookmark, Reading
from supervisor._wire import notes

CLEAN = [{"id": "1", "name": "Zoë\nB"}, {"id": "2", "name": ""}]
TEXT = 'id,name\n1,"Zoë\nB"\n2,\n'


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (path := tmp_path / "in.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
        return list(csv_reader.rows(str(path), Reading(), **options))

    return read


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace(",", ", "),
        TEXT.replace("name", '"name"').replace(",", ", "),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        'id,name\r\n1,"Zoë\nB"\r\n2,\r\n',
        'id,name\r1,"Zoë\nB"\r2,\r',
        '\n,\nid,name\n\n1,"Zoë\nB"\n,\n2,\n,\n\n',
        'id,name,,\n1,"Zoë\nB",,\n2,,,\n',
    ],
)
def test_files_as_spreadsheets_save_them(read, data):
    assert read(data) == CLEAN


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "above",
    [
        "",
        "sep=,\n",
        "sep=,\r\nSales\r\n\r\n",
        "Sales\n",
        "Sales\n\n",
        "Sales,\n",
        "Sales,\n,\n",
        '"Sales" in March\nby region\n',
        "Sales\nMarch\nNorth\nDraft\n\n",
        "# Exported: 2026-03-10\n# Source: shop\n",
    ],
)
def test_the_delimiter_and_the_header_are_found(read, above, delimiter):
    assert read((above + TEXT).replace(",", delimiter)) == CLEAN


@pytest.mark.parametrize(
    ("data", "row"),
    [
        ("Sales, March\n\na;b\n1,5;2\n", {"a": "1,5", "b": "2"}),
        ("Sales, March\n\na,b,c\n1,2,3\n", {"a": "1", "b": "2", "c": "3"}),
        ("From:,May\nTo:,June\n\na,b,c\n1,2,3\n", {"a": "1", "b": "2", "c": "3"}),
        ("People by year\n\nland,2025\nX,7\n", {"land": "X", "2025": "7"}),
        ("Our people\nname,city\nAnn,Oslo\n", {"name": "Ann", "city": "Oslo"}),
        ("a;b;price, net\n1;2;3,5\n", {"a": "1", "b": "2", "price, net": "3,5"}),
        ("id,tag list\nx,a;b;c\ny,d;e;f\n", {"id": "x", "tag list": "a;b;c"}),
        ('"a;b",c\n"1;2",3\n', {"a;b": "1;2", "c": "3"}),
        ("#,a\n1,2\n", {"#": "1", "a": "2"}),
        (",a\n0,2\n", {"": "0", "a": "2"}),
        ("a,b,\nx,y,\n", {"a": "x", "b": "y"}),
        ('name\n"Smith, John"\na;b\nAnn\n', {"name": "Smith, John"}),
        ("sep=:\na:b\n1,2:3\n", {"a": "1,2", "b": "3"}),
        ("a,b\n1, 2\n", {"a": "1", "b": " 2"}),
        ('a\r\n"1\r\n2\r3\n4"\r\n', {"a": "1\r\n2\r3\n4"}),
    ],
)
def test_the_first_row(read, data, row):
    assert read(data)[0] == row


@pytest.mark.parametrize(
    "data",
    [
        "full name\nSmith, John\nDoe, Jane\n",
        "comment\nfine\nok, thanks\n5 stars, great\n",
        "full name\nAnn\nx;y\nv;w\n",
        "price\n\n1,5\n2,5\n",
        "id,note\r\r\n1,well, yes\r\r\n2,no, sir\r\r\n",
        "name,note\n\nAnn,well, yes\n",
        "id,\nA,5\nB,7\n",
        "a,b\nx,y,z\n1,2,3\n",
        "a,b,\nx,y,note\n1,2,\n",
        "a,b\n1,2\n\nx,y,z\n1,2,3\n4,5,6\n",
        "tags\nred;green\nblue;pink\n",
        "a,b;c\n1,2;3\n",
    ],
)
def test_no_row_is_taken_for_a_title_and_no_delimiter_chosen_in_doubt(read, data):
    with pytest.raises(BadInput, match=r"set (header_row|delimiter)"):
        read(data)


def test_what_is_set_is_not_searched_for(read):
    assert read("a;b\n1;2\n", delimiter=",") == [{"a;b": "1;2"}]
    assert read("a,\nx,y\n1,2\n", columns=["p", "q"]) == [{"p": "x", "q": "y"}, {"p": "1", "q": "2"}]
    assert read("a,b\n" * 70 + "x;y\n1;2\n", header_row=71) == [{"x": "1", "y": "2"}]


@pytest.mark.parametrize(("start", "row"), [("a\n", "1"), ("a;b\n", "1;2"), ("Sales\n\na,b\n", "1,2")])
def test_a_row_from_a_pipe_waits_for_no_other(start, row):
    reader, writer = os.pipe()
    rows = iter(csv_reader.rows(f"/dev/fd/{reader}", Reading()))
    os.write(writer, start.encode())
    for _ in range(2):
        os.write(writer, f"{row}\n".encode())
        assert next(rows)["a"] == "1"
    os.close(writer)
    assert list(rows) == []
    os.close(reader)


def test_a_stored_checksum_still_matches(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "tell", lambda *note: None)
    (path := tmp_path / "in.csv").write_bytes(b'a,b\r\n"1\r\n2\r3",x\r\n\x81,y\r\n4,z\r\n5,z\r\n')
    stored = notes.checksum(notes.text_of(["", "1 2 3\x1fx", "\udd81\x1fy", "4\x1fz"]), 0)
    assert list(csv_reader.rows(str(path), Reading(Bookmark(2, 4, stored)), encoding="cp1252")) == [
        {"a": "5", "b": "z"}
    ]


@pytest.mark.parametrize(
    ("data", "message", "remedy"),
    [
        (f"Sales,March,2026\n{TEXT}", "row 2: it has 2 cells", {"header_row": 2}),
        (TEXT.replace("name", "id"), "two columns are called 'id'; .* columns", {"columns": ["id", "name"]}),
        (TEXT.encode("cp1252"), "row 2: byte 0xeb .* set encoding", {"encoding": "cp1252"}),
    ],
)
def test_a_message_names_the_key_that_mends_it(read, data, message, remedy):
    with pytest.raises(BadInput, match=message):
        read(data)
    assert read(data, **remedy) == CLEAN


@pytest.mark.parametrize(
    ("row", "message"),
    [("3", "row 4: it has 1 cells"), ("3,a,b", "row 4: it has 3 cells"), ('3,"a\n4,b', "row 4: a quotation mark")],
)
def test_a_row_that_does_not_fit_is_named(read, row, message):
    with pytest.raises(BadInput, match=message):
        read(TEXT + row)
