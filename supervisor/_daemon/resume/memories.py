"""From the stages at a standstill to the state, and back in the next run."""

import time
from collections.abc import Sequence
from typing import Any

from supervisor._core.dataflow.chunk import source_index
from supervisor._core.dataflow.writes import Written
from supervisor._core.text import printable
from supervisor._daemon.resume import kept_items
from supervisor._daemon.resume.dropped_rows import DroppedRows
from supervisor._daemon.resume.positions import Positions
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._state.records import KeptItem, Memories, Output, UnusableState
from supervisor._wire import notes

_CHOICE = "change it back, give --accept-changes to go on without that, or start over with --fresh"


def stages_of(engine: Engine, dropped: DroppedRows | None) -> list[WorkerSet]:
    return [*engine.worker_sets[1:], *([dropped.worker_set] if dropped else [])]


def dropped_so_far(memories: Memories, output: Output | None) -> Written:
    name, *written = memories.leftovers.get("dropped_written", [None])
    return Written(*written) if output is not None and name == output.path.name else Written()


def note_dropped(output: Output | None, written: Written) -> dict[str, Any]:
    """For the leftovers."""
    return {} if output is None else {"dropped_written": (output.path.name, *written)}


def gather(engine: Engine, dropped: DroppedRows | None, positions: Positions) -> Memories:
    """Raises LostState. The rows of a short batch are not through, so they are kept with the position that has them."""
    stages = {_name_of(each): each for each in stages_of(engine, dropped)}
    states = {(name, index): state for name, each in stages.items() for index, state in each.memory.states.items()}
    waiting = {
        _name_of(stage): [
            tuple(item) for chunk in backlog.chunks for item in kept_items.keep([chunk], engine.arena_owner.arena)
        ]
        for stage, backlog in zip(engine.worker_sets[1:], engine.flow.backlogs[1:], strict=True)
        if backlog.count
    }
    first = positions.keeps_places_from = _first_index(engine)
    leftovers: dict[str, Any] = {
        "waiting": waiting,
        "places": positions.places_between(first, engine.flow.next_origin(0)) if waiting else [],
        "closed": [name for name, each in stages.items() if each.memory.has_closed],
    }
    if dropped is not None:
        leftovers |= {"dropped": dropped.early.copy(), **note_dropped(dropped.output, dropped.written)}
    return Memories(states, {name: _shape_of(each) for name, each in stages.items()}, leftovers)


def restore_states(memories: Memories, stages: Sequence[WorkerSet], *, accepts_changes: bool) -> None:
    """Before their workers start."""
    by_name = {_name_of(each): each for each in stages}
    for name in memories.leftovers.get("waiting", {}).keys() - by_name.keys():
        raise UnusableState(
            f"resume: rows wait for the stage {name!r}; give one stage that name again, or give --fresh"
        )
    for name, shape in memories.shapes.items():
        if name in by_name and _shape_of(by_name[name]) == shape:
            by_name[name].memory.restore({index: each for (of, index), each in memories.states.items() if of == name})
        elif not accepts_changes:
            change = f"has {_shape_of(by_name[name])}, not {shape}" if name in by_name else "is gone"
            raise UnusableState(f"resume: the stage {name!r} remembers something, and now {change}; {_CHOICE}")
    for name in by_name.keys() & memories.leftovers.get("closed", ()):
        by_name[name].memory.has_closed = True


def restore_leftovers(memories: Memories, engine: Engine, dropped: DroppedRows | None, positions: Positions) -> None:
    """As the pass begins."""
    for places in memories.leftovers.get("places", ()):
        positions.hear((notes.PLACES, *places))
    if dropped is not None:
        rows = memories.leftovers.get("dropped", ())
        dropped.early = [(index, stage, at - len(rows), row) for at, (index, stage, _, row) in enumerate(rows)]
    for stage in engine.worker_sets[1:]:
        kept = memories.leftovers.get("waiting", {}).get(_name_of(stage), ())
        engine.flow.feed(stage.ledger, (kept_items.as_chunk(KeptItem(*each)) for each in kept), time.monotonic())
    positions.keeps_places_from = _first_index(engine)


def _first_index(engine: Engine) -> int:
    return source_index(engine.flow.next_origin(len(engine.flow.ledgers) - 1))


def _name_of(stage: WorkerSet) -> str:
    return printable(stage.spec.stage or "")


def _shape_of(stage: WorkerSet) -> str:
    """It is stored, so its form can never change."""
    key = stage.ledger.policy.stage.key
    return f"workers = {stage.size}" + ("" if key is None else f" and key = {printable(str(key))}")
