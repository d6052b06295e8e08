"""The ledger against a serial loop, under every interleaving that the seeds reach."""

import math
import random

from hypothesis import given
from hypothesis import strategies as st

from supervisor._core.dataflow.frontier import frontier
from tests.core.dataflow.simulation import Step, World, policy_of, serial


@st.composite
def pipelines(draw, *, ordered=True, faults=False, skip=False):
    round_robin = draw(st.booleans())
    steps = []
    for _ in range(draw(st.integers(1, 3))):
        fanout = draw(st.sampled_from([None, None, 1, 4]))
        unbatch = fanout is None and draw(st.sampled_from([False, False, True]))
        retries = draw(st.integers(0, 2)) if fanout is None else 0
        policy = policy_of(
            workers=draw(st.integers(1, 4)),
            concurrency=draw(st.sampled_from([1, 1, 3])),
            ordered=ordered,
            round_robin=round_robin,
            batch=draw(st.sampled_from([1, 1, 2, 7])) if ordered or unbatch else 1,
            unbatch=unbatch,
            retries=retries,
            retry_backoff=draw(st.sampled_from([0, 0, 5, 50])) if retries else 0,
            on_error="skip" if skip else "stop",
            max_skipped=math.inf,
        )
        bad = st.dictionaries(st.integers(0, 22), st.sampled_from(["raise", "crash"]), max_size=2 * faults)
        steps.append(Step(policy, fanout, draw(bad), remote=draw(st.booleans())))
    return steps


counts = st.integers(0, 150)
worlds = st.builds(
    lambda seed, quota: lambda steps: World(steps, random.Random(seed), quota),
    st.integers(),
    st.sampled_from([math.inf, math.inf, 1, 9]),
)


@given(pipelines(faults=True, skip=True), counts, worlds)
def test_results_are_the_serial_ones_less_the_skipped(steps, count, world):
    assert world(steps).run(count)[0] == serial(list(range(count)), steps)[0]


@given(pipelines(ordered=False, faults=True, skip=True), counts, worlds)
def test_unordered_results_are_the_same_in_another_order(steps, count, world):
    assert sorted(world(steps).run(count)[0]) == sorted(serial(list(range(count)), steps)[0])


@given(pipelines(faults=True), counts, worlds)
def test_a_drain_delivers_exactly_what_precedes_the_failure(steps, count, world):
    running = world(steps)
    assert (running.run(count)[0], running.failed) == serial(list(range(count)), steps)


def test_a_drain_outlasts_an_unwanted_bundle_that_was_queued_behind_a_wanted_one():
    steps = [Step(policy_of(workers=2, round_robin=True), fanout=4, faults={3: "crash"}), Step(policy_of())]
    for seed in range(60):
        running = World(steps, random.Random(seed), math.inf)
        assert (running.run(24)[0], running.failed) == serial(list(range(24)), steps)


@given(pipelines(), counts, st.integers(0, 30), worlds)
def test_a_pass_that_was_left_does_not_touch_the_next(steps, count, taken, world):
    running = world(steps)
    running.run(1000, stop_after=taken)
    assert running.run(count)[0] == serial(list(range(count)), steps)[0]


@given(pipelines(faults=True, skip=True), counts, worlds)
def test_a_source_restarted_at_a_clean_origin_gives_exactly_the_rest(steps, count, world):
    results, origins = world(steps).run(count)
    for position, origin in enumerate(origins):
        if origin >= 0:
            assert serial(list(range(origin, count)), steps)[0] == results[position:]


@given(pipelines(faults=True, skip=True), counts, worlds)
def test_the_frontier_never_passes_what_is_still_to_come(steps, count, world):
    running, whole = world(steps), serial(list(range(count)), steps)[0]

    def look(results):
        if not running.flow.results.count and (origin := frontier(running.flow)) >= 0:
            rest = serial(list(range(origin, count)), steps)[0]
            assert whole[len(whole) - len(rest) :] == rest
            assert len(whole) - len(rest) <= len(results)

    running.run(count, look=look)
