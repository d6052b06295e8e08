"""However a run ends, it ends by itself and leaves nothing."""

import asyncio
import atexit
import contextlib
import fcntl
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from supervisor import Pipeline, ProcessFailed, Shutdown, Stage, Supervisor, current
from supervisor._runtime.group import child_process, keeper_line
from tests import jobs
from tests.processes import PATIENCE, descendants, run_script, start_script, titled, until, wait_for_orphans, wait_until
from tests.running import collect, run, run_failing


def endings(report):
    return [process.ended for process in report.processes]


def last_one_fails(folder, others):
    """Of three workers, two are in `others` when the third raises."""

    class Stage3:
        def __call__(self, item):
            if item == 2:
                jobs.wait_for(folder / "in 0", folder / "in 1")
                jobs.raise_oops()
            return others(lambda: (folder / f"in {item}").touch())

        def close(self):
            time.sleep(0.01)
            (folder / f"closed {current().index}").touch()

    return Stage(Stage3, workers=3)


async def test_siblings_get_shutdown_and_are_closed(tmp_path):
    def sleep(entered):
        try:
            entered()
            jobs.sleep_forever()
        except Shutdown:
            jobs.append(tmp_path / "told", "Shutdown")
            raise

    failed = await run_failing(ValueError, range(9), last_one_fails(tmp_path, sleep), dispatch="round_robin")
    assert (tmp_path / "told").read_text().split() == ["Shutdown"] * 2
    assert len(list(tmp_path.glob("closed *"))) == 3
    assert endings(failed.report) == ["stopped", "stopped", "stopped", "failed"]
    assert len(failed.report.failures) == 1


async def test_a_stop_that_comes_while_a_class_is_being_made_is_a_stop(tmp_path):
    def make_class(entered):
        class Slow:
            def __set_name__(self, *_):
                entered()
                jobs.sleep_forever()

        type("Owner", (), {"slow": Slow()})

    failed = await run_failing(ValueError, range(9), last_one_fails(tmp_path, make_class), dispatch="round_robin")
    assert endings(failed.report) == ["stopped", "stopped", "stopped", "failed"]


async def test_a_stop_that_comes_during_a_finalizer_is_not_lost(tmp_path, capfd):
    class Slow:
        def __init__(self, entered):
            self.entered = entered

        def __del__(self):
            self.entered()
            jobs.sleep_forever()

    def drop_and_sleep(entered):
        Slow(entered)
        jobs.sleep_forever()

    failed = await run_failing(ValueError, range(9), last_one_fails(tmp_path, drop_and_sleep), dispatch="round_robin")
    assert endings(failed.report) == ["stopped", "stopped", "stopped", "failed"]
    assert "Shutdown" not in capfd.readouterr().err


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_coroutines_are_cancelled(tmp_path, concurrency):
    async def stage(item):
        if item == 1:
            jobs.wait_for(tmp_path / "in")
            jobs.raise_oops()
        try:
            (tmp_path / "in").touch()
            await asyncio.sleep(jobs.FOREVER)
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            (tmp_path / "cancelled").touch()
            raise

    await run_failing(ValueError, range(2), Stage(stage, workers=2, concurrency=concurrency), dispatch="round_robin")
    assert (tmp_path / "cancelled").exists()


async def test_threads_may_finish_their_item(tmp_path):
    def stage(item):
        if item == 1:
            jobs.wait_for(tmp_path / "in")
            jobs.raise_oops()
        (tmp_path / "in").touch()
        time.sleep(0.3)
        (tmp_path / "finished").touch()

    await run_failing(ValueError, range(2), Stage(stage, concurrency=2))
    assert (tmp_path / "finished").exists()


