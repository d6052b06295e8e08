"""Requests, cancellations, pins and deaths, under every interleaving that the seeds reach."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._child.workers.stepping import End
from supervisor._core.dataflow.policy import Role
from supervisor._core.dataflow.reruns import Reruns
from supervisor._runtime.workers import call_failures
from tests.core.dataflow.request_simulation import Step, World
from tests.core.dataflow.simulation import policy_of


@pytest.fixture(autouse=True, scope="module")
def quiet():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(call_failures, "log_failure", lambda *_: None)
        yield


def step_of(workers, concurrency=1, retries=0, fanout=None, faults=()):
    policy = policy_of(Role.REQUESTS, workers=workers, ordered=False, concurrency=concurrency, retries=retries)
    return Step(policy, fanout, dict(faults))


faults = st.dictionaries(st.integers(0, 10), st.sampled_from(["exception", "signal"]), max_size=2)
sizes = {"workers": st.integers(1, 3), "concurrency": st.sampled_from([1, 1, 3])}
plain_steps = st.builds(step_of, **sizes, retries=st.integers(0, 2), faults=faults)
chains = st.lists(plain_steps, min_size=1, max_size=3)
counts, seeds, rates = st.integers(0, 40), st.builds(random.Random, st.integers()), st.sampled_from([0, 0.02, 0.1])


def serial(argument, steps):
    for step in steps:
        if fault := step.fault(argument):
            return fault
        argument += 1
    return argument


def check_nothing_is_held(world):
    assert all(stage.ledger.is_empty and not stage.ledger.queued for stage in world.router.stages)


@given(chains, counts, seeds, rates, st.booleans())
def test_each_request_gets_its_own_outcome_once_whatever_is_cancelled_beside_it(steps, count, rng, cancels, kills):
    world = World(steps, rng, kills=kills)
    for request in world.run(count, pins=True, cancels=cancels):
        if not request.is_withdrawn:
            assert request.outcomes == [serial(request.argument, steps)]
        else:
            assert request.outcomes in ([], ["exception"], ["signal"])
    world.router.pump()
    check_nothing_is_held(world)


@given(chains, counts, seeds, st.booleans())
def test_a_request_that_is_cancelled_before_its_call_is_never_called(steps, count, rng, kills):
    world = World(steps, rng, kills=kills)
    for request in world.run(count, pins=True, cancels=0.1):
        if request.is_withdrawn and not request.calls_when_withdrawn:
            assert not world.calls_of(request)


def check_pins_through_deaths(step, count, rng):
    world = World([step], rng)
    for request in world.run(count, pins=True, deaths=0.05):
        assert request.outcomes in ([serial(request.argument, [step])], ["signal"])
        if request.asked_pin is not None:
            assert set(world.calls_of(request)) == {(0, request.asked_pin)}, "it went to another worker"
    check_nothing_is_held(world)


@given(plain_steps, counts, seeds)
def test_a_pinned_request_goes_to_no_other_worker_whoever_dies(step, count, rng):
    check_pins_through_deaths(step, count, rng)


def test_the_simulation_notices_a_rerun_that_has_lost_its_pin(monkeypatch):
    def add_for_anyone(self, bundle, add=Reruns.add):
        bundle.pin = None
        add(self, bundle)

    monkeypatch.setattr(Reruns, "add", add_for_anyone)
    with pytest.raises(AssertionError, match="it went to another worker"):
        check_pins_through_deaths(step_of(workers=3), 200, random.Random(0))


generators = st.builds(step_of, **sizes, fanout=st.integers(0, 4), faults=faults)


@given(generators, st.lists(plain_steps, max_size=2), counts, seeds, rates)
def test_a_generator_gives_all_or_fails_and_none_is_left_half_way(first, later, count, rng, cancels):
    world = World([first, *later], rng)
    for request in world.run(count, cancels=cancels):
        assert all(branch.outcomes == [serial(request.argument + 1, later)] for branch in request.branches)
        if request.outcomes == [End]:
            assert len(request.branches) == first.fanout
        elif not request.is_withdrawn:
            assert len(request.outcomes) == 1
            assert first.fault(request.argument) or "signal" in first.faults.values()
    assert not any(process.generators for process in world.processes)
    check_nothing_is_held(world)
