"""The pytest plugin. Every pytest run in the environment loads it, so it imports nothing until a test is marked."""

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ranks(count, timeout=300): run the test in `count` processes, as one job")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    if item.get_closest_marker("ranks") is None:
        return
    import unittest

    # pytest does not call such a test itself, so it would run once, here, and seem to have passed as a job.
    if not isinstance(item, pytest.Function) or isinstance(item.instance, unittest.TestCase):
        pytest.fail("@pytest.mark.ranks needs a test function, or a method of a plain class", pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    __tracebackhide__ = True
    marker = pyfuncitem.get_closest_marker("ranks")
    if marker is None:
        return None
    from supervisor._testing.in_pytest import run_in_ranks

    run_in_ranks(pyfuncitem, marker)
    return True
