"""What the program has set, in its own modules or in the process, gives a worker the results of a serial loop."""

from importlib.util import find_spec

import pytest

from supervisor import Stage
from supervisor._runtime.program.stage_code import PipelineCode
from tests.serial.scripts import passes

FILES = {
    "settings.py": """
        import dataclasses, functools, os, sqlite3, threading
        from os import environ
        RATE, TABLE, NAMES = 1, {"nested": {"rate": 1}}, []
        NOTHING = object()
        connection = sqlite3.connect(":memory:", check_same_thread=False)
        MIXED = {"connection": connection, "rate": 1}
        scale = lambda number: number
        def priced(amount, table=TABLE): return amount * RATE * table["nested"]["rate"]
        def mixed(amount): return MIXED["connection"].execute("select ?", [amount * MIXED["rate"]]).fetchone()
        def scaled(number): return scale(number), helper(), NAMES
        def helper(): return "as imported"
        def nothing(_): return NOTHING
        def variable(_): return environ.get("SUPERVISOR_TEST")

        class Config:
            current, scale = None, 1
            def __init__(self): self.lock = threading.Lock()
            @classmethod
            def get(cls):
                cls.current = cls.current or cls()
                return cls.current
        def configured(number):
            with Config.get().lock: return number * Config.get().scale

        @dataclasses.dataclass
        class Options: size: int = 1
        @functools.cache
        def options(): return Options()
        def sized(number): return number * options().size

        PLUGINS = {}
        def register(function): return PLUGINS.setdefault(function.__name__, function)
        def plugged(number): return [each(number) for each in PLUGINS.values()]
        @functools.singledispatch
        def describe(value): return "something"
        class Shape:
            def name(self): return f"{type(self).__name__} {RATE}"
        def shapes(_): return [each().name() for each in Shape.__subclasses__()]

        _lazy, _is_connected = None, False
        def lazily(number):
            global _lazy, _is_connected
            if not _is_connected:
                _lazy, _is_connected = sqlite3.connect(":memory:"), True
            return _lazy.execute("select ?", [number]).fetchone()
    """,
    "habits.py": """
        import sqlite3
        GONE = 1
        class Settings:
            def __init__(self): self._values = {"PREFIX": "default"}
            def __getattr__(self, name):
                try: return self._values[name]
                except KeyError: raise AttributeError(name) from None
        class Table(dict):
            __getattr__ = dict.__getitem__
        settings, table = Settings(), Table(size=1)
        def prefix(_): return settings.PREFIX, table.size

        class Handler:
            registry = {}
            def __init_subclass__(cls, suffix): Handler.registry[suffix] = cls
        def handlers(_): return {suffix: each.__name__ for suffix, each in Handler.registry.items()}

        path = connection = None
        def configure(new):
            global path, connection
            path, connection = new, None
        def file(_):
            global connection
            connection = connection or sqlite3.connect(path, check_same_thread=False)
            return connection.execute("pragma database_list").fetchone()[2]
        class Database:
            options, connection = {}, None
            @classmethod
            def configure(cls, path):
                cls.options.update(database=path)
                cls.connection = None
            @classmethod
            def file(cls, _):
                cls.connection = cls.connection or sqlite3.connect(**cls.options)
                return cls.connection.execute("pragma database_list").fetchone()[2]

        class Only:
            made = None
            def __new__(cls, name):
                cls.made = cls.made or super().__new__(cls)
                return cls.made
        only = Only("one")
        def size(_): return only.size, Only("again") is only
    """,
    "app/__init__.py": "",
    "app/options.py": "PATH, depth = 'default.db', 1",
    "app/work.py": """
        import sqlite3
        from app import options
        connection = sqlite3.connect(options.PATH)
        def file(_): return connection.execute("pragma database_list").fetchone()[2]
        def deep(number):
            from . import options as late
            return number * late.depth
        def by_name(name): return getattr(options, "dep" + "th")
    """,
    "idioms.py": """
        import functools, threading, requests
        def singleton(cls):
            made, lock = {}, threading.Lock()
            def get():
                with lock: return made.get(cls) or made.setdefault(cls, cls())
            return get
        @singleton
        class Config:
            def __init__(self): self.rate, self.lock = 1, threading.RLock()
        def priced(amount): return amount * Config().rate

        class Options: __slots__ = ("size",)
        @functools.cache
        def options(): return Options()
        def sized(_): return getattr(options(), "size", None)

        local, RATE = threading.local(), 1
        def language(_): return getattr(local, "language", "en")
        @functools.cache
        def cached(amount): return amount * RATE
        class Task:  # as a queue's decorator
            def __init__(self, function): functools.update_wrapper(self, function)
            def __call__(self, amount): return self.__wrapped__(amount)
            def __reduce__(self): return self.__qualname__
        @Task
        def task(amount): return amount * RATE
        _cache = {}
        def remembered(amount): return _cache.setdefault(amount, amount * RATE)
        @functools.lru_cache(10)
        def text(_): return open("plugin.py").read()

        session = requests.Session()
        session.adapters["lock"] = threading.Lock()  # so that it does not pickle
        def header(_): return session.headers.get("Token"), session.max_redirects
    """,
    "proxied.py": """
        class Proxy:  # as a web framework's current request
            @property
            def __class__(self): raise RuntimeError("outside a request")
            __dict__ = __reduce_ex__ = __class__
        request, RATE = Proxy(), 1
        def priced(amount): return amount * RATE if request is not None else None
    """,
    "plugin.py": "import settings\n@settings.register\ndef triple(number): return 3 * number * settings.RATE",
    "square.py": "import settings\nclass Square(settings.Shape): pass",
    "precise.py": "import decimal\ndecimal.getcontext().prec = 40\ndef seventh(n): return decimal.Decimal(n) / 7",
}
# Each defines `call`. What follows `# later` is done while the workers run.
PROGRAMS = {
    "a variable": "import settings; settings.RATE = 10; call = settings.priced  # later\nsettings.RATE = 7",
    "a nested value that is also a default": """
        from settings import TABLE, priced as call
        TABLE["nested"]["rate"] = 3  # later
        TABLE["nested"]["rate"] = 4
    """,
    "a class's attribute": "import settings; settings.Config.scale = 5; call = settings.configured",
    "an object with a lock": """
        import settings; settings.Config.get().scale = 5; call = settings.configured  # later
        settings.Config.get().scale = 6
    """,
    "a value beside a connection": "import settings; settings.MIXED['rate'] = 2; call = settings.mixed",
    "a connection that the script has imported": """
        from settings import connection
        def call(number): return connection.execute("select ?", [number]).fetchone()
    """,
    "a connection that is made on first use": "import settings; settings.lazily(0); call = settings.lazily",
    "a cached object": "import settings; settings.options().size = 4; call = settings.sized",
    "functions that are replaced": """
        import settings
        factor, call = 2, settings.scaled
        settings.scale, settings.helper = lambda number: number * factor, lambda: "patched"
        settings.NAMES.append("a")  # later
        factor = 3
    """,
    "a registry": """
        import plugin, settings
        call, settings.RATE = settings.plugged, 2
        @settings.register
        def negative(number): return -number
    """,
    "single dispatch": "import settings; settings.describe.register(int, lambda n: 'int'); call = settings.describe",
    "subclasses": """
        import settings
        class Circle(settings.Shape): pass
        call, settings.RATE = settings.shapes, 3
    """,
    "a setting that an import reads": """
        from app import options
        options.PATH = "other.db"
        from app.work import file as call
    """,
    "an import in a function": "import app.work; app.options.depth = 3; call = app.work.deep",
    "a name that is worked out": "import app.work; app.options.depth = 3; call = app.work.by_name",
    "a value beside a proxy": "import proxied; proxied.RATE = 2; call = proxied.priced",
    "a singleton": "import idioms; idioms.Config().rate = 2; call = idioms.priced  # later\nidioms.Config().rate = 3",
    "a cache that is filled later": "import idioms; call = idioms.sized  # later\nidioms.options().size = 3",
    "a cache that is cleared": "import idioms; call = idioms.cached  # later\nidioms.RATE = 2; call.cache_clear()",
    "a dict that is cleared": """
        import idioms; call = idioms.remembered  # later
        idioms.RATE = 2; idioms._cache.clear()
    """,
    "a cache of a file": "from idioms import text as call  # later\nopen('plugin.py', 'w').close(); call.cache_clear()",
    "a decorator's object": "import idioms; call, idioms.RATE = idioms.task, 2  # later\nidioms.RATE = 3",
    "a module of subclasses": "from settings import shapes as call  # later\nimport square",
    "a later dispatch": "from settings import describe as call  # later\ncall.register(int, lambda n: 'int')",
    "a thread's variable": "import idioms; idioms.local.language = 'de'; call = idioms.language",
    "a library's object": """
        from idioms import session, header as call
        session.headers["Token"], session.max_redirects = "secret", 2
    """,
    "a patch in a library": """
        import json, textwrap as wrapping
        json.JSONEncoder.default = lambda _, value: "any"
        original, wrapping.shorten = wrapping.shorten, lambda *_: "patched"
        call = lambda number: (json.dumps({number}), wrapping.shorten("text", 9))  # later
        wrapping.shorten = original
    """,
    "a marker": "from settings import nothing as call",
    "a reload": """
        import importlib, settings
        call = lambda number: settings.helper()  # later
        text = open("settings.py").read()
        open("settings.py", "w").write(text.replace("as imported", "as edited, and longer"))
        importlib.reload(settings)
    """,
    "an edit before the start": """
        import settings
        text, call = open("settings.py").read(), settings.scaled
        open("settings.py", "w").write(text.replace("as imported", "as edited, and longer"))
    """,
    "globals()": """
        def double(number): return 2 * number
        def call(number): return globals()["dou" + "ble"](number), eval("dou" + "ble(5)")
    """,
    "an annotation that is a string": """
        import typing
        class Part: pass
        class Whole: part: "list[Part]"
        def call(_): return typing.get_type_hints(Whole)
    """,
    "the environment and the folder": """
        import settings
        os.environ["SUPERVISOR_TEST"] = "first"
        call = lambda _: (settings.variable(0), os.getcwd())  # later
        del os.environ["SUPERVISOR_TEST"]
        os.chdir("app")
    """,
    "the path": """
        name = "os"
        call = lambda _: __import__(name).__name__  # later
        sys.path.append("app")
        name = "options"
    """,
    "decimal, after an import that sets it": """
        import decimal, precise
        call, decimal.getcontext().prec = precise.seventh, 5  # later
        decimal.getcontext().rounding = decimal.ROUND_UP
    """,
    "warnings, limits and log levels": """
        import logging, warnings
        class Odd(UserWarning): pass
        warnings.simplefilter("error", Odd), sys.setrecursionlimit(5000), logging.getLogger("app").setLevel(5)
        def call(_):
            try: warnings.warn("odd", Odd)
            except Odd: return sys.getrecursionlimit(), logging.getLogger("app.part").isEnabledFor(5)
    """,
    "the locale": """
        import locale
        call = lambda _: locale.setlocale(locale.LC_TIME)  # later
        locale.setlocale(locale.LC_TIME, "C.UTF-8")
    """,
    "an object that answers for any attribute": """
        import habits
        habits.settings._values["PREFIX"], habits.table["size"], call = "first", 2, habits.prefix  # later
        habits.settings._values["PREFIX"], habits.table["size"] = "second", 3
    """,
    "a singleton that takes arguments": """
        import habits
        habits.only.size, call = 2, habits.size  # later
        habits.only.size = 3
    """,
    "a class with keywords": """
        import habits
        class Xml(habits.Handler, suffix="xml"): pass
        call = habits.handlers
    """,
    "variables that are deleted": """
        import habits
        habits.ADDED = 2
        call = lambda _: (getattr(habits, "ADDED", None), hasattr(habits, "GONE"))  # later
        del habits.ADDED, habits.GONE
    """,
    "a cache of the script's": """
        import pathlib
        (price := pathlib.Path("price")).write_text("old")
        @functools.cache
        def read(_): return price.read_text()
        call = lambda number: read(number)  # later
        price.write_text("new"), read.cache_clear()
    """,
    "temporary files and sockets": """
        import socket, tempfile
        call = lambda _: (tempfile.gettempdir(), socket.getdefaulttimeout())  # later
        tempfile.tempdir = os.getcwd()
        socket.setdefaulttimeout(0.001)
    """,
    "sqlite3's adapters": """
        import decimal, sqlite3
        sqlite3.register_adapter(decimal.Decimal, lambda each: f"{each}!")
        call = lambda number: sqlite3.connect(":memory:").execute("select ?", [decimal.Decimal(number)]).fetchone()
    """,
    "numpy": """
        import numpy, settings
        numpy.seterr(divide="ignore")
        weights = settings.TABLE["nested"]["rate"] = numpy.zeros(2_000_000)
        call = lambda number: (numpy.geterr(), float(weights[number] + settings.priced(1)[0]))  # later
        weights += 1
    """,
    "pandas": """
        import pandas
        pandas.options.display.float_format = lambda value: f"{value:.1f}!"
        call = lambda number: str(pandas.Series([number / 3]))
    """,
    "torch": """
        import torch
        torch.set_default_dtype(torch.float64), torch.set_grad_enabled(False)
        call = lambda number: ((torch.ones(1) * number / 7).item(), torch.is_grad_enabled())
    """,
}
EVERY_WAY = """
    from supervisor import SharedPipeline
    items = [1, 2, 3]
    def compare():
        got = list(pipeline.stream(items)), list(pool.map(call, items)), [shared.submit(n).result() for n in items]
        assert got == (serial := list(map(call, items)), serial, serial), (got, serial)
    with (
        Pipeline(Stage(call, recycle_after=RECYCLED), start=START) as pipeline,
        Pool(1, start=START) as pool,
        SharedPipeline(Stage(call)) as shared,
    ):
        compare()
        exec(LATER)
        compare()
"""


