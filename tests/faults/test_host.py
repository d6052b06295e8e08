"""Living in someone else's process."""

import asyncio
import gc
import logging
import os
import random
import re
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import structlog
import uvloop

from supervisor import Pipeline, Pool, Stage, current
from supervisor._wire.page import create_page_file
from tests import jobs
from tests.processes import descendants, open_descriptors, run_script, start_script, wait_for_orphans
from tests.running import collect, run, run_failing


async def test_the_host_is_neither_touched_nor_inherited():
    def inherited(_):
        return [
            os.readlink(f"/proc/self/fd/{fd}")
            for fd in os.listdir("/proc/self/fd")[:-1]
            if os.path.exists(f"/proc/self/fd/{fd}")
        ]

    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        return handlers, signal.pthread_sigmask(signal.SIG_BLOCK, ()), logging.root.handlers[:], dict(os.environ)

    forks = []
    os.register_at_fork(before=lambda: forks.append(1))
    before = state()
    with socket.create_server(("127.0.0.1", 0)) as listener, subprocess.Popen(["sh", "-c", "exit 7"]) as own_child:
        listener.set_inheritable(True)
        async with Pipeline(Stage(inherited)) as one, Pipeline(Stage(jobs.double)) as other:
            (held,), doubled = await asyncio.gather(collect(one, [0]), collect(other, [1]))
            assert state() == before
        assert os.readlink(f"/proc/self/fd/{listener.fileno()}") not in held
        assert os.waitid(os.P_PID, own_child.pid, os.WEXITED | os.WNOWAIT).si_status == 7
    assert (doubled, forks, structlog.is_configured()) == ([2], [], False)


def test_started_from_a_thread_that_then_ends():
    pipeline = Pipeline(Stage(jobs.double))
    thread = threading.Thread(target=pipeline.__enter__)
    thread.start()
    thread.join()
    try:
        assert list(pipeline.stream([1])) == [2]
    finally:
        pipeline.__exit__(None, None, None)


@pytest.mark.parametrize("runner", [asyncio.run, uvloop.run])
def test_either_event_loop(runner):
    assert runner(run(range(3), Stage(jobs.double))) == [0, 2, 4]
    assert runner(run_failing(ValueError, [0], Stage(jobs.fail_at, kwargs={"at": 0}))).cause.item_index == 0


async def test_the_blocking_form_inside_a_running_loop_as_in_a_notebook():
    cell = {"__name__": "__main__"}
    exec("FACTOR = 3\ndef scale(item): return FACTOR * item", cell)
    with Pipeline(Stage(cell["scale"])) as pipeline:
        assert list(pipeline.stream([1, 2])) == [3, 6]


def test_a_script_with_no_main_guard(tmp_path):
    code = """
        import dataclasses, enum, multiprocessing
        from supervisor import Pipeline, Stage

        print("top level")
        CALLS = []

        class Colour(enum.Enum):
            RED = 1

        @dataclasses.dataclass
        class Point:
            x: int
            colour: Colour = Colour.RED
            def note(self):
                CALLS.append(self.x)

        def square(x):
            return x * x

        def move(point):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                point.x = pool.apply(square, [point.x])
            return point

        note = Point.note
        with Pipeline(Stage(lambda point: point), Stage(move)) as pipeline:
            points = list(pipeline.stream(lambda: map(Point, range(3))))
        for point in points:
            point.note()
        print(points == [Point(0), Point(1), Point(4)], points[0].colour is Colour.RED, Point.note is note, CALLS)
    """
    done = run_script(tmp_path, code)
    assert (done.stdout, done.stderr) == ("top level\nTrue True True [0, 1, 4]\n", "")


async def test_a_nested_pipeline_works_and_is_cleaned_up_after_a_crash():
    def nested(item):
        with Pipeline(Stage(lambda n: n + item, workers=2)) as inner:
            total = sum(inner.stream(range(4)))
            jobs.fail_at(item, 2, "sigkill")
        return total

    async with Pipeline(Stage(nested, on_error="skip")) as pipeline:
        assert await collect(pipeline, range(4)) == [6, 10, 18]


