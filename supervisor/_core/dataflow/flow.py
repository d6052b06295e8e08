"""The ledgers of a pipeline, chained from the source to the consumer."""

import math
from collections.abc import Iterable, Sequence

from supervisor._core.dataflow.batches import Batches
from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import Chunk, source_index
from supervisor._core.dataflow.feeds.backlog import Backlog
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.feeds.gathering import Gathering
from supervisor._core.dataflow.feeds.routed_backlog import RoutedBacklog
from supervisor._core.dataflow.ledger import Ledger
from supervisor._core.dataflow.lookout import Lookout
from supervisor._core.dataflow.policy import Policy, Role
from supervisor._core.dataflow.sizing import QUEUE_SECONDS
from supervisor._core.limits import MAX_BUNDLE_CALLS
from supervisor._core.options import Stage

SOURCE = Policy(Stage(iter), Role.SOURCE)

_MAX_QUEUED_ITEMS = 4 * MAX_BUNDLE_CALLS


class Flow:
    def __init__(self, stages: Sequence[Policy]) -> None:
        policies = [SOURCE, *stages]
        self.results = Backlog()
        self.gathering = Gathering(policies[-1]) if policies[-1].role is Role.FILE_SINK else None
        self.backlogs = [RoutedBacklog() if each.routes else Backlog(least=each.batch) for each in policies]
        self.backlogs[-1] = self.gathering or self.backlogs[-1]
        self.ledgers = list(map(Ledger, policies, self.backlogs, [*self.backlogs[1:], self.results]))
        self.lookouts = list(map(Lookout, self.ledgers))
        self.source = self.ledgers[0]
        self.source_limit = math.inf  # it gives no item of this index until earlier ones are through
        self.is_holding_source = False
        self.is_pausing = False  # the source is held only for a moment, which must not change any result
        self.is_frozen = False  # no call starts
        self.given_up: int | None = None  # the origin of a failed call, which must not pass for done
        self.cuts_at_every_item = True  # false if a batch may hold part of a generator's results
        self._was_dry = False
        self._cut_short = False

    @property
    def is_empty(self) -> bool:
        """Whether the stages have nothing to do."""
        return all(ledger.is_empty for ledger in self.ledgers[1:])

    @property
    def source_waits(self) -> bool:
        """Whether it gives no more until what it has given is through."""
        is_held = self.is_holding_source and not self.is_pausing
        return is_held or (self.source.next_source_index or 0) >= self.source_limit

    @property
    def finished(self) -> bool:
        """Whether every result of this pass has reached the results."""
        return self.results.supply is not Supply.OPEN

    @property
    def needs_tick(self) -> bool:
        return any(lookout.needs_tick for lookout in self.lookouts)

    def next_deadline(self, now: float) -> float | None:
        return min(filter(None, (ledger.next_deadline(now) for ledger in self.ledgers)), default=None)

    def begin(self, source: Chunk, now: float, first_index: int = 0, *, has_checkpoints: bool = False) -> None:
        """Start a pass. `source` is the one item of the source's ledger."""
        self.abandon()
        self._cut_short, self.source_limit, self.given_up = False, math.inf, None
        self._prepare_batches(has_checkpoints)
        for ledger in self.ledgers:
            ledger.downstream.supply = Supply.OPEN
        if self.gathering is not None:
            self.gathering.begin(self.ledgers[-1].batches, now)
        source.origins = range(1)
        self.source.next_source_index = first_index
        self.backlogs[0].add(source, now)
        self.backlogs[0].supply = Supply.ENDED
        self._set_pace()

    def _prepare_batches(self, has_checkpoints: bool) -> None:
        self.cuts_at_every_item, may_lose_cuts = True, False
        for ledger in self.ledgers[1:]:
            ledger.batches = Batches(
                restores_cuts=may_lose_cuts and self.cuts_at_every_item,
                ends_at_cuts=may_lose_cuts and ledger.feed is self.gathering,
            )
            if may_lose_cuts and ledger.policy.items_per_call > 1 and ledger.feed is not self.gathering:
                self.cuts_at_every_item = False
            may_lose_cuts |= (has_checkpoints or self.ledgers[-1].policy.shards is not None) and ledger.generator

    def note_members(self) -> None:
        """For `members_of`, in the rest of this pass."""
        for ledger in self.ledgers:
            ledger.batches.members = {}

    def members_of(self, ledger: Ledger, call: Bundle) -> list[int]:
        """The source's items that have a part in a call."""
        indices = {source_index(origin) for chunk in call.items for origin in chunk.origins}
        for earlier in reversed(self.ledgers[: self.ledgers.index(ledger)]):
            if members := earlier.batches.members:
                indices = indices.union(*(members.get(index, ()) for index in indices))
        return sorted(indices)

    def forget_members(self, before: float = math.inf) -> None:
        for batches in (ledger.batches for ledger in self.ledgers):
            if batches.members:
                batches.members = {index: each for index, each in batches.members.items() if index >= before}

    def hold_source(self, *, is_pausing: bool = False) -> None:
        """Keep its items back, so that the stages run empty. If it `is_pausing`, a stage keeps its short batch."""
        self.is_holding_source, self.is_pausing = True, is_pausing
        self.source.divert(Backlog())

    def release_source(self, now: float) -> None:
        held, first = self.source.downstream, self.backlogs[1]
        self.feed(self.ledgers[1], held.chunks, now)
        self.is_holding_source, self.is_pausing, first.supply = False, False, held.supply
        self.source.divert(first)

    def feed(self, ledger: Ledger, chunks: Iterable[Chunk], now: float) -> None:
        """Have items, with their origins, join the pass at this stage."""
        for chunk in chunks:
            self.backlogs[self.ledgers.index(ledger)].add(chunk, now)

    def pump(self, now: float) -> None:
        """Do all that has become possible."""
        if self.is_frozen:
            return
        if self._was_dry or self.is_pausing or self.source_waits:
            self._note_what_is_dry()
        for ledger in self.ledgers:
            if ledger.downstream.supply is Supply.OPEN:
                if ledger.feed is self.gathering and self.gathering.may_end:
                    is_at_cut = not ledger.policy.ordered or ledger.batches.is_cut(
                        self.next_origin(len(self.ledgers) - 2)
                    )
                    self.gathering.end_what_is_due(now, is_at_cut=is_at_cut)
                if ledger.finished:
                    cut = self._cut_short or ledger.feed.supply is Supply.CUT
                    ledger.downstream.supply = Supply.CUT if cut else Supply.ENDED
        # From the consumer's end, as each stage makes room for the one before it.
        for ledger in reversed(self.ledgers):
            ledger.dispatch(now)

    def _note_what_is_dry(self) -> None:
        is_dry = self._was_dry = self.is_pausing or self.source_waits
        for ledger, backlog in zip(self.ledgers[1:], self.backlogs[1:], strict=True):
            keeps_batch = ledger.policy.role is Role.STAGE and not ledger.policy.counts_singly and not self.source_waits
            backlog.is_dry = is_dry and not keeps_batch
            is_dry = is_dry and ledger.is_at_rest

    def next_origin(self, stages: int) -> int:
        """In source order, that of the earliest thing that has not come out of the first so many stages."""
        held = self.source.downstream.first_origin if self.is_holding_source else None
        places = range(stages, 0, -1)
        within = (each for at in places for each in (self.ledgers[at].next_origin, self.backlogs[at].first_origin))
        pending = (*within, held, self.source.next_source_index, 0)
        origin = next(each for each in pending if each is not None)
        has_passed = self.given_up is not None and source_index(origin) >= source_index(self.given_up)
        return self.given_up if self.given_up is not None and has_passed else origin

    def tick(self, now: float, *, only_source: bool = False) -> None:
        for lookout in self.lookouts[:1] if only_source else self.lookouts:
            lookout.tick(now)
        self._set_pace()

    def stop_source(self) -> None:
        """Take no more from the source, and let what it has given run through."""
        self.backlogs[0].clear()
        self.source.interrupt()

    def keep_short_batches(self) -> None:
        """This pass will be continued, so its end is no reason to call a stage with fewer than `batch`."""
        self._cut_short = True

    def give_up(self, call: Bundle) -> None:
        if self.given_up is None or call.item_index <= source_index(self.given_up):
            self.given_up = call.next_origin

    def cut_at(self, failed: Ledger, call: Bundle | None, now: float) -> None:
        """After a failure, keep only the work that a serial loop would have done before it."""
        if call is not None and failed.policy.ordered:
            for ledger in self.ledgers[: self.ledgers.index(failed)]:
                ledger.abandon()
        elif not failed.policy.ordered or failed is self.source:
            self._cut_short = True
            self.stop_source()
        if call is not None:
            failed.cut_at(call, now)

    def abandon(self) -> None:
        for ledger in self.ledgers:
            ledger.abandon()
            ledger.downstream.supply = Supply.CUT
        self.results.clear()

    def _set_pace(self) -> None:
        """Size every queue by how fast the rest of the pipeline takes from it."""
        last = self.ledgers[-1]
        self.results.wanted = _queue_size(last.sizer.seconds_per_result / last.policy.lanes, last.policy.lanes)
        pace = 0.0
        for ledger, backlog in zip(reversed(self.ledgers), reversed(self.backlogs), strict=True):
            sizer, policy = ledger.sizer, ledger.policy
            ledger.downstream_pace = pace
            ledger.downstream.wanted = max(ledger.downstream.wanted, policy.lanes)
            pace = max(sizer.seconds_per_call / policy.lanes, sizer.results_per_call * pace) / policy.items_per_call
            backlog.wanted = _queue_size(pace, policy.lanes * policy.batch)


def _queue_size(seconds_per_item: float, least: int) -> int:
    return max(2 * least, int(min(QUEUE_SECONDS / seconds_per_item, _MAX_QUEUED_ITEMS)))
