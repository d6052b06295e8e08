"""What is known of the `parquet` sink without importing pyarrow."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from supervisor._child.formats.input_file import InputChanged
from supervisor._child.formats.sinks.writing import Format, as_row
from supervisor._wire import shipping
from supervisor._wire.named import resolve


def load_encoder() -> Callable[[object], bytes]:
    return lambda result: shipping.dumps(dict(as_row(result)))


def make_format(schema: Any = None, source_schema: Callable[[], Any] = lambda: None) -> Format:
    from supervisor._child.formats.parquet.parquet_writer import RowGroups

    like = None
    with suppress(OSError, ValueError, IndexError, InputChanged):  # of which the source itself will tell
        like = source_schema()
    return RowGroups(resolve(schema), like)
