import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import Pipeline, Stage
from supervisor._core import lifecycle
from supervisor._core.dataflow.bundle import Bundle, Progress
from supervisor._core.failure.blame import Evidence, weigh
from supervisor._core.lifecycle import Event, State
from supervisor._core.report import Failure
from supervisor._core.stall import StallClock, sampling_period
from supervisor._core.text import printable, shorten
from tests.core.dataflow.simulation import chunk_of


@given(st.lists(st.sampled_from([Event.DISMISS, Event.ASK, Event.HANG, Event.FORCE]), min_size=1))
def test_deadlines_alone_end_any_child_that_is_on_its_way_out(events):
    state = State.RUNNING
    for event in [*events, *[Event.DEADLINE] * 3]:
        state, _ = lifecycle.step(state, event)
    assert state is State.GONE


@pytest.mark.parametrize(
    ("state", "status", "may_finish", "ended"),
    [
        (State.RUNNING, 0, True, "finished"),
        (State.RUNNING, 0, False, "failed"),
        (State.RUNNING, -signal.SIGTERM, True, "failed"),
        (State.ASKED, -signal.SIGTERM, False, "stopped"),
        (State.ASKED, 1, False, "stopped"),
        (State.ASKED, -signal.SIGSEGV, False, "failed"),
        (State.KILLED, -signal.SIGKILL, False, "killed"),
    ],
)
def test_what_an_exit_means(state, status, may_finish, ended):
    assert lifecycle.judge_exit(state, status, may_finish=may_finish) == ended


def evidence(process, at, type="ValueError", after_stop=False):
    return Evidence(Failure(process=process, kind="exception", type=type, message=process), at, after_stop)


@given(st.permutations(range(4)))
def test_the_root_cause_is_first_hand_however_late_it_is(times):
    ranked = weigh(
        [
            evidence("reset", times[0], type="ConnectionResetError"),
            evidence("handling", times[1], after_stop=True),
            evidence("cause", times[2]),
            evidence("later cause", times[2] + 0.5),
        ]
    )
    assert [(each.failure.process, each.failure.consequence) for each in ranked] == [
        ("cause", False),
        ("later cause", False),
        ("reset", True),
        ("handling", True),
    ]


def test_what_only_followed_a_stop_is_no_failure():
    assert weigh([evidence("handling", 0, after_stop=True)]) == []


def test_a_stall_is_counted_from_the_last_progress_and_not_through_a_suspension():
    clock = StallClock(period := sampling_period(1.0))
    assert all(clock.note(mark, period) == 0 for mark in range(100))
    assert clock.note(99, 3600) < 1
    assert any(clock.note(99, period) >= 1 for _ in range(16))


@given(st.text(st.characters(), max_size=50))
def test_printable_text_encodes_and_holds_no_control_character(text):
    shown = printable(text + "\x1b[2J\x9b\ud800")
    assert not set(shown.encode().decode()) & ({chr(code) for code in (*range(32), *range(127, 160))} - {"\t", "\n"})


def test_shortening_keeps_both_ends():
    assert shorten("ab" + "x" * 1000 + "yz", 4) == "ab ... [1,000 characters left out] ... yz"


def numbers(_):
    yield 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Stage("jobs:decode"), "call must be a function or a class"),
        (lambda: Stage(str, workers=0), "workers must be at least 1"),
        (lambda: Stage(str, workers=True), "workers must be a whole number"),
        (lambda: Stage(str, workers="all"), "or 'auto'"),
        (lambda: Stage(str, workers=5000), "at most 4096"),
        (lambda: Stage(str, timeout="5s"), "timeout must be a number of seconds"),
        (lambda: Stage(str, timeout=float("nan")), "finite"),
        (lambda: Stage(str, batch_wait=1), "batch_wait needs batch"),
        (lambda: Stage(numbers, retries=1), "generator"),
        (lambda: Stage(str, on_error="ignore"), "'stop' or 'skip'"),
        (lambda: Pipeline(str), r"write Stage\(...\) around"),
        (lambda: Pipeline(dispatch="random"), "'balanced' or 'round_robin'"),
        (lambda: Pipeline(grace=-1), "grace"),
        (lambda: Pipeline(Stage(str, workers=4000), Stage(str, workers=97)).__enter__(), "at most 4096 workers"),
    ],
)
def test_a_bad_option_is_refused_by_name(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(("generator", "first"), [(False, 4), (True, 4), (True, 0)])
def test_an_account_after_a_gap_names_the_call_and_delivers_nothing(generator, first):
    bundle = Bundle(0, [], 1, range(10))
    assert bundle.absorb(Progress(1, first, chunk_of([7]), 5, ()), generator=generator) is None
    assert bundle.done == 5
