import bz2
import codecs
import gzip
import lzma
import os

import pytest

from supervisor._child.formats import decoding, sources
from supervisor._child.formats.compression import codec_named_by
from supervisor._child.formats.reading import BadInput

TEXT = '{"a": "café"}\n[1, "\u2028"]\nnull\n'
SAVED_AS = {
    "clean": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "no-last-newline": TEXT.rstrip().encode(),
    "blank-lines": ("\n" + TEXT.replace("\n", "\n \t\n\n")).encode(),
    "gzip": gzip.compress(TEXT.encode("utf-8-sig")),
    "joined-gzip": gzip.compress(TEXT[:20].encode()) + gzip.compress(TEXT[20:].encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "zstd": codec_named_by(".zst").compress(TEXT.encode()),
}


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "my données").write_bytes(data)
        return str(tmp_path / "my données")

    return save


@pytest.mark.parametrize("chunk", [1, 5, 65536])
@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(saved, form, chunk, monkeypatch):
    monkeypatch.setattr(decoding, "_CHUNK_BYTES", chunk)
    path = saved(SAVED_AS[form])
    assert list(sources.jsonl(path)) == [{"a": "café"}, [1, "\u2028"], None]
    assert list(sources.lines(path)) == TEXT.split("\n")[:-1]


def test_empty_file(saved):
    assert list(sources.lines(saved(b""))) == list(sources.jsonl(saved(b""))) == []


def test_what_python_writes_is_read(saved):
    path = saved(b'[Infinity, 123456789012345678901234567890, "\\ud800"]\n')
    assert list(sources.jsonl(path)) == [[float("inf"), 123456789012345678901234567890, "\ud800"]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"1\n\n2\n{'a': 1}\n3\n", "line 4: not one JSON value: Expecting property name"),
        (b'1\r\n2\r\n"caf\xe9"\r\n', "line 3: byte 0xe9 is not valid UTF-8; save the file as UTF-8"),
        (b"1\n2\n[\n  3\n]", "line 3: .* looks like indented JSON"),
        (b'1\n2\n"\xc3', "line 3: byte 0xc3"),
        ('1\n2\n"\ud83d"\n'.encode("utf-16", "surrogatepass"), "line 3: 0xd83d is only half"),
        ("1\n2\n3".encode("utf-16")[:-1], "line 3: this is not valid UTF-16"),
        (gzip.compress(b"1\n2\n", mtime=0)[:-6], "line 3: the gzip data is damaged or cut short"),
    ],
)
def test_bad_line_is_named_after_the_good_ones_arrive(saved, data, message):
    items = iter(sources.jsonl(saved(data)))
    assert [next(items), next(items)] == [1, 2]
    with pytest.raises(BadInput, match=f"my données, {message}"):
        next(items)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_does_not_pass_for_utf_8(saved, encoding):
    with pytest.raises(BadInput, match="without a byte order mark"):
        list(sources.lines(saved("one\n".encode(encoding))))


def test_a_message_quotes_nothing_of_a_malformed_line(saved):
    with pytest.raises(BadInput, match=r"at column 24$"):
        list(sources.jsonl(saved(b'{"password": "hunter2" 1}')))


def test_a_zip_archive_is_named(saved):
    with pytest.raises(BadInput, match="zip"):
        list(sources.lines(saved(b"PK\x03\x04\x14\x00")))


def test_a_line_from_a_pipe_waits_for_no_other():
    reader, writer = os.pipe()
    items = iter(sources.lines(f"/dev/fd/{reader}"))
    for word in ("a", "b"):
        os.write(writer, f"{word}\n".encode())
        assert next(items) == word
    os.close(writer)
    assert list(items) == []
    os.close(reader)
