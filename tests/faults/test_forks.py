"""A fork made by users' code, which then returns or raises into ours, never answers for the child."""

import os
import sys

import pytest

from supervisor import Pool, Stage, Supervisor
from tests.processes import run_script
from tests.running import run

STATUS = {"return": 0, "exit": 3, "raise": 1}

every_ending = pytest.mark.parametrize("ending", STATUS)


def forking(ending):
    """A function that returns its argument, and in a fork of it goes wrong first."""
    expected = STATUS[ending]

    def function(item):
        if pid := os.fork():
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == expected
            return item
        if ending == "exit":
            sys.exit(3)
        if ending == "raise":
            raise ValueError("in the fork")
        return item * 100

    return function


@every_ending
async def test_in_a_pool(ending):
    async with Pool(1, initializer=forking(ending), initargs=[1]) as pool:
        assert [await pool.run(forking(ending), item) for item in range(5)] == [*range(5)]


@every_ending
async def test_in_a_spawned_function(ending):
    async with Supervisor() as group:
        child = await group.spawn(forking(ending), 7)
    assert (await child.result(), group.report.failures) == (7, [])


@every_ending
@pytest.mark.parametrize("kind", [int, str, lambda number: [number]], ids=["int", "text", "pickle"])
async def test_in_a_stage(ending, kind):
    items = [kind(number) for number in range(6)]
    assert await run(items, Stage(forking(ending), workers=1)) == items


@every_ending
@pytest.mark.parametrize("style", ["threads", "coroutine", "generator", "constructor", "source"])
async def test_in_other_kinds_of_callable(ending, style, tmp_path):
    function = forking(ending)

    async def coroutine(item):
        return function(item)

    def generator(item):
        yield function(item)

    class Constructed:
        def __init__(self):
            function(1)

        def __call__(self, item):
            return item

        def close(self):
            (tmp_path / str(os.getpid())).touch()

    call = {"coroutine": coroutine, "generator": generator, "constructor": Constructed, "source": abs}
    source = (lambda: map(function, range(4))) if style == "source" else range(4)
    stage = Stage(call.get(style, function), workers=1, concurrency=1 + (style == "threads"))
    assert await run(source, stage) == [*range(4)]
    assert len(list(tmp_path.iterdir())) == (style == "constructor")


def test_a_view_that_a_fork_inherits_outlasts_the_original(tmp_path):
    done = run_script(
        tmp_path,
        """
        import os, numpy
        from supervisor import Pipeline, Stage
        go, let_go = os.pipe()
        with Pipeline(Stage(lambda number: numpy.full(100_000, number))) as pipeline:
            for array in pipeline.stream(range(1, 500)):
                if array[0] == 1 and not os.fork():
                    os.read(go, 1)
                    os._exit(int(array[-1] != 1))
        os.write(let_go, b"!")
        assert os.wait()[1] == 0
        """,
    )
    assert done.returncode == 0, done.stderr
