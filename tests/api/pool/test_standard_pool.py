"""`supervisor.multiprocessing.Pool` does what the standard pool does."""

import itertools
import multiprocessing
import os
import time

import pytest

import supervisor
from supervisor import ProcessFailed
from supervisor.multiprocessing import Pool
from tests.serial.scripts import passes


def inverse(number):
    return 1 / number


def test_its_methods():
    heard = []
    with Pool(2, maxtasksperchild=50) as pool:
        assert pool.map(abs, iter(range(-20, 0))) == list(range(20, 0, -1))
        assert (pool.map(abs, []), pool.starmap(pow, [(2, 3), [3, 2]], 1)) == ([], [8, 9])
        assert pool.apply(int, ["11"], {"base": 2}) == 3
        assert list(pool.imap(str, range(100), 3)) == list(map(str, range(100)))
        assert sorted(pool.imap_unordered(abs, range(100))) == list(range(100))
        assert pool.map_async(abs, [-1], callback=heard.append).get() == [1]
        (failed := pool.apply_async(inverse, [0], error_callback=heard.append)).wait()
        assert (heard[0], type(heard[1]), failed.successful()) == ([1], ZeroDivisionError, False)
    with pytest.raises(ValueError, match="not running"):
        pool.map(abs, [1])


def test_imap_goes_on_after_an_exception_and_after_close():
    pool = Pool(2)
    results = pool.imap(inverse, [1, 0, *[2] * 50])
    pool.close()
    pool.join()
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert list(results) == [0.5] * 50


def test_a_death_fails_its_call_and_the_block_ends_what_is_left():
    with Pool(2) as pool:
        with pytest.raises(ProcessFailed, match="status 3"):
            pool.map(os._exit, [3])
        assert next(pool.imap(abs, itertools.count())) == 0
        with pytest.raises(multiprocessing.TimeoutError):
            pool.apply_async(time.sleep, [3600]).get(0.01)


@pytest.mark.parametrize("forks", [True, False])
def test_each_worker_and_replacement_is_a_process_of_its_own_name(forks, monkeypatch):
    def who(_):
        process = multiprocessing.current_process()
        return process.name, process._identity[0] % 2, supervisor.current().index

    monkeypatch.setattr("supervisor._api.standard_pool.standard_start_forks", lambda: forks)
    with Pool(2, maxtasksperchild=1) as pool:
        names, devices, indices = zip(*pool.map(who, range(6), 1), strict=True)
    assert len(set(names)) == 6
    assert len(set(zip(devices, indices, strict=True))) == len(set(devices)) == len(set(indices))


def test_the_module_has_the_standard_names_but_no_way_to_the_standard_pool():
    assert supervisor.multiprocessing.TimeoutError is multiprocessing.TimeoutError
    with pytest.raises(AttributeError, match="set_start_method"):
        supervisor.multiprocessing.get_context("spawn")


AFTER_THE_FORK = """
    import importlib, settings
    Pool = importlib.import_module(MODULE).Pool
    factor, table, log = 2, {"offset": 0}, None
    def begin():
        global log
        table["offset"], log = 100, open(os.devnull, "w")
    class Scale:
        def of(self, number): return number * factor
    def work(number, given=None):
        print(number, file=log)
        return number * factor + table["offset"], len(table), given, settings.rate(), os.environ.get("MODE")
    with Pool(2, begin) as pool:
        for factor in range(3, 6):
            table[factor], log, settings.RATE, os.environ["MODE"] = 0, open(os.devnull, "w"), factor, "later"
            print(pool.map(work, range(20)), pool.apply(work, [1, table]), pool.map(Scale().of, [1]))
            print(list(pool.imap(functools.partial(Scale.of, Scale()), [1])), pool.apply(settings.rate))
"""


def test_forked_workers_do_not_see_what_the_program_does_next(tmp_path):
    files = {"settings.py": "RATE = 1\ndef rate(): return RATE"}
    head = "import multiprocessing; multiprocessing.set_start_method('fork'); MODULE = {!r}".format
    modules = "multiprocessing", "supervisor.multiprocessing"
    standard, ours = (passes(tmp_path, head(module), AFTER_THE_FORK, files=files).stdout for module in modules)
    assert ours == standard


def test_a_failure_in_a_chunk_names_the_users_function():
    with Pool(1) as pool:
        with pytest.raises(ZeroDivisionError) as raised:
            pool.map(inverse, [0])
        assert ": inverse)" in raised.value.__notes__[0]
        with pytest.raises(ProcessFailed, match=r": _exit\)"):
            pool.map(os._exit, [3])
