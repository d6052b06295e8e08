"""Sources for `Pipeline.run` and `Pipeline.stream`. Each argument is the key of that name in a file's `[source]`.

A path may be a pattern such as `corpus/**/*.jsonl.gz`, or an address such as `s3://bucket/corpus/*.parquet`.
"""

from collections.abc import Sequence

from supervisor._api.jobs.files import Path, Reader
from supervisor._core.options import OnError

__all__ = ["csv", "files", "jsonl", "lines", "parquet"]


def lines(
    path: Path, *, on_error: OnError = "stop", max_skipped: float | None = None, part_size: int | None = None
) -> Reader:
    """Each line of text that is not blank."""
    return Reader("lines", path, on_error=on_error, max_skipped=max_skipped, part_size=part_size)


def jsonl(
    path: Path, *, on_error: OnError = "stop", max_skipped: float | None = None, part_size: int | None = None
) -> Reader:
    """The JSON value of each line."""
    return Reader("jsonl", path, on_error=on_error, max_skipped=max_skipped, part_size=part_size)


def csv(
    path: Path,
    *,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    on_error: OnError = "stop",
    max_skipped: float | None = None,
) -> Reader:
    """A dict of strings for each row."""
    layout = {"columns": columns, "delimiter": delimiter, "encoding": encoding, "header_row": header_row}
    return Reader("csv", path, on_error=on_error, max_skipped=max_skipped, **layout)


def parquet(
    path: Path,
    *,
    columns: Sequence[str] | None = None,
    on_error: OnError = "stop",
    max_skipped: float | None = None,
    part_size: int | None = None,
) -> Reader:
    """A dict for each row of a file, of several, or of a table's folder."""
    return Reader("parquet", path, columns=columns, on_error=on_error, max_skipped=max_skipped, part_size=part_size)


def files(
    pattern: Path,
    *,
    watch: bool = False,
    retake_changed: bool = True,
    move_done: Path | None = None,
    move_failed: Path | None = None,
) -> Reader:
    """The path of each file that matches, in order."""
    moves = {"move_done": move_done, "move_failed": move_failed}
    return Reader("files", pattern, watch=watch, retake_changed=retake_changed, **moves)