FORKED = ["a variable", "an object with a lock", "functions that are replaced", "subclasses", "a reload"]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        *((name, "fresh") for name in PROGRAMS),
        *(pytest.param(name, "fork", marks=[] if name in FORKED else [pytest.mark.long]) for name in PROGRAMS),
    ],
)
def test_a_worker_gives_what_the_program_would(tmp_path, name, start):
    if name in ("pandas", "torch") and not find_spec(name):
        pytest.skip(f"{name} is not installed")
    first, _, later = PROGRAMS[name].partition("  # later\n")
    options = f"import textwrap; START, LATER, RECYCLED = {start!r}, textwrap.dedent({later!r}), {4 if later else None}"
    passes(tmp_path, first, options, EVERY_WAY, files=FILES)


def test_a_worker_keeps_what_it_has_made_of_a_variable_until_the_program_changes_that(tmp_path):
    jobs = """
        model, unrelated = None, []
        def load():
            global model
            model = "loaded"
        def ask(): return model
    """
    script = """
        import jobs, threading
        with Pool(1, initializer=jobs.load) as pool:
            jobs.unrelated.append(threading.Lock())
            os.environ["MODE"] = "other"
            assert pool.submit(jobs.ask).result() == "loaded"
            jobs.model = "the program's"
            assert pool.submit(jobs.ask).result() == "the program's"
    """
    passes(tmp_path, script, files={"jobs.py": jobs})


