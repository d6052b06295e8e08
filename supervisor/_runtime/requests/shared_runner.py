"""What is particular to a shared pipeline, in the way in: a request is an item, and may have a timeout."""

import io
import time
from collections.abc import Callable, Sequence
from typing import Any

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.policy import Policy
from supervisor._core.options import PipelineOptions, Stage
from supervisor._runtime.group.background import Background
from supervisor._runtime.pipeline.layout import Ends, lay_out
from supervisor._runtime.program.look_budget import LookBudget
from supervisor._runtime.requests.futures import AnyFuture, FutureRequest
from supervisor._runtime.requests.request_contexts import RequestContexts
from supervisor._runtime.requests.router import RoutedStage
from supervisor._runtime.requests.runner import Runner
from supervisor._runtime.requests.shared_stats import SharedStageStats
from supervisor._runtime.workers.worker_spec import WorkerSpec
from supervisor._wire import pickling, shipping
from supervisor._wire.wrapper import add_note

_LEAST_WINDOW = 4
_QUANTILES = (0.5, 0.9, 0.99)


class SharedRunner(Runner):
    noun = "pipeline"
    cancels_running = True

    def __init__(
        self, stages: Sequence[Stage], max_pending: float, *, kills: bool, background: Background | None
    ) -> None:
        self._stages = stages
        self._classes: set[type] = set()  # of items
        super().__init__(max_pending, kills=kills, background=background)
        self.streams: set[Callable[[], None]] = set()  # for each that is open, how to tell it of the end
        self.router.has_open_streams = lambda: bool(self.streams)
        # How far a stream runs ahead of its reader: alone, it keeps the widest stage busy.
        pairs = zip(stages, self.router.stages, strict=True)
        widths = (len(routed.spec.names) * stage.concurrency * (stage.batch or 1) for stage, routed in pairs)
        self.window = max(_LEAST_WINDOW, 2 * max(widths))

    def stats(self) -> dict[str, SharedStageStats]:
        unseen = {self.router.stages[0]: len(self.router.arrivals)}
        return {each.spec.stage or "": _stats_of(each, unseen.get(each, 0)) for each in self.router.stages}

    def pack(self, item: object) -> Chunk:
        try:
            return self.packer.pack_item(item, self._dumps)
        except Exception as error:
            add_note(error, f"while pickling an item of type {type(item).__name__}")
            raise

    def _begin(self) -> None:
        super()._begin()
        for worker_set in self.router.worker_sets:
            worker_set.context_of = self._context_of

    def _context_of(self, bundle: Bundle) -> bytes | None:
        if not self.contexts.are_needed:
            return None
        contexts = [each.context for each in self.router.requests_in(bundle) if each.context is not None]
        return self.contexts.pickle_for_one_call(contexts) if contexts else None

    def _lay_out(self) -> Sequence[tuple[Policy, WorkerSpec]]:
        layout = lay_out(self._stages, PipelineOptions(ordered=False), Ends(serves_requests=True, follows_program=True))
        assert layout.code is not None
        self._code, self.look_budget = layout.code, LookBudget(layout.code.program)
        self.contexts = RequestContexts(layout.code.program)
        return layout.stages

    def take_up_changes(self) -> None:
        if self.look_budget.finds_a_change() or not self._code.seems_current():
            self.router.updates = self._code.updates()

    def _dumps(self, item: object, buffer_callback: shipping.BufferCallback | None) -> bytes:
        """An item's class may be one that no stage names."""
        pickler = _ItemPickler(file := io.BytesIO(), pickling.PROTOCOL, buffer_callback=buffer_callback)
        pickler.met = []
        pickler.dump(item)
        if unknown := {each for each in pickler.met if each not in self._classes}:
            with self._code.program.still():
                self._code.program.meet(unknown)
                self.router.updates = self._code.updates()
            self._classes |= unknown
        return file.getvalue()

    def _make_request(self, number: int, future: AnyFuture, call: Any) -> FutureRequest:
        item, timeout = call
        request = FutureRequest(number, self.pack(item), future)
        request.context = self.contexts.now()
        request.deadline = None if timeout is None else time.monotonic() + timeout
        return request

    def _end(self) -> None:
        for tell in list(self.streams):
            tell()
        self._code.close()
        super()._end()


class _ItemPickler(shipping.Pickler):
    met: list[type]

    def reducer_override(self, obj: Any) -> Any:
        if (reduced := super().reducer_override(obj)) is NotImplemented and isinstance(obj, type):
            self.met.append(obj)
        return reduced


def _stats_of(stage: RoutedStage, unseen: int) -> SharedStageStats:
    """In any thread, so each part is copied in a single step."""
    lanes, seconds = stage.ledger.lanes, sorted(list(stage.seconds))  # noqa: C414
    return SharedStageStats(
        ready=len(lanes.workers),
        busy=len(lanes.busy),
        queued=stage.queue.size + unseen,
        done=stage.done,
        failed=stage.ledger.skipped,
        batch_sizes=dict(sorted(dict(stage.queue.batch_sizes).items())),
        latency={share: seconds[int(share * len(seconds))] for share in _QUANTILES if seconds},
    )