def test_many_descriptors_already_open_and_then_too_few(tmp_path):
    code = """
        import os, resource
        from supervisor import Pipeline, Stage

        def attempt(workers):
            try:
                with Pipeline(Stage(str, workers=workers)) as pipeline:
                    return list(pipeline.stream([1]))
            except OSError as error:
                return error.strerror

        resource.setrlimit(resource.RLIMIT_NOFILE, (1200, 1200))
        held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        print(attempt(2))
        before = os.listdir("/proc/self/fd")
        for _ in range(9):
            held.append(os.open(os.devnull, os.O_RDONLY))
            print(attempt(100))
        print(len(os.listdir("/proc/self/fd")) - len(before))
    """
    done = run_script(tmp_path, code)
    works, *refusals, grown = done.stdout.splitlines()
    assert (works, grown, done.stderr) == ("['1']", "9", "")
    assert all("the limit of 1200 open files" in refusal for refusal in refusals)


def test_a_host_with_its_standard_streams_closed(tmp_path):
    code = """
        import asyncio, os
        from supervisor import Pipeline, Stage

        async def main():
            for fd in range(3):
                os.close(fd)
            async with Pipeline(Stage(str)) as pipeline:
                os._exit(7 if [x async for x in pipeline.stream([1])] == ["1"] else 1)

        asyncio.run(main())
    """
    assert run_script(tmp_path, code).returncode == 7
    wait_for_orphans()


async def test_each_process_has_its_own_random_stream_and_a_seed_repeats_a_run():
    def draw(_):
        import random

        import numpy

        return random.random(), numpy.random.random(), current().seed

    async def draws(seed):
        return await run(range(6), Stage(draw, workers=3), dispatch="round_robin", seed=seed)

    state = random.getstate()
    first = await draws(1)
    assert [len(set(column)) for column in zip(*first, strict=True)] == [6, 6, 3]
    assert first == await draws(1) != await draws(2)
    assert await draws(None) != await draws(None)
    assert random.getstate() == state


async def test_torch_is_seeded_too():
    torch = pytest.importorskip("torch", reason="torch is not installed")
    torch.manual_seed(2**60)  # as the system's would be
    seeds = await run(
        range(2), Stage(lambda _: (torch.initial_seed(), current().seed), workers=2), dispatch="round_robin"
    )
    assert seeds[0][0] == seeds[0][1] != seeds[1][1] == seeds[1][0]


@pytest.mark.parametrize(("chosen", "expected"), [(None, ("1", "1")), ("3", ("3", None))])
async def test_blas_threads_are_capped_unless_the_user_chose(monkeypatch, chosen, expected):
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    for name in names:
        monkeypatch.delenv(name, raising=False)
    if chosen:
        monkeypatch.setenv(names[0], chosen)
    stage = Stage(lambda _: (tuple(map(os.environ.get, names)), np.ones(1) and len(os.listdir("/proc/self/task"))))
    ((caps, threads),) = await run([0], stage)
    assert caps == expected
    assert chosen or threads == 1


async def test_children_import_nothing_heavy():
    (modules,) = await run(["list(__import__('sys').modules)"], Stage(eval))
    assert not {"asyncio", "structlog", "cloudpickle", "subprocess"} & set(modules)
    assert not {"inspect", "dataclasses"} & set(modules) or sys.version_info >= (3, 14)  # whose `traceback` needs them


def test_a_worker_that_compares_small_variables_does_not_load_openssl(tmp_path):
    (tmp_path / "own.py").write_text("import sys\nNAMES = ['_hashlib']\ndef has(at): return NAMES[at] in sys.modules")
    script = """
        import own
        from supervisor import Pool
        with Pool(1) as pool:
            print(pool.submit(own.has, 0).result())
    """
    assert run_script(tmp_path, script).stdout == "False\n"


