"""The program changes a variable in place, into which an initializer or a constructor has put something."""

import pytest

from tests.serial.scripts import passes

JOBS = """
    import types
    table = {"offset": 0, "gone": 1, "both": 0, "models": {}, "hooks": ["first"], "tags": {"a"}}
    options, cache, rate = types.SimpleNamespace(device=None, size=1), {}, 1
    def cached(number): return cache.setdefault(number, number * rate)
    def begin():
        table.update(offset=100, both=1)
        del table["gone"]
        table["models"]["small"], options.device = "loaded", "cpu"
        table["hooks"].append("setup's"), table["tags"].add("b"), cached(1)
    def ask(_): return table, vars(options), cached(1)
    class Asking:
        def __init__(self): begin()
        def __call__(self, item): return ask(item)
"""
# It changes its own variables and a twin's, which is set up as a worker is.
CHANGING = """
    import twin
    twin.begin()
    def later(jobs):
        jobs.table["phase"] = 2
        jobs.cached(2)
        yield
        jobs.table["both"], jobs.table["models"]["large"], jobs.options.size = 5, "named", 2
        jobs.table["hooks"].append("last"), jobs.table["tags"].add("c")
        yield
        jobs.table["both"], jobs.rate = 0, 7
        jobs.cache.clear()
        yield
    with WORKERS as workers:
        assert ASK == twin.ask(0)
        for _ in zip(later(jobs), later(twin)):
            assert (got := ASK) == twin.ask(0), (got, twin.ask(0))
"""
WAYS = {
    "a pool": ("Pool(1, initializer=jobs.begin)", "workers.submit(jobs.ask, 0).result()"),
    "a forked pool": ("Pool(1, initializer=jobs.begin, start='fork')", "workers.submit(jobs.ask, 0).result()"),
    "a class stage": ("Pipeline(Stage(jobs.Asking))", "list(workers.stream([0]))[0]"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("where", ["the script", "a module"])
def test_the_setups_entries_stay_unless_the_program_sets_or_clears_them(tmp_path, where, way):
    head = (JOBS, "jobs = sys.modules[__name__]") if where == "the script" else ("import jobs",)
    script = CHANGING.replace("WORKERS", WAYS[way][0]).replace("ASK", WAYS[way][1])
    passes(tmp_path, *head, script, files={"jobs.py": JOBS, "twin.py": JOBS})
