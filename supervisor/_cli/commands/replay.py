"""`supervisor replay`: the one command that runs users' code, and unpickles their data, in its own process."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, cast

from supervisor._child import context
from supervisor._child.awaiting import outcome_of
from supervisor._child.boot import bytecode
from supervisor._child.control import Control
from supervisor._child.formats.sinks.jsonl_writer import for_terminal
from supervisor._child.formats.sinks.writing import Format
from supervisor._child.formats.storage import signatures_of
from supervisor._child.workers.work import Call, Work
from supervisor._cli.commands.past import open_store
from supervisor._cli.shell.blocking import say
from supervisor._config.config import Config, load_config
from supervisor._config.document import BadConfig
from supervisor._config.formats import SINKS, FileSink
from supervisor._core.callables import run_blocking
from supervisor._core.dataflow.policy import Role
from supervisor._core.drop import Drop
from supervisor._core.failure.hiding import remember
from supervisor._core.failure.wording import gist
from supervisor._core.options import Stage, environments_of
from supervisor._core.refusal import BadRequest, CannotDo
from supervisor._core.text import printable
from supervisor._daemon.plan import format_of, stage_names
from supervisor._daemon.resume.kept_items import items_now
from supervisor._daemon.resume.outputs import output_of
from supervisor._runtime.group.spec import path_with
from supervisor._state.claim import partial_of
from supervisor._state.records import KeptCall
from supervisor._wire.named import BadName
from supervisor._wire.page import Page
from supervisor._wire.pickling import load_stored
from supervisor._wire.tracebacks import is_own
from supervisor._wire.wrapper import capture


@dataclass
class _Call:
    """What `current()` asks of a lane."""

    item_index: int | None
    place: str | None
    attempt: int = 0

    def beat(self) -> None:
        pass

    def count(self, name: str, amount: int) -> None:
        pass


def replay(file: str, folder: Path, *, debug: bool, number: int | None) -> None:
    config, kept = load_config(file), _find_kept(folder, number)
    stage, sink = _find_stage(config, kept)
    verb = "failed with" if kept.failure.type else "failed:"
    say(f"Replaying item {kept.position} through {kept.stage}, which {verb} {gist(kept.failure)}")
    _pose_as_worker(config, kept, stage)
    try:
        work = None if stage is None else Work(stage, Role.CALL_SINK if stage is config.sink else Role.STAGE)
        items = [load_stored(data, list(map(bytearray, buffers))) for _, (data, *buffers) in items_now(kept)]
        remember(items)
        shown = _Shown(sink, None if sink is None else _columns_of(config, folder))
        if work is None:
            shown.check(items)
        else:
            # There is no exception to stop at after a crash or a hang, so the debugger gets in first.
            calling = _call(work, items, shown, steps_in=debug and kept.failure.kind != "exception")
            asyncio.run(calling) if work.is_async else run_blocking(calling)
    except BadName as error:
        raise BadConfig(str(error)) from None
    except BaseException as error:
        _, _, traceback, _ = capture(error)
        say(traceback.rstrip())
        if debug and error.__traceback__ is not None:
            _examine(error)
        sys.exit(1)
    say("It did not fail this time.")


def _find_kept(folder: Path, number: int | None) -> KeptCall:
    """By default the item that ended the last failed run, or else the last that was skipped."""
    with open_store(folder) as store:
        if number is None:
            failed, skipped = (
                [each for each, stage, _ in store.kept.ids(kind) if stage] for kind in ("failed", "skipped")
            )
            if not failed and not skipped:
                raise CannotDo("no stage has failed on an item, so there is none to replay; see `supervisor report`")
            number = max(failed or skipped)
        kept = store.kept.read(number)
    if kept is None:
        raise BadRequest(f"nothing that is skipped has the id {number}; see `supervisor skipped`")
    if kept.stage is None:
        what = "the rest of a damaged file" if kept.fate == "damaged" else "a malformed line"
        raise BadRequest(f"{number} is {what}, which no stage has seen")
    if not kept.items:
        raise CannotDo(f"item {kept.position} was too large to be kept")
    return kept


def _find_stage(config: Config, kept: KeptCall) -> tuple[Stage | None, FileSink | None]:
    """With the file sink that its results go to, which can refuse them. No stage, if that has refused the item."""
    names = stage_names(config)
    if kept.stage not in names:
        raise BadConfig(f"the item failed in the stage {kept.stage!r}; give one stage that name again")
    place = names.index(kept.stage)
    stage = (*config.stages, config.sink)[place]
    if isinstance(stage, FileSink):
        if kept.failure.item is None:
            raise CannotDo(f"the {stage.format} sink failed, not an item; see `supervisor report`")
        return None, stage
    return stage, config.sink if place == len(config.stages) - 1 and isinstance(config.sink, FileSink) else None


def _columns_of(config: Config, folder: Path) -> Format:
    """The sink's format, as far as what is written shows it."""
    columns = format_of(config)()
    if (output := output_of(config, folder)) is not None:
        with open_store(folder) as store:
            output = partial_of(output) if store.job().is_replacing else output
        drafts = output.shards.find(drafts=True) if output.is_sharded and not output.commits_only_whole else []
        for path, (size, _) in signatures_of([*output.files(), *map(output.shards.draft, drafts)][-1:]).items():
            with suppress(ValueError):  # it has other columns than the file now names, or is cut short
                columns.go_on_from(path) if size else None
    return columns