async def test_all_are_stopped_while_the_consumer_is_not_reading(tmp_path):
    def stage(item):
        if item == 1:
            jobs.wait_for(tmp_path / "paused")
            jobs.raise_oops()
        return b"x" * 2**20

    async with Pipeline(Stage(stage, workers=3), dispatch="round_robin") as pipeline:
        stream = pipeline.stream(itertools.count)
        await anext(stream)
        (tmp_path / "paused").touch()
        await until(lambda: not descendants())
        with pytest.raises(ValueError, match="oops"):
            await anext(stream)


async def test_a_failure_that_no_stream_met_is_raised_from_the_block():
    with pytest.raises(ProcessFailed, match=r"worker process 0 .*SIGKILL"):  # noqa: PT012
        async with Pipeline(Stage(jobs.same)):
            titled("worker process 0").kill()
            await until(lambda: not descendants())


@pytest.mark.parametrize("how", ["ignores", "catches", "holds the GIL"])
async def test_stubborn_siblings_are_killed_with_their_stacks_in_the_report(tmp_path, how):
    def stubborn(entered):
        if how == "ignores":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            with contextlib.suppress(BaseException):
                entered()
                jobs.hold_the_gil() if how == "holds the GIL" else jobs.sleep_forever()

    stage = last_one_fails(tmp_path, stubborn)
    failed = await run_failing(ValueError, range(9), stage, dispatch="round_robin", grace=1)
    assert endings(failed.report)[1:] == ["killed", "killed", "failed"]
    assert all("in stubborn" in process.stack for process in failed.report.processes[1:3])
    assert len(failed.report.failures) == 1


async def test_a_sibling_that_swallows_shutdown_takes_no_more_work(tmp_path):
    def swallow(entered):
        with contextlib.suppress(BaseException):
            jobs.append(tmp_path / "calls", "call")
            entered()
            jobs.sleep_forever()
        return "wrong"

    failed = await run_failing(ValueError, range(99), last_one_fails(tmp_path, swallow), dispatch="round_robin")
    assert (failed.results, (tmp_path / "calls").read_text().split()) == ([], ["call"] * 2)
    assert "killed" not in endings(failed.report)


@pytest.mark.parametrize("style", ["function", "generator", "coroutine", "source"])
async def test_a_sigterm_from_outside_is_a_failure_even_if_shutdown_is_swallowed(style):
    def function(item):
        with contextlib.suppress(Shutdown):
            if item == 500:
                os.kill(os.getpid(), signal.SIGTERM)
                jobs.sleep_forever()
            return item
        return -1

    def generator(item):
        yield from filter((-1).__ne__, [function(item)])

    async def coroutine(item):
        with contextlib.suppress(asyncio.CancelledError):
            if item == 500:
                os.kill(os.getpid(), signal.SIGTERM)
                await asyncio.sleep(jobs.FOREVER)
            return item
        return -1

    source = (lambda: itertools.takewhile((-1).__ne__, map(function, range(999)))) if style == "source" else range(999)
    call = {"function": function, "generator": generator, "coroutine": coroutine}.get(style, jobs.same)
    failed = await run_failing(ProcessFailed, source, Stage(call), drain=30)
    assert (failed.cause.signal, failed.results) == ("SIGTERM", list(range(500)))


async def test_a_stages_reset_connection_outranks_what_a_sibling_was_handling(tmp_path):
    def stage(item):
        try:
            if item:
                raise KeyError("a miss in a cache")
        except KeyError:
            (tmp_path / "handling").touch()
            jobs.sleep_forever()
        jobs.wait_for(tmp_path / "handling")
        raise ConnectionResetError

    failed = await run_failing(ConnectionResetError, range(2), Stage(stage, workers=2), dispatch="round_robin")
    assert not failed.cause.consequence


@pytest.mark.parametrize("fault", ["segfault", "sleep"])
async def test_a_call_that_break_has_left_behind_cannot_fail_the_next_pass(tmp_path, fault):
    def stage(item):
        if item == "left behind":
            (tmp_path / "begun").touch()
            jobs.wait_for(tmp_path / "broken out")
            jobs.FAULTS[fault]()
        return item

    async with Pipeline(Stage(stage, timeout=2)) as pipeline:
        async for _ in pipeline.stream(["first", "left behind"]):
            await until((tmp_path / "begun").exists)
            break
        await asyncio.sleep(0)
        (tmp_path / "broken out").touch()
        assert await collect(pipeline, [1, 2]) == [1, 2]


