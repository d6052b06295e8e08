"""What a module or a constructor sets up is each worker's own."""

import contextvars
import decimal

import pytest

from supervisor import Stage
from tests.running import run
from tests.serial.scripts import passes

AUGMENT = """
    import random, numpy
    random.seed(7)
    numpy.random.seed(7)
    def draw(_): return random.random(), numpy.random.rand()
"""


@pytest.mark.parametrize(
    "stage", ["augment.draw", "augment.draw, preload=True", "lambda x: __import__('augment').draw(x)"]
)
def test_the_first_worker_keeps_an_imports_seed_and_the_others_derive_theirs(tmp_path, stage):
    script = f"""
        import augment
        def draws():
            with Pipeline(Stage({stage}, workers=3, recycle_after=2), dispatch="round_robin") as pipeline:
                return list(pipeline.stream(range(12)))
        got = draws()
        assert [len(set(column)) for column in zip(*got)] == [12, 12]
        assert [got[0], got[3]] == [augment.draw(0), augment.draw(0)]
        assert got == draws()
    """
    passes(tmp_path, script, files={"augment.py": AUGMENT})


def test_preloaded_workers_have_their_own_place_in_a_file_and_share_a_log(tmp_path):
    store = """
        DATA, LOG = open("records", "rb"), open("log", "w")
        HEADER = DATA.read(4)
        LOG.write("opened;")
        def read_next(_):
            print(end="x", file=LOG, flush=True)
            return DATA.read(10_000)[:4]
    """
    script = """
        open("records", "wb").write(b"head" + b"".join((b"%04d" % n).ljust(10_000) for n in range(6)))
        import store
        store.LOG.close()
        with Pipeline(Stage(store.read_next, workers=2, preload=True), dispatch="round_robin") as pipeline:
            assert list(map(int, pipeline.stream(range(6)))) == [0, 0, 1, 1, 2, 2]
        assert open("log").read() == "opened;xxxxxx"
    """
    passes(tmp_path, script, files={"store.py": store})


unit = contextvars.ContextVar("unit")


class Third:
    def __init__(self):
        decimal.getcontext().prec = 3
        unit.set("m")

    def __call__(self, number):
        return f"{decimal.Decimal(number) / 3} {unit.get()}"


async def test_threads_see_the_constructors_context():
    assert await run([1] * 6, Stage(Third, concurrency=3)) == ["0.333 m"] * 6


def test_a_context_variable_keeps_an_initializers_value_until_the_script_sets_it(tmp_path):
    script = """
        from contextvars import ContextVar
        tenant = ContextVar("tenant", default="nobody")
        with Pool(1, initializer=lambda: tenant.set("acme")) as pool:
            assert pool.submit(lambda: tenant.get()).result() == "acme"
            tenant.set("other")
            assert pool.submit(lambda: [tenant.get()]).result() == ["other"]
    """
    passes(tmp_path, script)


TENANTS = {"tenants.py": "from contextvars import ContextVar\ntenant = ContextVar('tenant')"}
WHERE = ["from tenants import tenant", TENANTS["tenants.py"]]


@pytest.mark.parametrize("where", WHERE, ids=["in a module", "in the script"])
def test_each_request_has_its_own_context_in_every_stage(tmp_path, where):
    script = """
        from supervisor import SharedPipeline
        def first(seen): return [*seen, tenant.get(None)]
        async def second(seen): yield first(seen)
        async def ask(name, shared, pool):
            if name:
                tenant.set(name)
            assert [each async for each in shared.stream([[], []])] == [[name] * 3] * 2
            assert await asyncio.gather(pool.run(first, []), plain.run([])) == [[name]] * 2
        async def main():
            global plain
            stages = Stage(first), Stage(second, concurrency=2), Stage(first, concurrency=2)
            async with SharedPipeline(*stages) as shared, Pool(1) as pool, SharedPipeline(Stage(first)) as plain:
                await asyncio.gather(*(ask(name, shared, pool) for name in ["a", "b", None, "c"] * 3))
        asyncio.run(main())
    """
    passes(tmp_path, where, script, files=TENANTS)


def test_each_request_has_its_own_decimal_context(tmp_path):
    script = """
        import decimal
        from supervisor import SharedPipeline
        async def ask(digits, shared):
            with decimal.localcontext(prec=digits):
                return await shared.run(3)
        async def main():
            async with SharedPipeline(Stage(abs), Stage(lambda number: str(1 / decimal.Decimal(number)))) as shared:
                thirds = await asyncio.gather(*(ask(digits, shared) for digits in (28, 1, 2)))
                assert thirds == ["0." + "3" * 28, "0.3", "0.33"], thirds
        asyncio.run(main())
    """
    passes(tmp_path, script)


def test_a_batch_has_a_context_variable_only_if_its_requests_agree(tmp_path):
    script = """
        from supervisor import SharedPipeline
        def is_first(items): return [tenant.get() == "a"] * len(items)
        async def ask(name, shared):
            tenant.set(name)
            return await shared.run(0)
        async def main():
            async with SharedPipeline(Stage(is_first, batch=2, batch_wait=600, unbatch=True)) as shared:
                assert await asyncio.gather(ask("a", shared), ask("a", shared)) == [True, True]
                outcomes = await asyncio.gather(ask("a", shared), ask("b", shared), return_exceptions=True)
                for outcome, right in zip(outcomes, [True, False]):
                    assert outcome is right or "differ in the context variable tenant" in str(outcome), outcome
        asyncio.run(main())
    """
    passes(tmp_path, WHERE[0], script, files=TENANTS)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_every_lane_follows_a_context_variable_from_pass_to_pass(tmp_path, kind):
    script = f"""
        {kind} ask(_): return tenant.get()
        with Pipeline(Stage(ask, concurrency=3)) as pipeline:
            for name in "ab":
                tenant.set(name)
                assert set(pipeline.stream(range(9))) == {{name}}
    """
    passes(tmp_path, WHERE[1], script)


def test_threads_that_need_a_module_at_the_same_time_all_get_it(tmp_path):
    script = """
        async def double(x): return 2 * x
        def arrays():
            import numpy
            return [numpy.zeros((4, 4))[:: 1 + n % 2, :: 1 + n % 2] for n in range(8)]
        for _ in range(3):
            with Pipeline(Stage(len, concurrency=4), Stage(lambda x: double(x), concurrency=4)) as pipeline:
                assert list(pipeline.stream(arrays)) == [8, 4] * 4
    """
    passes(tmp_path, script)