def _pose_as_worker(config: Config, kept: KeptCall, stage: Stage | None) -> None:
    import faulthandler

    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which shows where a hang is
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    os.chdir(config.folder)
    os.environ.update(environments_of(stage)[0] if stage else {})
    sys.path[:] = path_with(config.folder)
    bytecode.distrust_older_than_source(str(config.folder))
    page = Page(None, 0)
    page.shared = True  # With this and `outlives_errors`, nothing is said on the control socket that we lack.
    identity = context.Current(kept.failure.process, kept.stage, index=0, count=1, seed=config.options.seed or 0)
    process = context.this_process = context.Process(identity, cast(Control, None), page, {})
    process.outlives_errors, process.only_lane = True, _Call(kept.position, kept.failure.place)


async def _call(work: Work, items: list[Any], shown: "_Shown", *, steps_in: bool) -> None:
    assert context.this_process is not None
    scratch = TemporaryDirectory()
    context.this_process.memory_folder = scratch.name
    work.build()
    try:
        if steps_in:
            _stop_in_users_code()
        await work.make_calls(work.call, items, shown)
    finally:
        with scratch:
            await work.close()


class _Shown(NamedTuple):
    """Prints results, once the file sink that they would go to has no objection."""

    sink: FileSink | None
    columns: Format | None

    async def pour(self, values: Iterator[Any], call: Call | None = None) -> None:
        for value in values:
            self._show(value if call is None else outcome_of(call(value)))

    async def pour_async(self, results: AsyncIterator[Any]) -> None:
        async for result in results:
            self._show(result)

    def end_generator_call(self) -> None:
        pass

    def check(self, rows: list[bytes]) -> None:
        assert self.columns is not None
        self.columns.check(rows)

    def _show(self, result: object) -> None:
        text = printable(repr(result))
        if self.sink is not None and type(result) is not Drop:
            self.check([row := SINKS[self.sink.format].load_encoder()(result)])
            text = for_terminal(row).decode().rstrip("\n") if self.sink.format == "jsonl" else text
        print(text, flush=True)


def _stop_in_users_code() -> None:
    import pdb

    debugger = pdb.Pdb(skip=["supervisor.*", "asyncio.*"])
    debugger.reset()
    debugger.botframe = sys._getframe(1)
    sys.settrace(debugger.trace_dispatch)


def _examine(error: BaseException) -> None:
    import pdb

    first = error.__traceback__
    while first is not None and first.tb_next is not None and is_own(first.tb_frame.f_code.co_filename):
        first = first.tb_next
    pdb.post_mortem(first)