async def test_a_stream_whose_wait_was_cancelled_does_not_look_complete():
    async with Pipeline(Stage(jobs.fail_at, kwargs={"at": 0, "fault": "sleep"})) as pipeline:
        stream = pipeline.stream(range(3))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        with pytest.raises(RuntimeError, match="ended early"):
            await anext(stream)


async def test_an_error_that_a_sibling_was_handling_is_listed_behind_the_cause(tmp_path):
    def handling(entered):
        try:
            raise KeyError("being handled")
        except KeyError:
            entered()
            jobs.sleep_forever()

    failed = await run_failing(ValueError, range(3), last_one_fails(tmp_path, handling), dispatch="round_robin")
    assert [(each.type, each.consequence) for each in failed.report.failures] == [
        ("ValueError", False),
        ("KeyError", True),
        ("KeyError", True),
    ]


@pytest.mark.parametrize("obstacle", ["thread", "atexit"])
async def test_a_failing_child_that_cannot_exit_stops_the_others_all_the_same(tmp_path, obstacle):
    def stuck():
        if obstacle == "thread":
            threading.Thread(target=jobs.wait_for, args=[tmp_path / "sibling stopped"]).start()
        else:
            atexit.register(jobs.wait_for, tmp_path / "sibling stopped")
        jobs.raise_oops()

    def sibling():
        try:
            (tmp_path / "up").touch()
            jobs.sleep_forever()
        finally:
            (tmp_path / "sibling stopped").touch()

    with pytest.raises(ValueError, match="oops"):  # noqa: PT012
        async with Supervisor(grace=jobs.FOREVER) as group:
            await group.spawn(sibling, ready=["test", "-e", tmp_path / "up"])
            await group.spawn(stuck)


async def test_no_grace_does_not_fail_a_complete_run():
    assert await run([1], Stage(jobs.same), grace=0) == [1]


async def test_a_close_that_never_returns_is_a_failure():
    class Stuck:
        def __call__(self, item):
            return item

        def close(self):
            jobs.sleep_forever()

    failed = await run_failing(ProcessFailed, [1], Stage(Stuck), grace=1)
    assert failed.cause.kind == "timeout"
    assert "in close" in failed.text


async def test_a_worker_killed_half_way_through_a_frame():
    def torn(item):
        if item == 5:
            from supervisor._child import context

            os.write(context.this_process.fds["data"], (10**6).to_bytes(8, "little") + b"fragment")
            os.kill(os.getpid(), signal.SIGKILL)
        return item

    failed = await run_failing(ProcessFailed, range(9), Stage(torn), drain=30)
    assert (failed.results, failed.cause.signal, failed.cause.item_index) == ([0, 1, 2, 3, 4], "SIGKILL", 5)


def start_grandchildren(_=None):
    stays = subprocess.Popen(["sleep", "3600"])
    leaves = subprocess.Popen(["sh", "-c", "trap '' TERM; setsid sleep 3600 & yes"], start_new_session=True)
    stays.returncode = leaves.returncode = 0  # so that Popen does not warn


async def test_grandchildren_are_gone_too_and_delay_nothing(capfd):
    await run([0], Stage(start_grandchildren), grace=jobs.FOREVER)
    assert not descendants()
    capfd.readouterr()


BUSY_HOST = """
    import ctypes, os, subprocess, sys, time
    from supervisor import Pipeline, Stage

    def block(_=None):
        subprocess.Popen(["setsid", "sleep", "3600"])
        open("blocked", "w").close()
        ctypes.PyDLL(None).sleep(3600)

    class Starting:
        __init__ = __call__ = block

    with Pipeline(Stage(Starting if STATE == "starting" else block, workers=2)) as pipeline:
        if os.fork() == 0:  # which keeps the lifeline open after the host's death
            os.read(0, 1)
            os._exit(0)
        if STATE == "idle":
            open("blocked", "w").close()
            time.sleep(3600)
        list(pipeline.stream([0]))
"""


