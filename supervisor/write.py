"""Sinks for `Pipeline.run`. Each argument is the key of that name in a file's `[sink]`.

With `{part}` in its path, the job runs in parts. `{n}` is a shard's number. A suffix such as `.gz` compresses.
"""

from collections.abc import Sequence

from supervisor._api.jobs.files import Path, Writer
from supervisor._core.options import OnError

__all__ = ["csv", "jsonl", "parquet"]


def jsonl(path: Path, *, shard_rows: int | None = None, shard_wait: float | None = None) -> Writer:
    """One line of JSON for each result."""
    return Writer("jsonl", path, shard_rows=shard_rows, shard_wait=shard_wait)


def csv(
    path: Path,
    *,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    escape_formulas: bool | None = None,
    shard_rows: int | None = None,
    shard_wait: float | None = None,
    on_error: OnError | None = None,
    max_skipped: float | None = None,
) -> Writer:
    """One row for each result, which is a dict."""
    layout = {"columns": columns, "delimiter": delimiter, "escape_formulas": escape_formulas}
    shards = {"shard_rows": shard_rows, "shard_wait": shard_wait}
    return Writer("csv", path, on_error=on_error, max_skipped=max_skipped, **layout, **shards)


def parquet(
    path: Path,
    *,
    schema: object = None,
    shard_rows: int | None = None,
    shard_wait: float | None = None,
    on_error: OnError | None = None,
    max_skipped: float | None = None,
) -> Writer:
    """One row for each result, which is a dict. `schema` is a `pyarrow.Schema`."""
    shards = {"shard_rows": shard_rows, "shard_wait": shard_wait}
    return Writer("parquet", path, schema=schema, on_error=on_error, max_skipped=max_skipped, **shards)
