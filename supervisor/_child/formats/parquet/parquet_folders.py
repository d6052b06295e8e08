"""Which files make up a Parquet table, and the columns that its `key=value` folders stand for."""

import glob
import os
import re
from typing import Any
from urllib.parse import unquote

from supervisor._child.formats.listing import root_of
from supervisor._child.formats.reading import BadInput, is_pattern, paths_of
from supervisor._child.formats.storage import is_address, storage_of

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # but not 007, which would not come back


def pattern_of(source: str, folder: str = "") -> str:
    return os.path.join(glob.escape(source), "**") if is_table_folder(source, folder) else source


def is_table_folder(source: str, folder: str = "") -> bool:
    if is_address(source):
        return not is_pattern(source) and storage_of(source).is_folder(source)
    return os.path.isdir(os.path.join(folder, source))


def files_of(source: str, *, warns: bool = True) -> dict[str, dict[str, Any]]:
    """Each path, with the Arrow scalars that its folders give to all its rows."""
    is_folder = is_table_folder(source)
    if not is_folder and not is_pattern(source):
        return {source: {}}
    root = source if is_folder else root_of(source) or "."
    if is_folder and is_table_folder(os.path.join(root, "_delta_log")):
        raise BadInput(f"{source} is a Delta table, whose files also hold rows that are deleted; export it as Parquet")
    paths = [
        path
        for path in paths_of(pattern_of(source), warns=warns)
        if _is_data(os.path.relpath(path, root), is_asked_for=not is_folder and source.endswith(".parquet"))
    ]
    if not paths:
        raise BadInput(f"{source} has no Parquet file; for a table that has folders in it, name its own folder")
    while not is_folder and "=" in os.path.basename(root):
        root = os.path.dirname(root) or "."
    return dict(zip(paths, _partitions([os.path.relpath(path, root) for path in paths]), strict=True))


def _is_data(path: str, *, is_asked_for: bool) -> bool:
    """Spark's rule: `_SUCCESS`, `_metadata` and what is in `_temporary` are not."""
    parts = path.split("/")[: -1 if is_asked_for else None]
    return not path.endswith(".crc") and not any(part.startswith("_") and "=" not in part for part in parts)


def _partitions(paths: list[str]) -> list[dict[str, Any]]:
    folders = [os.path.dirname(path) for path in paths]
    parts = (part for folder in folders for part in folder.split("/"))
    names = dict.fromkeys(unquote(part.partition("=")[0]) for part in parts if "=" in part)
    if not names:
        return [{} for _ in paths]

    import pyarrow.dataset

    # As text, since pyarrow's own inference drops leading zeros and fails if all values are null.
    hive = pyarrow.dataset.HivePartitioning(pyarrow.schema(dict.fromkeys(names, pyarrow.string())))
    keys = [pyarrow.dataset.get_partition_keys(hive.parse(f"{folder}/")) for folder in folders]
    columns = {name: _typed([each.get(name) for each in keys]) for name in names}
    return [{name: values[place] for name, values in columns.items()} for place in range(len(paths))]


def _typed(texts: list[str | None]) -> Any:
    import pyarrow

    values, given = pyarrow.array(texts, pyarrow.string()), [each for each in texts if each is not None]
    if not given or not all(map(_WHOLE_NUMBER.fullmatch, given)):
        return values
    return values.cast("int32" if all(abs(int(each)) < 2**31 for each in given) else "int64")