@pytest.mark.parametrize("state", ["idle", "busy", "starting"])
def test_a_killed_host_leaves_nothing(tmp_path, state):
    with start_script(tmp_path, BUSY_HOST.replace("STATE", repr(state)), stdin=subprocess.PIPE) as host:
        wait_until((tmp_path / "blocked").exists)
        guard = titled("guard")
        ours = [guard, *guard.children(recursive=True)]
        host.kill()
        host.wait()
        assert psutil.wait_procs(ours, timeout=30)[1] == []
    wait_for_orphans()


@pytest.mark.parametrize("victim", ["keeper", "guard"])
async def test_a_killed_keeper_or_guard_is_the_cause(tmp_path, victim):
    def busy(_):
        subprocess.Popen(["setsid", "sleep", "3600"])
        (tmp_path / "busy").touch()
        jobs.hold_the_gil()

    async with Pipeline(Stage(busy, workers=2), grace=0.2) as pipeline:
        reading = asyncio.create_task(collect(pipeline, [0]))
        await until((tmp_path / "busy").exists)
        titled(victim).kill()
        with pytest.raises(ProcessFailed, match=f"{victim} was killed by SIGKILL"):
            await reading
    if victim == "guard":  # the keeper was orphaned
        wait_for_orphans()


@pytest.mark.parametrize("victim", ["keeper", "guard"])
async def test_a_suspended_keeper_or_guard_changes_nothing(victim):
    async with Pipeline(Stage(jobs.same)) as pipeline:
        titled(victim).suspend()
        assert await collect(pipeline, range(3)) == [0, 1, 2]
    assert pipeline.report.outcome == "completed"


