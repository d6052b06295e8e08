"""A marked test, as pytest's own process sees it: what is sent to the ranks, and the verdict."""

import re
from typing import Any, NoReturn

import pytest

from supervisor._api.launch import Launch
from supervisor._core.checks import check_count, check_timeout
from supervisor._core.report import Failure
from supervisor._runtime.group.findings import exception_for
from supervisor._runtime.group.group import Group
from supervisor._testing.in_rank import run_test
from supervisor._wire.shipping import ship

__tracebackhide__ = True

_GRACE_SECONDS = 5.0
# How pytest's and unittest's own exceptions end a traceback. A user's of the same name has its module before it.
_EXCUSE = re.compile(r"^(_pytest\.outcomes\.|unittest\.case\.)?(Skipped|SkipTest|XFailed)\b", re.MULTILINE)
_EXPECTED_FAILURE = "XFailed"


def run_in_ranks(item: pytest.Function, marker: pytest.Mark) -> None:
    try:
        count, timeout = _options(*marker.args, **marker.kwargs)
    except (TypeError, ValueError) as error:
        _refuse(f"write ranks(4) or ranks(4, timeout=300): {str(error).removeprefix('_options() ')}")
    test = (item.module.__name__, str(item.path), item.originalname, _ship_arguments(item))
    launch = Launch[None](run_test, test, count=count, timeout=timeout, env=None, grace=_GRACE_SECONDS)
    try:
        launch.run_blocking()
    except Exception as error:
        if launch.group is None or not launch.group.findings.has_failed:
            raise
        failure = error
    else:
        return
    raise _verdict(launch.group, failure).with_traceback(None)


def _options(count: int, *, timeout: float | None = 300) -> tuple[int, float | None]:
    check_count("count", count)
    check_timeout(timeout)
    return count, timeout


def _ship_arguments(item: pytest.Function) -> bytes:
    arguments: dict[str, Any] = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
    for name, value in {"self": item.instance, **arguments}.items():
        try:
            # These would pickle, some of them, and then act on a copy of pytest that nobody looks at.
            if type(value).__module__.startswith("_pytest."):
                raise TypeError("it works only in pytest's own process")
            ship(value)
        except Exception as error:
            _refuse(f"{name!r} cannot be sent to the ranks: {error}. Fixtures run once, and each rank gets a copy")
    return ship((item.instance, arguments))


def _verdict(group: Group, error: BaseException) -> BaseException:
    """A skip in one rank skips the test, unless another rank has really failed."""
    cause = group.report.root_cause
    assert cause is not None
    if not _is_excuse(cause):
        return error
    for evidence in group.findings.evidence:
        if not (_is_excuse(evidence.failure) or evidence.failure.consequence):
            return exception_for(evidence, group.report)
    if cause.type == _EXPECTED_FAILURE:
        return pytest.xfail.Exception(cause.message)
    return pytest.skip.Exception(cause.message, _use_item_location=True)


def _is_excuse(failure: Failure) -> bool:
    return any(found[2] == failure.type for found in _EXCUSE.finditer(failure.traceback or ""))


def _refuse(problem: str) -> NoReturn:
    raise pytest.fail.Exception(f"@pytest.mark.ranks: {problem}", pytrace=False) from None
