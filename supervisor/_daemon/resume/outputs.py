"""The files of a job's sink and of its `[dropped]`, if they are such that they can be cut back to a checkpoint."""

import os
from pathlib import Path

from supervisor._child.formats.reading import STANDARD_STREAM
from supervisor._child.formats.sinks.uploading import Upload
from supervisor._child.formats.storage import is_address
from supervisor._config.config import Config
from supervisor._config.formats import SINKS, FileSink
from supervisor._daemon.resume.changes import digest
from supervisor._state.claim import beside
from supervisor._state.records import Output

_THIS_PROCESS = os.urandom(8).hex()


def output_of(config: Config, state: Path) -> Output | None:
    output = _output_of(config.sink, config.folder, state)
    if output is None or output.upload is None:
        return output
    holder = f"{_THIS_PROCESS} {os.getpid()} {digest(state)}"
    return output._replace(upload=Upload(output.name, beside(output.name, "lock"), holder))


def dropped_output_of(config: Config, state: Path) -> Output | None:
    return _output_of(config.dropped, config.folder, state)


def _output_of(sink: object, folder: Path, state: Path) -> Output | None:
    if not isinstance(sink, FileSink) or sink.path == STANDARD_STREAM:
        return None
    upload = Upload(sink.path) if is_address(sink.path) else None
    path = state / "drafts" / digest(sink.path) / os.path.basename(sink.path) if upload else folder / sink.path
    path = Path(os.path.realpath(path.parent), path.name)  # a deployment may remove the folder that it was named from
    traits = [sink.codec and sink.codec.name, sink.format != "jsonl" and sink.format, sink.shard_rows and "shard"]
    kind = " ".join(each for each in [*traits, "file"] if isinstance(each, str))
    output = Output(path, kind, bool(sink.shard_rows), SINKS[sink.format].commits_only_whole, upload)
    return output if os.path.isfile(path) or not os.path.exists(path) else None
