"""Blame among real ranks, from what torch would print."""

import socket
from importlib.util import find_spec

import pytest

MEET = """
    import os, pathlib, sys, time
    rank = int(os.environ["RANK"])
    def wait_for(name):
        while not os.path.exists(name):
            time.sleep(0.01)
    def hang():
        pathlib.Path(f"hung-{rank}").touch(), time.sleep(1000)
"""


def test_nccls_watchdog_aborts_the_rank_that_waited(shell):
    script = """
    late = "Watchdog caught collective operation timeout"
    if rank == 2:
        print(late)
    if rank:
        hang()
    wait_for("hung-1"), wait_for("hung-2")
    print(f"  what():  {late}", *(f"frame #{n}: c10::Error::Error()" for n in range(300)), sep="\\n", flush=True)
    os.abort()
    """
    shell.write("train.py", MEET + script)
    assert shell.run("launch", "-n", 3, "train.py") == 1
    cause, aborted = shell.report["failures"]
    assert (cause["rank"], cause["kind"]) == (1, "timeout")
    assert aborted["message"] == "was killed by SIGABRT: Watchdog caught collective operation timeout"
    assert aborted["consequence"]
    assert len(aborted["log_tail"]) == 1
    assert [(each["rank"], each["reason"]) for each in shell.report["suspects"]] == [(1, "stalled")]


def test_an_exception_is_found_though_it_never_ended_its_command(shell):
    script = """
    if rank == 1:
        print("[rank1]: Traceback (most recent call last):", "[rank1]: KeyError: 1", sep="\\n")
        hang()
    wait_for("hung-1")
    try:
        raise ValueError("bad batch")
    finally:
        raise RuntimeError("Connection closed by peer")
    """
    shell.write("train.py", MEET + script)
    assert shell.run("launch", "-n", 2, "--grace", 0.5, "--", "sh", "-c", "exec python train.py") == 1
    told = [(each["rank"], each["type"]) for each in shell.report["failures"]]
    assert told == [(0, "ValueError"), (1, "KeyError"), (0, "RuntimeError")]
    assert not shell.cause["consequence"]


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
def test_a_port_that_is_taken_is_the_cause(shell):
    shell.write("train.py", "import torch.distributed\ntorch.distributed.init_process_group('gloo')")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        master = f"127.0.0.1:{taken.getsockname()[1]}"
        assert shell.run("launch", "-n", 2, "--grace", 0.5, "--master", master, "train.py") == 1
    assert (shell.cause["rank"], shell.cause["consequence"], shell.report["suspects"]) == (0, False, [])
    assert "address already in use" in shell.cause["message"].lower()