@pytest.mark.skipif(sys.version_info < (3, 11, 6), reason="needs a Python that lets threads run during vfork")
def test_a_guard_that_is_suspended_before_its_exec_changes_nothing(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    code = f"""
    import sys, supervisor
    sys.executable = {str(python)!r}
    with supervisor.Pool(1) as pool:
        print(pool.submit(abs, -1).result())
    """
    with open(python) as leased:  # which makes `exec` wait for us
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # unlike SIGIO, it is ignored
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        with start_script(tmp_path, code) as host:
            try:
                wait_until(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
                (guard,) = psutil.Process(host.pid).children()
                guard.suspend()
                wait_until(lambda: guard.status() == psutil.STATUS_STOPPED)
                leased.close()
                assert host.communicate(timeout=PATIENCE) == ("1\n", "")
            finally:
                host.kill()


async def test_leaving_with_work_in_flight_is_a_quiet_stop(capfd):
    async with Pipeline(
        Stage(jobs.fail_at, kwargs={"at": 1, "fault": "sleep"}, workers=2), grace=jobs.FOREVER
    ) as pipeline:
        async for _ in pipeline.stream(itertools.count):
            break
    assert (pipeline.report.outcome, pipeline.report.failures, capfd.readouterr()) == ("stopped", [], ("", ""))


async def test_an_exception_in_the_consumer_is_the_one_raised(capfd):
    with pytest.raises(KeyError):  # noqa: PT012
        async with Pipeline(Stage(jobs.same, workers=2)) as pipeline:
            async for _ in pipeline.stream(itertools.count):
                raise KeyError
    assert (pipeline.report.outcome, capfd.readouterr()) == ("stopped", ("", ""))


@pytest.mark.parametrize("turns", [1, 2, 5, "until running"])
async def test_cancellation_again_and_again(turns, capfd):
    pipeline, running = Pipeline(Stage(jobs.same, workers=3)), asyncio.Event()

    async def consume():
        async with pipeline:
            async for _ in pipeline.stream(itertools.count):
                running.set()

    task = asyncio.create_task(consume())
    if turns == "until running":
        await running.wait()
    else:
        for _ in range(turns):
            await asyncio.sleep(0)
    while task.cancel():
        await asyncio.sleep(0.001)
    assert (task.cancelled(), descendants(), pipeline.report.outcome) == (True, [], "stopped")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "ending",
    [
        "pipeline = Pipeline(Stage(str)).__enter__(); stream = pipeline.stream(itertools.count); next(stream)",
        "pipeline = asyncio.run(Pipeline(Stage(str)).__aenter__())",
    ],
)
def test_the_interpreter_exits_though_a_pipeline_was_never_closed(tmp_path, ending):
    done = run_script(tmp_path, f"import asyncio, itertools\nfrom supervisor import Pipeline, Stage\n{ending}")
    assert (done.returncode, done.stderr) == (0, "")
    wait_for_orphans()


def test_a_pipeline_that_is_dropped_is_stopped():
    Pipeline(Stage(jobs.same)).__enter__()
    gc.collect()
    assert not descendants()


def test_ctrl_c_stops_a_blocking_host_and_a_second_one_kills(tmp_path):
    code = """
        import time
        from supervisor import Pipeline, Shutdown, Stage

        def stubborn(_):
            try:
                open("running", "w").close()
                time.sleep(3600)
            except Shutdown:
                open("asked", "w").close()
                time.sleep(3600)

        with Pipeline(Stage(stubborn), grace=3600) as pipeline:
            list(pipeline.stream([0]))
    """
    with start_script(tmp_path, code, process_group=0) as host:
        for step in ("running", "asked"):
            wait_until((tmp_path / step).exists)
            os.killpg(host.pid, signal.SIGINT)
        errors = host.communicate()[1]
    assert host.returncode == -signal.SIGINT
    assert "worker process" not in errors


def test_a_host_that_ignores_sigchld_and_sighup(tmp_path):
    code = """
        import os, signal
        from supervisor import Pipeline, ProcessFailed, Stage

        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        try:
            with Pipeline(Stage(lambda number: os.kill(os.getpid(), number))) as pipeline:
                list(pipeline.stream([signal.SIGHUP, signal.SIGABRT]))
        except ProcessFailed as error:
            print(error.report.root_cause.signal, error.report.root_cause.item_index)
    """
    assert run_script(tmp_path, code).stdout == "SIGABRT 1\n"


async def test_an_orphan_that_fails_is_reaped_and_not_blamed():
    def leave_an_orphan(_):
        orphan = int(subprocess.check_output(["sh", "-c", "(sleep 0.05; exit 3) >/dev/null & echo $!"]))
        while os.path.exists(f"/proc/{orphan}"):
            time.sleep(0.005)
        return "reaped"

    assert await run([0], Stage(leave_an_orphan)) == ["reaped"]


async def test_a_child_that_survives_sigkill_is_named_and_not_waited_for(monkeypatch):
    # No process can be made unkillable on demand, so here the signals are withheld.
    monkeypatch.setattr(keeper_line.KeeperLine, "send_signals", lambda *_, **__: None)
    monkeypatch.setattr(child_process, "_KILL_SECONDS", 0.1)
    async with Supervisor(grace=0.1) as group:
        await group.spawn(["sleep", "3600"], name="stuck", service=True)
    assert [(each.name, each.ended) for each in group.report.processes] == [("stuck", "survived")]


async def test_a_bug_in_judging_a_death_still_ends_the_run(monkeypatch):
    monkeypatch.setattr("supervisor._runtime.workers.call_failures.find_suspects", lambda *_: [][0])
    stage = Stage(jobs.fail_at, kwargs={"at": 3, "fault": "segfault"}, workers=3)
    assert (await run_failing(IndexError, range(10), stage)).cause.process == "supervisor"