@pytest.mark.parametrize(
    "where",
    [
        "from habits import configure, file",
        "exec(open('habits.py').read())",
        "from habits import Database; configure, file = Database.configure, Database.file",
    ],
)
def test_a_connection_that_the_program_resets_is_made_again(tmp_path, where):
    script = """
        with Pipeline(Stage(file)) as pipeline, Pool(1) as pool:
            for name in ("a.db", "b.db"):
                configure(name)
                assert [*pipeline.stream([0]), pool.submit(file, 0).result()] == [os.path.realpath(name)] * 2
    """
    passes(tmp_path, where, script, files=FILES)


def test_what_the_program_has_written_comes_before_what_a_fork_writes(tmp_path):
    script = """
        with open("notes", "w") as notes:
            notes.write("header;")
            with Pipeline(Stage(lambda text: notes.write(text)), start="fork") as pipeline:
                list(pipeline.stream(["row;"]))
            notes.write("footer")
        assert open("notes").read() == "header;row;footer"
    """
    passes(tmp_path, script)


@pytest.mark.parametrize("where", ["flags = {'on': 0}", "from settings import flags"])
def test_a_forked_worker_sees_a_change_that_is_taken_back(tmp_path, where):
    script = """
        def ask(_): return dict(flags)
        with Pool(1, start="fork") as pool, Pipeline(Stage(ask), start="fork") as pipeline:
            for flags["on"] in (0, 1, 0, 1):
                assert [pool.submit(ask, 0).result(), *pipeline.stream([0])] == [flags, flags]
    """
    passes(tmp_path, where, script, files={"settings.py": "flags = {'on': 0}"})


