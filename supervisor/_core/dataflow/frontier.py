"""How far a pass has come: the point before which nothing is left to do."""

from collections.abc import Iterator

from supervisor._core.dataflow.chunk import source_index
from supervisor._core.dataflow.flow import Flow


def frontier(flow: Flow) -> int:
    """In source order, the origin of the earliest thing that has not come out of the last stage.

    As with any origin, it is a clean cut only if it is not negative.
    """
    origin = flow.next_origin(len(flow.ledgers) - 1)
    # Part way through an item, its beginning is a cut too, unless the sink's file has some of its results.
    if flow.cuts_at_every_item and source_index(origin) > flow.ledgers[-1].batches.last_index:
        return source_index(origin)
    return origin


def done_before(flow: Flow) -> int:
    """In any order, the index of the earliest item of which something has not come out of the last stage."""
    if flow.ledgers[-1].policy.ordered:
        return source_index(frontier(flow))
    return min(_in_flight(flow), default=source_index(flow.next_origin(0)))


def taken_before(flow: Flow) -> int:
    """As `done_before`, but what waits for the consumer is not done."""
    chunks = flow.results.chunks
    if chunks and flow.ledgers[-1].policy.ordered:
        return min(source_index(chunks[0].origins[0]), done_before(flow))
    return min([done_before(flow), *(source_index(origin) for chunk in chunks for origin in chunk.origins)])


def unfinished_count(flow: Flow) -> int:
    """How many of the items that the source has given are not through."""
    if flow.ledgers[-1].policy.ordered:
        return max((flow.source.next_source_index or 0) - done_before(flow), 0)
    return len(set(_in_flight(flow)))


def _in_flight(flow: Flow) -> Iterator[int]:
    if flow.given_up is not None:
        yield source_index(flow.given_up)
    for ledger in flow.ledgers[1:]:
        for bundle in ledger.open_bundles:
            yield from map(source_index, bundle.origins[bundle.done :])
    for backlog in flow.backlogs[1:]:
        for chunk in backlog.chunks:
            yield from map(source_index, chunk.origins)
