"""Exiting with nothing unwritten. After a stop or a failure the interpreter is not torn down, as that can be slow."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

from supervisor._child import signals

_FILE = io.IOBase.__base__
_COMPRESSOR = 2


def exit_quickly(status: int) -> NoReturn:
    """Wait for threads, run `atexit` functions and write out open files. A negative status is a signal."""
    with suppress(BaseException):
        threading._shutdown()  # type: ignore[attr-defined]
    tidy_up()
    if status < 0:
        signals.restore_default(-status)
        signal.raise_signal(-status)
    os._exit(abs(status))


def call_excepthook(error: BaseException) -> None:
    with suppress(BaseException):
        sys.excepthook(type(error), error, error.__traceback__)


def finalize_globals() -> None:
    """At a normal exit. Python would miss those that a frozen object holds, such as the script's."""
    script = vars(sys.modules["__main__"])
    for name in [name for name, value in list(script.items()) if hasattr(type(value), "__del__")]:
        del script[name]
    for file in _written_files():
        with suppress(Exception):
            file.close() if _depth(file) == _COMPRESSOR else file.flush()  # a finalizer may yet write to the others


def tidy_up() -> None:
    atexit.unregister(finalize_globals)
    atexit._run_exitfuncs()
    flush_output()
    for file in _written_files():
        with suppress(Exception):
            file.close()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def flush_files() -> None:
    for file in _written_files():
        with suppress(Exception):
            file.flush()


def _written_files() -> Iterator[Any]:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if _FILE in kind.__mro__}
    files = [each for each in objects if type(each) in kinds] if kinds else []
    for file in sorted(files, key=_depth):
        with suppress(Exception):
            if file.writable():
                yield file


def _depth(file: Any) -> int:
    """Text goes into the compressor below it, that into a buffer, and that into the descriptor."""
    if isinstance(file, io.TextIOBase):
        return 0
    if isinstance(file, io.BufferedWriter | io.BufferedRandom):
        return 3 if isinstance(getattr(file, "raw", None), io.FileIO) else 1
    return 4 if isinstance(file, io.RawIOBase) else _COMPRESSOR
