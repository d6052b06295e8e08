"""The source's files as parts. Where they are cut depends on each file alone."""

import os
import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from supervisor._child.formats.compression import codec_of
from supervisor._child.formats.decoding import Unreadable, encoding_of
from supervisor._child.formats.listing import root_of
from supervisor._child.formats.parquet.parquet_folders import files_of, pattern_of
from supervisor._child.formats.reading import paths_of
from supervisor._child.formats.storage import is_address, signatures_of, storage_of
from supervisor._child.parts.part import DonePart, Part, PartSource, Span
from supervisor._child.parts.part_names import ALL, name_of_span, stem_for
from supervisor._wire.notes import Signature, without_secrets

_START_BYTES = 16


def parts_of(source: PartSource, done: Iterable[DonePart]) -> list[Part]:
    """In the order of their paths. A file keeps the name that it has in `done`, also after it has been moved."""
    is_parquet = source.format == "parquet"
    partitions = files_of(source.path) if is_parquet else {path: {} for path in paths_of(source.path)}
    signatures, root = (
        signatures_of(partitions),
        root_of(without_secrets(pattern_of(source.path) if is_parquet else source.path)),
    )
    known = {_whole(each.path): each for each in done}
    taken = {ALL, *(each.stem for each in known.values())}
    listed = set(map(_whole, partitions))
    vanished = defaultdict[tuple[str, Signature], list[DonePart]](list)
    for path in sorted(known.keys() - listed, reverse=True):
        vanished[os.path.basename(path), known[path].signature].append(known[path])
    parts = []
    for path, partition in partitions.items():
        if (signature := signatures.get(path)) is None:
            raise FileNotFoundError(f"{path} has gone while the source was being listed")
        alike = vanished.get((os.path.basename(path), signature))
        earlier = known.get(_whole(path)) or (alike.pop() if alike else None)
        taken.add(stem := earlier.stem if earlier else stem_for(without_secrets(path), root, taken))
        spans = _spans_of(source, path, signature)
        pickled = pickle.dumps(partition) if partition else None
        for number, span in enumerate(spans):
            parts.append(Part(name_of_span(stem, number) if spans[1:] else stem, stem, path, signature, span, pickled))
    return parts


def identity_of(path: str) -> str:
    """As a record has it."""
    return without_secrets(path) if is_address(path) else os.path.normpath(path)


def _whole(path: str) -> str:
    return without_secrets(path) if is_address(path) else os.path.abspath(path)


def _spans_of(source: PartSource, path: str, signature: Signature) -> list[Span]:
    starts = [0]
    if (count := round(signature[0] / source.part_size)) > 1:
        if source.format == "parquet":
            starts += _later_groups(path, signature[0] // count)
        elif source.format in ("lines", "jsonl") and _is_plain_utf8(path):  # in CSV, a line's end may be within a cell
            starts = [signature[0] * number // count for number in range(count)]
    return list(zip(starts, [*starts[1:], None], strict=True))


def _is_plain_utf8(path: str) -> bool:
    with storage_of(path).open(path) as file, suppress(Unreadable):
        start = file.read(_START_BYTES)
        return codec_of(start, path) is None and encoding_of(start).startswith("utf-8") and start[:2] != b"PK"
    return False


def _later_groups(path: str, part_size: int) -> Iterator[int]:
    """The row groups with which parts begin. None, if it is damaged: its worker will tell."""
    import pyarrow.parquet

    with storage_of(path).open(path) as file, suppress(pyarrow.ArrowException):
        facts, size = pyarrow.parquet.read_metadata(file), 0
        for number in range(facts.num_row_groups):
            if size >= part_size:
                yield number
                size = 0
            group = facts.row_group(number)
            size += sum(group.column(each).total_compressed_size for each in range(group.num_columns))