def test_a_large_value_that_the_import_makes_is_not_loaded_again(tmp_path):
    jobs = """
        class Model:
            def __init__(self): self.weights = bytes(5_000_000)
            def __setstate__(self, state): vars(self).update(state, was_sent=True)
        model = Model()
        def ask(_): return len(model.weights), hasattr(model, "was_sent")
    """
    script = """
        import jobs
        with Pipeline(Stage(jobs.ask)) as pipeline:
            assert list(pipeline.stream([0])) == [(5_000_000, False)]
            jobs.model.weights += b"more"
            assert list(pipeline.stream([0])) == [(5_000_004, True)]
        assert not [each for each in os.scandir("/proc/self/fd") if "variable" in os.path.realpath(each)]
    """
    passes(tmp_path, script, files={"jobs.py": jobs})


def test_what_an_import_makes_of_a_stages_env_is_the_workers_own(tmp_path):
    jobs = """
        import os
        GPU = os.environ.get("GPU", "none")
        DEVICE, OPTIONS = f"cuda:{GPU}", {"gpu": GPU, "size": 1}
        SIZE = 1
        def ask(_): return DEVICE, SIZE, os.environ["GPU"]
        def elsewhere(): SIZE = len(GPU)
    """
    script = """
        import jobs
        jobs.SIZE, os.environ["GPU"] = 8, "the program's"
        with Pipeline(Stage(jobs.ask, workers=2, env=[{"GPU": "0"}, {"GPU": "1"}]), dispatch="round_robin") as pipeline:
            os.environ["GPU"] = "changed"
            assert list(pipeline.stream([0, 1])) == [("cuda:0", 8, "0"), ("cuda:1", 8, "1")]
    """
    passes(tmp_path, script, files={"jobs.py": jobs})