def test_a_host_that_does_not_use_structlog_does_not_pay_for_it(tmp_path):
    script = """
        import sys
        from supervisor import Pool
        with Pool(1) as pool:
            pool.submit(print, "hello").result()
        print("structlog" in sys.modules)
    """
    ended = run_script(tmp_path, script)
    assert ended.stdout == "False\n"
    assert ended.stderr.endswith(" [worker process 0] hello\n")


async def test_a_worker_and_its_replacement_follow_the_environment(monkeypatch):
    monkeypatch.setenv("EARLY", "1")
    async with Pool(1, recycle_after=2) as pool:
        assert await pool.run(os.getenv, "EARLY") == "1"
        monkeypatch.delenv("EARLY")
        monkeypatch.setenv("LATE", "2")
        assert await pool.run(os.getenv, "LATE") == "2"
        assert [await pool.run(os.getenv, name) for name in ("EARLY", "LATE")] == [None, "2"]


@pytest.mark.parametrize("is_strict", [False, True])
def test_a_status_page_is_claimed_up_front_only_where_touching_it_could_fail(monkeypatch, is_strict):
    monkeypatch.setattr("supervisor._wire.linux.may_refuse_memory", lambda: is_strict)
    with open(create_page_file(1)) as file:
        assert (os.fstat(file.fileno()).st_blocks > 0) == is_strict


async def test_output_comes_as_whole_labelled_lines(capfd):
    def talk(item):
        for _ in range(200):
            print(str(item) * 1000, end="")
            sys.stdout.flush()
            print("|")
        os.write(2, b"bad \xff \x1b[2J\n")
        logging.getLogger("app").warning("two\nlines")
        print("no newline", end="")

    await run(range(3), Stage(talk, workers=3), dispatch="round_robin")
    out, err = capfd.readouterr()
    assert out == ""
    for n in range(3):
        assert sorted(re.findall(rf"\[worker process {n}\] (.*)", err)) == sorted(
            [
                *[str(n) * 1000 + "|"] * 200,
                r"bad \xff \x1b[2J",
                "warning: app: two",
                "warning: app: lines",
                "no newline",
            ]
        )


async def test_a_huge_line_is_cut(capfd):
    await run([0], Stage(lambda _: print("x" * 10**8 + "\nnext")))
    cut, following = capfd.readouterr().err.splitlines()
    assert cut.endswith("x ... [95 MiB left out: the limit is 64 KiB]")
    assert following.endswith("[worker process 0] next")


async def test_logs_go_through_the_hosts_structlog_configuration():
    try:
        with structlog.testing.capture_logs() as events:
            structlog.configure(cache_logger_on_first_use=False)
            await run([0], Stage(lambda _: logging.error("hello")))
    finally:
        structlog.reset_defaults()
    assert events == [
        {"event": "hello", "log_level": "error", "process": "worker process 0", "stream": "stderr", "logger": "root"}
    ]


@pytest.mark.parametrize("reader", ["stalled", "full"])
def test_a_log_that_cannot_be_written_never_blocks_supervision(tmp_path, reader):
    code = """
        from supervisor import Pipeline, Stage

        def talk(item):
            print("x" * 50_000)
            return 1 / (500 - item)

        try:
            with Pipeline(Stage(talk, workers=2)) as pipeline:
                list(pipeline.stream(range(1000)))
        except ZeroDivisionError:
            print("reported")
    """
    with open("/dev/full", "w") as full, start_script(tmp_path, code, stderr=full if reader == "full" else -1) as host:
        assert (host.wait(60), host.stdout.read()) == (0, "reported\n")


async def test_start_and_fail_cycles_leave_the_host_as_it_was(capfd):
    def usage():
        gc.collect()
        with open("/proc/self/maps") as maps:
            shared = sum("memfd:supervisor" in line for line in maps)
        return len(open_descriptors()), psutil.Process().num_threads(), shared, descendants()

    async def cycle():
        await run_failing(ValueError, range(9), Stage(jobs.fail_at, kwargs={"at": 5}, workers=2))

    await cycle()
    before = usage()
    for _ in range(15):
        await cycle()
    assert usage() == before
