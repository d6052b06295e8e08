"""Every test is checked for leftovers.

This process adopts orphans, so whatever a test leaves running, in any session, shows up as its descendant.
"""

import gc
import os
import signal

import psutil
import pytest
from hypothesis import settings

from supervisor._wire import linux
from tests.processes import descendants, describe, open_descriptors

pytest_plugins = [
    "tests.fixtures.job",
    "tests.fixtures.daemon",
    "tests.fixtures.corpus",
    "tests.fixtures.shell",
    "tests.fixtures.slurm",
    "tests.fixtures.s3",
]


@pytest.fixture(scope="session", autouse=True)
def _adopt_orphans():
    import uvloop

    linux.adopt_orphans()
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:  # as in a background job; children would inherit that
            signal.signal(number, lambda *_: None)
    loop = uvloop.new_event_loop()  # libuv keeps a pipe from its first loop on
    loop.run_until_complete(loop.run_in_executor(None, int))
    loop.close()


@pytest.fixture(autouse=True)
def _nothing_is_left(_adopt_orphans):
    before = open_descriptors()
    yield
    left = descendants()
    names = [describe(process) for process in left]
    for process in left:
        process.kill()
    psutil.wait_procs(left, timeout=5)
    assert not names, "processes were left behind"
    if open_descriptors() - before:
        gc.collect()
    assert not [os.readlink(f"/proc/self/fd/{fd}") for fd in open_descriptors() - before], "descriptors were left open"


@pytest.fixture(autouse=True)
def _no_secret_is_known(monkeypatch):
    monkeypatch.setattr("supervisor._core.failure.hiding._known", {})


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if a test lacks a real component")
    parser.addoption("--long", action="store_true", help="run the soaks, repeats and matrices in full")


def pytest_configure(config):
    examples = 150 if config.getoption("--long") else 50
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=examples)
    settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: not item.get_closest_marker("early"))
    if config.getoption("--long"):
        return
    long = [item for item in items if item.get_closest_marker("long")]
    items[:] = [item for item in items if not item.get_closest_marker("long")]
    config.hook.pytest_deselected(items=long)
    if config.getoption("--no-skips") and (never_run := _functions(long) - _functions(items)):
        raise pytest.UsageError(f"every case of these is marked long: {sorted(never_run)}")


def _functions(items):
    return {item.nodeid.partition("[")[0] for item in items}


def pytest_sessionfinish(session):
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and session.config.getoption("--no-skips"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
