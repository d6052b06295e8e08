"""Which rank of a hung job is named, and in what words."""

import json
from dataclasses import replace

import pytest

from supervisor._cluster.node import read
from supervisor._core.failure import hang_wording, hangs
from supervisor._core.failure.blame import Evidence, Sighting
from supervisor._core.failure.hangs import Age, Ages
from supervisor._core.failure.whereabouts import Whereabouts, spot_of, spot_of_worker
from supervisor._core.nodes import abridge
from supervisor._core.report import Failure, ProcessRecord

BRIEF, STUCK, OVERDUE = Age
LIBRARY = "/usr/lib/python3.11"


def stack(*frames):
    return "".join('  File "{}", line {}, in {}\n'.format(*each.split()) for each in frames)


def waits(rank, collective="all_reduce", group="0", groups="0", line=88):
    spot = spot_of(stack(f"/a/train.py {line} step", f"{LIBRARY}/site-packages/torch/autograd/graph.py 5 run"))
    return replace(reads(rank, groups), state="waiting", has_waited=True, spot=spot, collective=collective, group=group)


def reads(rank, groups="0"):
    return Whereabouts(job="j", rank=rank, host="a", spot=spot_of(stack("/a/data.py 41 read")), groups=list(groups))


def test_the_words():
    ranks = [reads(rank) if rank == 3 else waits(rank) for rank in range(8)]
    assert hangs.notice_of("j", STUCK, ranks).summary == (
        "ranks 0-2, 4-7 wait in all_reduce (train.py:88); rank 3 is in read (data.py:41). "
        "The odd one out is rank 3 on a"
    )


@pytest.mark.parametrize(
    ("ranks", "odd"),
    [
        pytest.param([waits(0), reads(1), reads(2)], [1, 2], id="most are late"),
        pytest.param([reads(0), reads(1)], [], id="nobody waits"),
        pytest.param([waits(0), waits(1), waits(2, line=9)], [], id="all call the same, so it is the network"),
        pytest.param([waits(0, "broadcast"), waits(1), waits(2)], [0], id="another collective"),
        pytest.param([waits(0, "broadcast"), waits(1)], [], id="a tie"),
        pytest.param(
            [waits(0, groups="01"), waits(1, groups="01"), waits(2, group="1", groups="01")], [2], id="another group"
        ),
        pytest.param([waits(0, group="1", groups="01"), reads(1, "01"), reads(2, "02")], [1], id="no member"),
        pytest.param(
            [waits(0, group="1", groups="1"), waits(1, group="2", groups="12"), reads(2, "2")], [2], id="a chain"
        ),
        pytest.param([waits(0), replace(waits(1), state="running"), reads(2)], [2], id="on the same line"),
        pytest.param(
            [waits(0), replace(reads(1), state="ended"), replace(waits(2), state="suspended")], [2, 1], id="order"
        ),
    ],
)
def test_who_is_odd(ranks, odd):
    assert [each.rank for each in hangs.odd_ones(ranks)] == odd


@pytest.mark.parametrize(
    ("nodes", "age"),
    [
        pytest.param([Ages(OVERDUE, OVERDUE), Ages(STUCK)], STUCK, id="one waits"),
        pytest.param([Ages(OVERDUE, OVERDUE), Ages()], BRIEF, id="another still calls collectives"),
        pytest.param([Ages(OVERDUE, idle=OVERDUE), Ages(OVERDUE)], BRIEF, id="work without collectives"),
        pytest.param([Ages(OVERDUE, idle=OVERDUE)] * 2, OVERDUE, id="all are idle"),
        pytest.param([Ages(OVERDUE, idle=OVERDUE, have_ended=True)] * 2, BRIEF, id="all are done"),
    ],
)
def test_when_a_job_is_stuck(nodes, age):
    assert hangs.age_of_job(nodes) is age


def explain(ranks, **failure):
    sightings = [
        Sighting(ProcessRecord(name=f"p {each.rank}"), each.rank, "j", False, whereabouts=each) for each in ranks
    ]
    explained = hangs.explain([Evidence(Failure(process="p 0", rank=0, **failure), 0)], sightings)
    return [(each.failure.rank, each.failure.consequence) for each in explained.evidence]


def test_only_a_timeout_passes_to_the_rank_that_was_waited_for():
    hung, gloo = [waits(0), reads(1)], {"kind": "exception", "type": "RuntimeError"}
    assert explain(hung, kind="timeout", message="timed out after 5 s") == [(1, False), (0, True)]
    assert explain(hung, **gloo, message="Timed out waiting 5ms for recv") == [(1, False), (0, True)]
    assert explain(hung, **gloo, message="the download timed out") == [(0, False)]
    in_passing = [replace(waits(0), has_waited=False), reads(1)]
    assert explain(in_passing, kind="timeout", message="timed out after 5 s") == [(0, False)]


def test_a_forked_worker_is_busy_only_beyond_its_own_loop():
    loop = stack("/a/train.py 3 main", f"{LIBRARY}/site-packages/torch/utils/data/_utils/worker.py 9 _worker_loop")
    assert spot_of_worker(loop + stack(f"{LIBRARY}/queue.py 1 get")) is None
    assert spot_of_worker(loop + stack(f"{LIBRARY}/site-packages/PIL/Image.py 7 open")).line == "Image.py:7"


def test_a_large_job_fits_the_store_and_the_log():
    deep = stack(*["/a/model.py 1 forward"] * 900)
    ranks = [replace(waits(rank, line=rank), threads=f"{deep}{rank}") for rank in range(16)]
    packed = abridge.pack_ranks(ranks, abridge.ALARM_BYTES)
    assert len(json.dumps(packed)) <= abridge.ALARM_BYTES * 1.1
    summary = hang_wording.summary(read(abridge.unpack(packed), list[Whereabouts]), [])
    assert summary.startswith("rank 0 waits in all_reduce (train.py:0); ")
    assert summary.endswith("; 8 other ranks elsewhere")