def test_a_package_that_is_installed_beside_the_script_is_not_the_programs_own(tmp_path):
    module = "CONNECTED = False\ndef ask(): return CONNECTED"
    files = {"library/__init__.py": module, "own.py": module, "library-1.dist-info/RECORD": "library/__init__.py,,"}
    script = """
        import library, own
        library.CONNECTED = own.CONNECTED = True
        with Pool(1) as pool: assert [pool.submit(each.ask).result() for each in (library, own)] == [False, True]
    """
    passes(tmp_path, script, files=files)


def test_a_connection_that_the_program_has_set_is_refused_by_name(tmp_path):
    script = """
        import jobs, sqlite3
        jobs.cache = sqlite3.connect(":memory:")
        with Pool(1) as pool: print(pool.submit(jobs.ask).exception())
    """
    ended = passes(tmp_path, script, files={"jobs.py": "cache = None\ndef ask(): return 1 if cache else 0"})
    assert "the program has set jobs.cache to a Connection, which cannot be sent" in ended.stdout


def test_a_source_that_sets_what_a_stage_reads_is_refused_by_name(tmp_path):
    script = """
        header = None
        def rows():
            global header
            header = "name"
            yield 1
        with Pipeline(Stage(lambda row: (header, row))) as pipeline:
            for source in (rows, rows()):
                try: pipeline.stream(source)
                except RuntimeError as error: print(error)
    """
    assert passes(tmp_path, script).stdout.count("the source sets the global header") == 2


def test_the_programs_warning_filters_leave_ours_in_place(tmp_path):
    script = """
        import warnings
        def warn():
            warnings.warn_explicit("coroutine 'x' was never awaited", RuntimeWarning, "lane.py", 1, "supervisor.lane")
        warnings.simplefilter("error")
        with Pool(1) as pool: pool.submit(warn).result()
    """
    passes(tmp_path, script)


def test_a_program_that_shows_all_warnings_gets_none_of_ours(tmp_path):
    script = """
        import warnings
        warnings.simplefilter("always")
        with Pipeline(Stage(abs), Stage(abs, concurrency=2)) as pipeline, Pool(1) as pool:
            assert list(pipeline.stream(iter([-1]))) == [pool.submit(abs, -1).result()]
    """
    assert not passes(tmp_path, script).stderr


def test_the_environment_is_not_sent_to_another_machine(monkeypatch):
    monkeypatch.setenv("SUPERVISOR_TEST", "a secret of this machine")
    stages = [Stage(abs), Stage(abs)]
    code = PipelineCode(stages, [None, None], [True, False], is_seeded=False, forks=False)
    assert [b"a secret of this machine" in each for each in code.first] == [True, False]


