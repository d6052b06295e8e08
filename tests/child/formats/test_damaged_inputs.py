import gzip
import io
import random
from itertools import accumulate

import pytest

from supervisor._child.formats import decoding, sources
from supervisor._child.formats.compression import CODECS, codec_named_by
from supervisor._child.formats.parquet import parquet_reader
from supervisor._child.formats.reading import BadInput, Reading

PARTS = [[f"{part} {number**3}" for number in range(60)] for part in range(3)]
LINES = [line for part in PARTS for line in part]
each_codec = pytest.mark.parametrize("codec", CODECS, ids=lambda codec: codec.name)


def streams_of(codec):
    return [codec.compress("".join(f"{line}\n" for line in part).encode()) for part in PARTS]


def flipped(data, at, bit):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def harmed(data, chance, cuts, flips):
    for _ in range(150):
        yield data[: chance.choice(cuts)]
        yield data + chance.choice([bytes, chance.randbytes])(chance.randint(1, 40))
        yield flipped(data, chance.choice(flips), chance.randrange(8))


def count_failures(path, versions, read, expected):
    failures = 0
    for version in versions:
        path.write_bytes(version)
        try:
            assert list(read(str(path), Reading())) == expected, version
        except BadInput:
            failures += 1
    return failures


@each_codec
@pytest.mark.parametrize("seed", [1, 2])
def test_a_harmed_archive_gives_its_lines_or_a_failure(tmp_path, monkeypatch, codec, seed):
    monkeypatch.setattr(decoding, "_CHUNK_BYTES", [61, 65536][seed % 2])
    data = b"".join(streams := streams_of(codec))
    ends = list(accumulate(map(len, streams)))  # cut there, it is a sound file
    cuts = [at for at in range(len(data)) if at not in ends]
    versions = list(harmed(data, random.Random(seed), cuts, range(len(data))))
    versions += [data[:at] for at in range(12)]
    versions += [flipped(data, start + at, bit) for start in (0, ends[0]) for at in range(10) for bit in range(8)]
    assert count_failures(tmp_path / f"in{codec.suffix}", versions, sources.lines, LINES) > 300


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_a_harmed_parquet_file_gives_its_rows_or_a_failure(tmp_path, compression):
    pyarrow, parquet = pytest.importorskip("pyarrow", reason="needs pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pyarrow.table({"line": LINES})
    options = {"compression": compression, "use_dictionary": False, "write_page_checksum": True}
    parquet.write_table(table, file := io.BytesIO(), **options)
    data, size = file.getvalue(), parquet.read_metadata(file).row_group(0).column(0).total_compressed_size
    page = range(size // 4, size)  # the format has no checksum for a page's header, or for the footer
    versions = harmed(data, random.Random(1), range(len(data)), page)
    assert count_failures(tmp_path / "in", versions, parquet_reader.rows, table.to_pylist()) == 450


@each_codec
def test_zeros_may_pad_the_end_but_not_stand_for_a_stream(tmp_path, codec):
    first, second, third = streams_of(codec)
    (path := tmp_path / "in").write_bytes(first + codec.compress(b"") + second + third + bytes(512))
    assert list(sources.lines(str(path))) == LINES
    path.write_bytes(first + bytes(8) + second + third)
    if codec.name == "xz":
        assert list(sources.lines(str(path))) == LINES
    else:
        with pytest.raises(BadInput, match=r"line 61: .* zeros"):
            list(sources.lines(str(path)))


def test_a_name_decides_nothing_for_a_sound_file(tmp_path):
    (tmp_path / "a.gz").write_bytes(b"plain\n")
    (tmp_path / "b.xz").write_bytes(gzip.compress(b"packed\n"))
    assert list(sources.lines(f"{tmp_path}/*")) == ["plain", "packed"]


def test_zstd_may_start_with_a_frame_to_skip(tmp_path):
    (path := tmp_path / "in").write_bytes(b"P*M\x18\x02\0\0\0ab" + codec_named_by(".zst").compress(b"a\n"))
    assert list(sources.lines(str(path))) == ["a"]


def test_zstd_with_the_longest_window(tmp_path):
    zstd = codec_named_by(".zst").module
    packed = bytearray((stream := zstd.ZstdCompressor()).compress(b"a\n") + stream.flush())
    packed[5] = (31 - 10) << 3  # as `zstd --long=31` writes it
    (path := tmp_path / "in").write_bytes(packed)
    assert list(sources.lines(str(path))) == ["a"]
