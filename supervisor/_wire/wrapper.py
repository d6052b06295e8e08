"""Carrying an exception to another process: as text first, and as itself where that can be done faithfully."""

import pickle
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from supervisor._core.failure.hiding import hide
from supervisor._wire import definitions, inherited, shipping
from supervisor._wire.tracebacks import format_exception, is_own, secrets_around

Caught = tuple[str, str, str, bytes | None]  # type, message, traceback, pickle

_HEADING = "Traceback (most recent call last):\n"
_NOT_SENT = "which cannot be sent to a worker"
_MAX_CHAIN = 20
_CANCELLED = ("concurrent.futures._base", "CancelledError")  # asyncio's is no Exception
_ADDRESS = re.compile(r"0x[0-9a-f]+")


class ExceptionWrapper:
    """An exception with its traceback, in a form that always pickles, for your own queues. `str()` gives its note."""

    def __init__(self, exc: BaseException, where: str = "in a child process") -> None:
        self._caught = capture(exc)
        self._where = where

    def __str__(self) -> str:
        return note_for(self._caught, self._where)

    def reraise(self) -> NoReturn:
        """Raise the exception as itself, with this as a note; or `ProcessFailed` where that is not safe."""
        from supervisor._core.report import ProcessFailed

        error = rebuild(self._caught, self._where)
        raise ProcessFailed(str(self)) if error is None else error


def capture(error: BaseException, *, in_flight: bool = False, secrets: Iterable[str] = ()) -> Caught:
    """The message and the traceback are masked, also of `secrets`. The pickle is the exception as it is."""
    name, message = type(error).__name__, _message_of(error)
    if (remedy := inherited.remedy_for(error)) and remedy not in getattr(error, "__notes__", ()):
        add_note(error, remedy)
    if definitions.not_sent and isinstance(error, Exception) and _NOT_SENT not in str(getattr(error, "__notes__", "")):
        what = ", ".join(f"{name} to a {kind}" for name, kind in list(definitions.not_sent.items())[:3])
        add_note(error, f"The program has set {what}, {_NOT_SENT}. If this call needs that, set it in an initializer.")
    secrets = secrets_around(error).union(secrets)
    try:
        text = format_exception(error, in_flight=in_flight)
    except Exception:
        text = f"{name}: {message}\n"
    pickled = _pickle_chain(error, message) if _is_safe_to_raise(error) else None
    return name, hide(message, secrets), hide(text, secrets), pickled


def undisguised(error: BaseException) -> BaseException:
    """Python turns a StopIteration that passes through one of our coroutines or generators into a RuntimeError."""
    cause = error.__cause__
    if type(error) is not RuntimeError or not isinstance(cause, StopIteration | StopAsyncIteration):
        return error
    outermost = cause.__traceback__
    return cause if outermost and is_own(outermost.tb_frame.f_code.co_filename) else error


def add_note(error: BaseException, note: str) -> None:
    """As the method, which a frozen dataclass refuses."""
    vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]


def note_for(caught: Caught, where: str) -> str:
    name, _, text, _ = caught
    return f"Caught {name} {where}.\nOriginal {_HEADING}{text.removeprefix(_HEADING).rstrip()}"


def rebuild(caught: Caught, where: str) -> BaseException | None:
    """The original exception with its note, unless it would come out different."""
    name, message, _, pickled = caught
    if pickled is None:
        return None
    try:
        (unmasked, first), *chain = pickle.loads(pickled)  # blank in a wrapper that an earlier release has stored
        error: object = pickle.loads(first)
        same_message = _ADDRESS.sub("", _message_of(error)) == _ADDRESS.sub("", unmasked or message)
        if not (isinstance(error, BaseException) and type(error).__name__ == name and same_message):
            return None
        add_note(error, note_for(caught, where))
    except Exception:
        return None
    if type(error) is NameError and error.name in definitions.main_namespace():
        add_note(error, f"The script has {error.name!r}, but a child gets only what its code names outside strings.")
    with suppress(Exception):
        last = error
        for link, data in chain:
            BaseException.__setattr__(last, link, pickle.loads(data))
            last = getattr(last, link)
    return error


def _is_safe_to_raise(error: BaseException) -> bool:
    """False for those that would steer the parent: end its loop, cancel its task, make it exit."""
    is_cancellation = any((each.__module__, each.__name__) == _CANCELLED for each in type(error).__mro__)
    steering = isinstance(error, StopIteration | StopAsyncIteration) or is_cancellation
    return isinstance(error, Exception) and not steering


def _pickle_chain(error: BaseException, message: str) -> bytes | None:
    """The exception, then as much of what led to it as pickles. The text has all of it in any case."""
    chain: list[tuple[str, bytes]] = []
    link = message  # nothing leads to the first, so its message has that place
    current: BaseException | None = error
    with suppress(Exception):
        while current is not None and len(chain) < _MAX_CHAIN:
            chain.append((link, shipping.dumps(current)))
            link = "__cause__" if current.__suppress_context__ else "__context__"
            current = getattr(current, link)
    return pickle.dumps(chain) if chain else None


def _message_of(error: object) -> str:
    try:
        return str.__str__(str(error))
    except BaseException:
        return "<exception str() failed>"