def test_a_class_stage_sees_its_arguments_change_in_place(tmp_path):
    script = """
        class Look:
            def __init__(self, table): self.table = table
            def __call__(self, key): return self.table.get(key)
        table = {}
        with Pipeline(Stage(Look, kwargs={"table": table})) as pipeline:
            for value in (1, 2):
                table["key"] = value
                assert list(pipeline.stream(["key"])) == [value]
    """
    passes(tmp_path, script)


def test_a_pool_that_is_too_busy_to_look_tells_of_a_change_that_it_may_have_missed(tmp_path):
    script = """
        import numpy
        from supervisor._runtime.program import look_budget
        look_budget._FREE_LOOKS, look_budget._MOST_SHARE, look_budget._SHARE_UNDER_LOAD = 0, 1e-9, 1e-9
        weights = numpy.zeros(100_000)
        def first(): return weights[0]
        try:
            with Pool(1) as pool:
                pool.submit(first).result()
                weights += 1
                pool.submit(first).result()
        except RuntimeError as error:
            print(error)
    """
    assert "has changed weights in place, and its last 1 call" in passes(tmp_path, script).stdout


def test_a_program_that_has_settled_reaches_replacements_and_may_still_change(tmp_path):
    script = """
        import jobs
        with Pool(2, recycle_after=15) as pool:
            for jobs.RATE in (2, 3):
                assert {pool.submit(jobs.ask).result() for _ in range(60)} == {jobs.RATE}
    """
    passes(tmp_path, script, files={"jobs.py": "RATE = 1\ndef ask(): return RATE"})


def test_a_busy_pool_sees_the_usual_changes_and_is_not_upset_by_what_it_does_not_send(tmp_path):
    jobs = """
        import queue, random
        RATE, LIMITS, NAMES, hook, rng, waiting = 1, {"most": 1}, list(range(100)), None, random.Random(), queue.Queue()
        def ask(): return RATE, LIMITS["most"], len(NAMES), hook(), bool(rng and waiting)
    """
    script = """
        import jobs
        from supervisor._runtime.program import look_budget
        look_budget._FREE_LOOKS, look_budget._MOST_SHARE, look_budget._SHARE_UNDER_LOAD = 0, 1e-9, 1e-9
        seen, jobs.hook = [], lambda: len(seen)
        changes = ["jobs.RATE = 2", "jobs.LIMITS['most'] = 2", "jobs.NAMES.append(0)", "seen.append(0)"]
        with Pool(1) as pool:
            for change in ["pass", *changes, "jobs.rng.random(), jobs.waiting.put(0)"]:
                exec(change)
                assert [pool.submit(jobs.ask).result() for _ in range(3)] == [jobs.ask()] * 3, change
    """
    passes(tmp_path, script, files={"jobs.py": jobs})


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize("where", ["on import", "in the call"])
def test_what_each_thread_or_task_has_for_itself_follows_in_every_lane(tmp_path, kind, where):
    pause = "time.sleep" if kind == "def" else "await asyncio.sleep"
    jobs = f"""
        import asyncio, time{", decimal, numpy" * (where == "on import")}
        {kind} ask(_):
            import decimal, numpy
            {pause}(0.01)
            return numpy.geterr()["under"], numpy.get_printoptions()["precision"], decimal.getcontext().prec
    """
    script = """
        import decimal, jobs, numpy
        numpy.seterr(under="raise")
        with Pipeline(Stage(jobs.ask, concurrency=4)) as pipeline:
            assert set(pipeline.stream(range(12))) == {("raise", 8, 28)}
            numpy.seterr(under="ignore"), numpy.set_printoptions(precision=3), decimal.setcontext(decimal.Context(5))
            assert set(pipeline.stream(range(12))) == {("ignore", 3, 5)}
    """
    passes(tmp_path, script, files={"jobs.py": jobs})


def test_a_setting_outlasts_the_coroutine_that_was_the_first_to_import_its_library(tmp_path):
    script = """
        import numpy
        numpy.seterr(under="raise")
        async def ask():
            import numpy
            return numpy.geterr()["under"]
        with Pool(1) as pool:
            assert [pool.submit(ask).result() for _ in range(2)] == ["raise"] * 2
    """
    passes(tmp_path, script)


@pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")
def test_threads_follow_whether_gradients_are_on(tmp_path):
    script = """
        import time, torch
        def ask(_): return time.sleep(0.01) or torch.is_grad_enabled()
        with Pipeline(Stage(ask, concurrency=3), start="fork") as pipeline:
            for is_on in (False, True, False):
                with torch.set_grad_enabled(is_on):
                    assert set(pipeline.stream(range(9))) == {is_on}
    """
    passes(tmp_path, script)


@pytest.mark.parametrize(("where", "start"), [("module", "fresh"), ("module", "fork"), ("script", "fork")])
def test_every_thread_has_what_the_program_has_in_a_thread_local(tmp_path, where, start):
    jobs = "import threading\nstate = threading.local()\ndef ask(_): return getattr(state, 'language', 'en')"
    script = f"""
        state.language = "de"
        with Pipeline(Stage(ask, concurrency=3), start={start!r}) as pipeline:
            assert set(pipeline.stream(range(9))) == {{"de"}}
            if {where == "module"}:
                state.language = "fr"
                assert set(pipeline.stream(range(9))) == {{"fr"}}
    """
    passes(tmp_path, jobs if where == "script" else "from jobs import ask, state", script, files={"jobs.py": jobs})


@pytest.mark.parametrize("start", ["fresh", "fork"])
def test_a_workers_records_reach_the_programs_log_file_once(tmp_path, start):
    script = f"""
        import logging
        handlers = logging.FileHandler("run.log"), logging.StreamHandler()
        logging.basicConfig(handlers=handlers, level=logging.INFO, format="%(levelname)s %(name)s %(message)s")
        def note(number):
            logging.getLogger("etl").debug("unwanted")
            logging.getLogger("etl").info("100%% of item %d", number)
        with Pipeline(Stage(note), start={start!r}) as pipeline:
            list(pipeline.stream([1]))
        assert open("run.log").read() == "INFO etl 100% of item 1\\n", open("run.log").read()
    """
    assert passes(tmp_path, script).stderr.count("100% of item 1") == 1


@pytest.mark.parametrize("start", ["fresh", "fork"])
def test_an_array_over_shared_memory_is_shared(tmp_path, start):
    script = f"""
        import multiprocessing, numpy
        from multiprocessing.shared_memory import SharedMemory
        block = SharedMemory(create=True, size=40)
        named = numpy.ndarray(4, float, block.buf, offset=8)
        raw = numpy.frombuffer(multiprocessing.Array("d", 5).get_obj())[1:]
        def fill(at): named[at] = raw[at] = raw[at - 1] + 1
        try:
            with Pool(2, start={start!r}) as pool, Pipeline(Stage(fill), start={start!r}) as pipeline:
                for at in (0, 2):
                    pool.submit(fill, at).result(), list(pipeline.stream([at + 1]))
            assert named.tolist() == raw.tolist() == [1, 2, 3, 4], (named, raw)
        finally:
            block.unlink()
            multiprocessing.resource_tracker._resource_tracker._stop()
    """
    passes(tmp_path, script)


def test_an_edit_on_disk_reaches_no_replacement(tmp_path):
    script = """
        def work(_): return __import__("late").answer()
        with Pipeline(Stage(work, recycle_after=1)) as pipeline:
            assert list(pipeline.stream([0])) == [1]
            open("late.py", "w").write("this is no Python")
            assert list(pipeline.stream([0, 0])) == [1, 1]
            os.remove("late.py")
            assert list(pipeline.stream([0, 0])) == [1, 1]
    """
    passes(tmp_path, script, files={"late.py": "def answer(): return 1"})


def test_a_fork_has_what_does_not_pickle_and_shares_what_is_large(tmp_path):
    script = """
        import threading
        class Index:
            def __init__(self): self.lock, self.entries = threading.Lock(), list(range(100_000))
            def find(self, key):
                with self.lock: return self.entries[key] + offset, id(self.entries)
        index, offset = Index(), 0
        def main():
            global offset
            local = threading.Lock()
            stages = Stage(index.find), Stage(lambda found: (found, local.locked()))
            with Pipeline(*stages, start="fork") as pipeline, Pool(1, start="fork") as pool:
                for offset in (0, 10):
                    assert list(pipeline.stream([5])) == [(index.find(5), False)]
                    assert pool.submit(index.find, 5).result() == index.find(5)
                    assert pool.submit(lambda: index.find(5)).result() == index.find(5)
        main()
    """
    passes(tmp_path, script)


