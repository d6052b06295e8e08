"""What the program changes before each pass, and how a stage finds that out.

Each kind holds the pass's level, a small number, and a stage adds what it reads to its salt.
"""

import decimal
import logging
import os
import random
import sys
import warnings
from collections import namedtuple
from contextlib import chdir, contextmanager

Kind = namedtuple("Kind", "set read")  # both take the case's folder, and `set` the level too

LEVELS = range(4)  # 0 is that of the start
_VARIABLE = "DIFFERENTIAL_LEVEL"
_LOGGER = "differential.level"

level = small = large = chance = shared = edited = None


class Levels:
    now = None


def rebind(_, to):
    global level
    level = to


def change_small(_, to):
    global small
    small = small or {}
    small["level"] = to


def change_large(_, to):
    global large
    large = large or [[0] * 100 for _ in range(500)]
    large[250][50] = to


def change_environment(_, to):
    """So that there are deletions too."""
    for each in LEVELS:
        os.environ.pop(f"{_VARIABLE}_{each}", None)
    os.environ[f"{_VARIABLE}_{to}"] = "1"


def read_environment(_):
    (found,) = (each for each in LEVELS if f"{_VARIABLE}_{each}" in os.environ)
    return found


def change_folder(folder, to):
    os.makedirs(inner := f"{folder}/own/{to}", exist_ok=True)
    os.chdir(inner)


def read_filters(_):
    """The first that is of ours."""
    patterns = (each[1].pattern for each in warnings.filters if each[1] is not None)
    return next(int(each[-1]) for each in patterns if each.startswith(_VARIABLE))


def change_numpy(_, to):
    import numpy

    numpy.seterr(under=["ignore", "warn", "raise", "print"][to])


def read_numpy(_):
    import numpy

    return ["ignore", "warn", "raise", "print"].index(numpy.geterr()["under"])


def change_beside_a_generator(folder, to):
    global chance
    chance = chance or random.Random(5)
    rebind(folder, to)


def read_and_draw(folder):
    with open(f"{folder}/drawn", "a") as file:
        print(chance.getrandbits(64), file=file)
    return level


def change_shared(_, to):
    import multiprocessing

    global shared
    shared = shared or multiprocessing.RawArray("i", 1 + len(LEVELS))
    shared[-1] = to


def read_and_answer(_):
    shared[found := shared[-1]] = 1
    return found


def levels_answered():
    return {each for each in LEVELS if shared[each]}


def edit_on_disk(folder, to):
    """Only the first edition is ever imported by the program."""
    global edited
    os.makedirs(f"{folder}/own", exist_ok=True)
    with open(f"{folder}/own/edited_module.py", "w") as file:
        file.write(f"def edition():\n    return {100**to - 1}\n")
    if edited is None:
        sys.path.append(f"{folder}/own")
        import edited_module as edited
    rebind(folder, to)


KINDS = {
    "variable": Kind(rebind, lambda _: level),
    "class's attribute": Kind(lambda _, to: setattr(Levels, "now", to), lambda _: Levels.now),
    "small value, in place": Kind(change_small, lambda _: small["level"]),
    "large value, in place": Kind(change_large, lambda _: large[250][50]),
    "environment": Kind(change_environment, read_environment),
    "working folder": Kind(change_folder, lambda _: int(os.path.basename(os.getcwd()))),
    "sys.path": Kind(
        lambda folder, to: sys.path.insert(0, f"{folder}/path/{to}"),
        lambda folder: next(int(each[-1]) for each in sys.path if each.startswith(f"{folder}/path/")),
    ),
    "decimal context": Kind(
        lambda _, to: setattr(decimal.getcontext(), "prec", 30 + to), lambda _: decimal.getcontext().prec - 30
    ),
    "warning filters": Kind(lambda _, to: warnings.filterwarnings("ignore", f"{_VARIABLE}{to}"), read_filters),
    "recursion limit": Kind(lambda _, to: sys.setrecursionlimit(5000 + to), lambda _: sys.getrecursionlimit() - 5000),
    "log level": Kind(
        lambda _, to: logging.getLogger(_LOGGER).setLevel(1 + to), lambda _: logging.getLogger(_LOGGER).level - 1
    ),
    "numpy's error state": Kind(change_numpy, read_numpy),
    "random generator": Kind(change_beside_a_generator, read_and_draw),
    "shared array": Kind(change_shared, read_and_answer),
    "edit on disk": Kind(edit_on_disk, lambda _: level + edited.edition()),
}


def set_level(kinds, folder, to):
    for name in kinds:
        KINDS[name].set(folder, to)


@contextmanager
def undoing_changes():
    import numpy

    global level, small, large, chance, shared, edited
    path, limit, errors = sys.path[:], sys.getrecursionlimit(), numpy.errstate(all=None)
    try:
        with chdir("."), decimal.localcontext(), warnings.catch_warnings(), errors:
            yield
    finally:
        level = small = large = chance = shared = edited = None
        sys.path[:] = path
        sys.setrecursionlimit(limit)
        sys.modules.pop("edited_module", None)
        for each in LEVELS:
            os.environ.pop(f"{_VARIABLE}_{each}", None)
