"""Whatever a script defines behaves in a worker as it does at home."""

import subprocess
import sys

import pytest

from tests.serial.scripts import passes

# Each defines `make` and `use`. What the one returns crosses to the other in every way that there is.
SORTS = {
    "decorators": """
        def add_100(f):
            @functools.wraps(f)
            def wrapper(x): return f(x) + 100
            return wrapper
        @add_100
        def score(x): return x
        class Counted:
            def __init__(self, f): functools.update_wrapper(self, f)
            def __call__(self, x): return -self.__wrapped__(x)
        @Counted
        def other(x): return score(x)
        def make(x): return score(x)
        def use(x): return other(x)
    """,
    "caches and dispatch": """
        import struct
        PAIR = struct.Struct("ii")
        @functools.lru_cache(maxsize=7)
        def make(n): return n if n < 2 else make(n - 1) + make(n - 2)
        @functools.singledispatch
        def kind(x): return "other"
        @kind.register
        def _(x: int): return "int"
        class Box:
            @functools.cached_property
            def size(self): return PAIR.size
            @functools.singledispatchmethod
            def of(self, x): return 1
        def use(x): return kind(x), kind(""), Box().size, Box().of(1), make.cache_info().maxsize
    """,
    "slots": """
        import dataclasses
        class Point:
            __slots__ = ("x", "__hidden")
            def __init__(self, x): self.x = self.__hidden = x
            def __eq__(self, other):
                return type(other) is type(self) and (self.x, self.__hidden) == (other.x, other.__hidden)
        @dataclasses.dataclass(slots=True, frozen=True)
        class Pair:
            point: Point
            tags: list = dataclasses.field(default_factory=list)
        def make(x): return Pair(Point(x))
        def use(pair):
            unset = dataclasses.fields(pair)[0].default is dataclasses.MISSING
            return dataclasses.replace(pair, tags=[hasattr(pair.point, "__dict__"), unset])
    """,
    "enums": """
        import enum
        class Planet(enum.Enum):
            EARTH = (6, 2)
            TERRA = (6, 2)
            def __init__(self, mass, radius): self.gravity = mass / radius
        class Code(int, enum.Enum):
            def __new__(cls, number, label):
                member = int.__new__(cls, number)
                member._value_, member.label = label, label.upper()
                return member
            OK = 200, "ok"
        class Access(enum.IntFlag):
            READ, WRITE = 1, 2
        BOTH, NAMES = Access.READ | Access.WRITE, {Planet.EARTH: "home"}
        def make(x): return Planet.TERRA, Code.OK, Access(x)
        def use(made, default=Planet.EARTH):
            planet, code, access = made
            return planet is default, planet.gravity, NAMES[planet], code + 1, code.label, access is BOTH, list(Planet)
    """,
    "hooks and metaclasses": """
        class Plugin:
            known = []
            def __init_subclass__(cls, *, tag):
                Plugin.known.append((tag, cls.name, cls))
        class Zip(Plugin, tag="z"): name = "zip"
        class Fields(type):
            def __new__(meta, name, bases, body):
                return super().__new__(meta, name, bases, {**body, "count": len(body["columns"])})
        class Row(metaclass=Fields):
            zebra = apple = 0
            columns = ["a", "b"]
        def make(x): return Zip
        def use(cls): return Plugin.known == [("z", "zip", cls)], Row.count, [key for key in vars(Row) if key[0] != "_"]
    """,
    "typing": """
        import abc, collections, typing
        T = typing.TypeVar("T")
        UserId = typing.NewType("UserId", int)
        class Row(typing.NamedTuple):
            id: UserId
            note: str = "none"
            def next(self): return ORIGIN._replace(id=self.id + 1)
        ORIGIN = Row(0)
        class Shape(typing.TypedDict):
            id: int
        @typing.runtime_checkable
        class HasNext(typing.Protocol):
            def next(self): ...
        class Base(abc.ABC, typing.Generic[T]):
            @abc.abstractmethod
            def get(self): ...
        Base.register(Row)
        class Real(Base[int]):
            class Inner: pass
            def get(self): return super().get(), self.Inner.__qualname__
        def make(x): return Row(UserId(x))
        def use(row):
            checks = isinstance(row, HasNext), isinstance(row, Base)
            return row.next(), Shape(id=1), checks, Real().get(), Base.__abstractmethods__
    """,
    "annotations": """
        import dataclasses, pydantic, typing
        if sys.version_info >= (3, 14):  # where they are lazy
            exec(
                "@dataclasses.dataclass\\nclass Node:\\n n: OnlyForTheChecker\\n rest: Node | None = None\\n"
                "def first(node: list[OnlyForTheChecker]) -> int: return node.n"
            )
        else:
            Node, first = dataclasses.make_dataclass("Node", ["n"], namespace={"__module__": __name__}), lambda x: x.n
        class Row(pydantic.BaseModel):
            n: int
        def make(x): return Node(Row(n=str(x)))
        def use(node): return first(node).n, typing.get_type_hints(Row)["n"], dataclasses.fields(node)[0].name
    """,
    "instances that their class needs": """
        import dataclasses
        @dataclasses.dataclass(frozen=True)
        class Cell:
            x: int
            def name(self): return NAMES.get(self)
        NAMES = {Cell(1): "one", Cell(2): "two"}
        Pair = __import__("collections").namedtuple("Pair", "a b")
        class Defaults: pair = Pair(1, 2)
        def make(x): return Cell(x)
        def use(cell): return cell.name(), Defaults.pair
    """,
    "markers": """
        import contextvars
        MISSING = object()
        class Nothing: pass
        NOTHING = Nothing()
        unit = contextvars.ContextVar("unit", default="m")
        unit.set("km")
        def helper(): pass
        def make(x): return [MISSING, NOTHING, helper]
        def use(made, default=MISSING):
            return made[0] is default is MISSING, made[1] is NOTHING, made[2] is helper, unit.get()
    """,
    "closures over one variable": """
        def counter():
            count = 0
            def set_to(x):
                nonlocal count
                count = x
            return set_to, lambda: count
        set_to, read = counter()
        def make(x): return x
        def use(x): return set_to(x) or read()
    """,
    "modules that no name leads to": """
        import importlib.util, types
        def load(name, path):
            spec = importlib.util.spec_from_file_location(name, path)
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
        plugin, shadow = load("plugins.first", "elsewhere/plugin.py"), load("rates", "elsewhere/plugin.py")
        made_up = sys.modules["made_up"] = types.ModuleType("made_up")
        exec("def triple(x): return 3 * x", vars(made_up))
        make = plugin.Price
        def use(price): return made_up.triple(price.amount), shadow.rate(), type(price) is plugin.Price
    """,
    "a decorator from a module": """
        from rates import NO_RATE, locked
        @locked
        def make(x): return x
        def use(x, rate=NO_RATE):
            import rates
            return rate is rates.NO_RATE, __name__, os.path.basename(__file__)
    """,
}
FILES = {
    "elsewhere/plugin.py": """
        import collections
        Price = collections.namedtuple("Price", "amount")
        def rate(): return "the plugin's"
    """,
    "rates.py": """
        import functools, threading
        NO_RATE, _lock = object(), threading.Lock()
        def rate(): return "the other module's"
        def locked(f):
            @functools.wraps(f)
            def wrapper(x):
                with _lock: return f(x)
            return wrapper
    """,
}
EVERY_WAY = """
    items = [1, 2, 3]
    with Pipeline(Stage(make), Stage(use)) as pipeline, Pool(1) as pool:
        ranks = launch(lambda rank: use(make(2)), count=1)
        got = list(pipeline.stream(items)), list(pool.map(use, pool.map(make, items))), ranks
    serial = [use(make(item)) for item in items]
    assert got == (serial, serial, serial[1:2]), (got, serial)
"""