GENERATORS = {
    "a global": "rng = MAKE\nstage = dict(call=lambda _: draw(rng))",
    "an argument": "stage = dict(call=lambda _, rng: draw(rng), kwargs={'rng': MAKE})",
    "an attribute": """
        class Noise:
            def __init__(self): self.rng = MAKE
            def add(self, _): return draw(self.rng)
        stage = dict(call=Noise().add)
    """,
    "a module": "import noise; stage = dict(call=noise.add)",
    "a module that only workers import": "stage = dict(call=lambda _: __import__('noise').add(0))",
}


@pytest.mark.parametrize(
    ("where", "make", "start"),
    [
        *((where, "random.Random(7)", "fresh") for where in GENERATORS),
        *((where, "numpy.random.default_rng()", "fork") for where in list(GENERATORS)[:4]),
        ("a global", "numpy.random.RandomState()", "fresh"),
        ("a module", "numpy.random.default_rng(7)", "fresh"),
    ],
)
def test_no_two_workers_draw_the_same_numbers_and_a_seed_repeats_them(tmp_path, where, make, start):
    head = f"import {make.partition('.')[0]}\ndef draw(rng): return rng.random()\n"
    script = f"""
        def draws(**options):
            again = lambda x: (x, stage["call"](0, **stage.get("kwargs", {{}})))
            two = Stage(**stage, workers=2, recycle_after=2), Stage(again)
            with Pipeline(*two, dispatch="round_robin", start={start!r}, **options) as pipeline:
                return [number for pair in pipeline.stream(range(6)) for number in pair]
        assert len(set(seeded := draws(seed=1))) == len(set(draws())) == 12
        print(seeded)
    """
    parts = head, GENERATORS[where].replace("MAKE", make), script
    files = {"noise.py": f"{head}rng = {make}\ndef add(_): return draw(rng)"}
    assert passes(tmp_path, *parts, files=files).stdout == passes(tmp_path, *parts, files=files).stdout


def test_preloaded_workers_draw_their_own_numbers_from_a_library_that_they_import_later(tmp_path):
    script = """
        import numpy.random, noise
        numpy.random.seed(7)
        with Pipeline(Stage(noise.draw, workers=3, preload=True), dispatch="round_robin") as pipeline:
            assert len(set(drawn := list(pipeline.stream(range(6))))) == 6
        print(drawn)
    """
    files = {"noise.py": "def draw(_):\n    import numpy\n    return numpy.random.rand()"}
    assert passes(tmp_path, script, files=files).stdout == passes(tmp_path, script, files=files).stdout


def test_a_generator_that_is_sent_again_does_not_start_again(tmp_path):
    script = """
        import random, types
        noise = types.SimpleNamespace(rng=random.Random(0), scale=1)
        def draw(_): return noise.rng.random()
        with Pool(1) as pool:
            first, noise.scale = list(pool.map(draw, range(4))), 2
            assert len({*first, *pool.map(draw, range(4))}) == 8
    """
    passes(tmp_path, script)


def test_an_empty_cache_that_the_program_clears_is_cleared_in_workers(tmp_path):
    script = """
        import jobs
        with Pool(1) as pool:
            for text in ("one", "two", "three"):
                open("file", "w").write(text), jobs.read.cache_clear()
                assert pool.submit(jobs.read).result() == text
    """
    passes(
        tmp_path,
        script,
        files={"jobs.py": "import functools\n@functools.cache\ndef read(): return open('file').read()"},
    )


def test_one_worker_draws_what_a_serial_loop_would_and_the_next_pipeline_draws_on(tmp_path):
    script = """
        import numpy, random
        rng, own = numpy.random.default_rng(7), [random.Random(seed) for seed in range(3)]
        random.seed(7)
        def draws():
            with Pipeline(Stage(lambda _: (rng.random(), random.random()))) as pipeline:
                return list(zip(*pipeline.stream(range(3))))
        first, second = draws(), draws()
        assert list(first[0]) == rng.random(3).tolist() and len({*first[0], *first[1], *second[0], *second[1]}) == 12
        with Pool(2) as pool:
            assert list(pool.map(random.Random.random, own)) == [each.random() for each in own]
            assert len(set(pool.map(random.Random.random, own[:1] * 5))) == 5
        print(first, second)
    """
    assert passes(tmp_path, script).stdout == passes(tmp_path, script).stdout
