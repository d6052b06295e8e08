"""From a valid file to what the engine runs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from supervisor._child import jsonl, sources
from supervisor._child.jsonl_writer import Writer
from supervisor._child.sources import STANDARD_STREAM
from supervisor._cli.config import CallSource, Config, JsonlSink
from supervisor._cli.document import BadConfig
from supervisor._core.options import Stage
from supervisor._runtime.layout import Ends, Layout, lay_out
from supervisor._wire.definitions import ship

_READERS: dict[str, Callable[[str], Any]] = {"files": sources.files, "lines": sources.lines, "jsonl": sources.jsonl}
_LINES_PER_WRITE = 4096  # at most: no line waits for company


def plan(config: Config) -> tuple[Layout, bytes]:
    """The processes, and the source as it is sent to the dispatching one."""
    assert config.source is not None
    if isinstance(config.source, CallSource):
        source = partial(config.source.call, **config.source.kwargs)
        ends = Ends(source_check=config.source.call)
    else:
        source = partial(_READERS[config.source.key], config.source.path)
        ends = Ends(source_fds={"stdin": 0} if config.reads_stdin else {})

    if isinstance(config.sink, JsonlSink):
        target = 1 if config.sink.path == STANDARD_STREAM else config.sink.path
        writer = Stage(Writer, kwargs={"target": target}, name="sink", batch=_LINES_PER_WRITE, batch_wait=0)
        ends = replace(ends, sink=writer, sink_fds={"stdout": 1} if target == 1 else {}, encoder=jsonl.encode)
    else:
        ends = replace(ends, sink=config.sink)

    try:
        return lay_out(config.stages, config.options, ends), ship(source)
    except ValueError as error:
        raise BadConfig(str(error)) from None