@pytest.mark.parametrize("sort", SORTS)
def test_a_definition_works_as_at_home(tmp_path, sort):
    passes(tmp_path, SORTS[sort], EVERY_WAY, files=FILES)


def test_relative_imports_under_dash_m(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/rates.py").write_text("RATE = 3")
    (tmp_path / "app/main.py").write_text(
        "from supervisor import Pool\n"
        "def price(x):\n    from .rates import RATE\n    return x * RATE\n"
        "with Pool(1) as pool: print(pool.submit(price, 2).result())"
    )
    assert subprocess.run([sys.executable, "-m", "app.main"], cwd=tmp_path, capture_output=True).stdout == b"6\n"


def test_each_pass_sees_what_the_script_has_changed_and_workers_keep_their_state(tmp_path):
    script = """
        import numpy
        class Config: offset = 0
        class Item:
            def __init__(self, value): self.value = value
            def scaled(self): return self.value * unit
        class Scale:
            calls = 0
            def __call__(self, x):
                self.calls += 1
                return Item([x * factor + Config.offset, table["key"], int(weights[0]), self.calls])
        def main():
            global factor, unit, weights
            options = {"tag": None}
            last = Stage(lambda item, tag: [item.scaled(), step, tag], kwargs=options, recycle_after=2)
            with Pipeline(Stage(Scale), last) as pipeline:
                for step in (1, 2, 3):
                    factor = unit = Config.offset = table["key"] = options["tag"] = step
                    weights += 1
                    assert list(pipeline.stream([10])) == [[[11 * step, step, step, step] * step, step, step]]
        table, weights = {}, numpy.zeros(10_000)
        main()
    """
    passes(tmp_path, script)


def test_a_pools_functions_share_an_object_under_all_its_names_and_see_changes_in_place(tmp_path):
    script = """
        models = alias = {}
        class Settings: scale = 1
        limits = [1]
        def load(): models["name"] = "bert"
        def ask(cache=models): return cache is alias is models, alias.get("name"), Settings.scale, limits
        with Pool(1, initializer=load) as pool:
            assert pool.submit(ask).result() == (True, "bert", 1, [1])
            Settings.scale = 2
            limits.append(2)
            assert pool.submit(ask).result() == (True, "bert", 2, [1, 2])
    """
    passes(tmp_path, script)


@pytest.mark.parametrize("value", ["threading.Lock()", "sqlite3.connect(':memory:')", "open('log', 'w+')"])
def test_a_global_that_cannot_be_sent_is_named(tmp_path, value):
    script = f"""
        import multiprocessing, sqlite3, threading
        shared = {value}
        def helper(): return shared
        def work(x): return helper()
        with Pool(1) as pool: print(*pool.submit(work, 1).exception().__notes__)
    """
    assert "'shared', which helper uses, cannot be sent" in passes(tmp_path, script).stdout


def test_a_rank_is_told_of_what_its_code_finds_without_naming_it(tmp_path):
    script = """
        class Shape: pass
        def double(number): return 2 * number
        def look(_): return Shape.__subclasses__(), globals().get("double")
        launch(look, count=1)
        try: launch(lambda _: eval("double"), count=1)
        except NameError as error: assert "The script has 'double'" in "".join(error.__notes__)
        else: assert False
    """
    warned = sorted(line.partition(",")[0] for line in passes(tmp_path, script).stderr.splitlines() if " uses " in line)
    assert warned == ["supervisor: look uses __subclasses__()", "supervisor: look uses globals()"]
