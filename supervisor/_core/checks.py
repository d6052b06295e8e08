"""Checks on option values. Each error starts with the option's name, which is also its key in a file."""

import gc
import math
import sys
from collections.abc import Mapping


def check_count(name: str, value: object, *, least: int = 1, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if value > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")


def check_count_or_inf(name: str, value: object) -> None:
    if value != math.inf:
        check_count(name, value, least=0)


def check_seconds(name: str, value: object, *, zero: bool = True) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 0 <= value <= sys.float_info.max or (value == 0 and not zero):
        bound = "0 or more" if zero else "more than 0"
        raise ValueError(f"{name} must be a finite number of seconds, {bound}, not {value}")


def check_rate(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of calls a second, not {value!r}")
    if not 0 < value <= sys.float_info.max:
        raise ValueError(f"{name} must be finite and more than 0, not {value}")


def check_timeout(timeout: object) -> None:
    if timeout is not None:
        check_seconds("timeout", timeout, zero=False)


def check_choice(name: str, value: object, *choices: object) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def check_skipping(on_error: object, max_skipped: object) -> None:
    check_choice("on_error", on_error, "stop", "skip")
    check_count_or_inf("max_skipped", max_skipped)


def check_name(name: str, value: object) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    if not value:
        raise ValueError(f"{name} must not be empty")


def check_keywords(name: str, value: object) -> None:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{name} must map names to values, not {value!r}")


def check_variables(name: str, value: object) -> None:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must map the names of variables to strings, not {value!r}")
    for variable, setting in value.items():
        if not isinstance(variable, str) or not variable or "=" in variable or "\0" in variable:
            raise ValueError(f"{name} has {variable!r}, which cannot be the name of a variable")
        if not isinstance(setting, str) or "\0" in setting:
            raise TypeError(f"{name} {variable} must be a string in quotes, not {setting!r}")


def is_deeper_than(limit: int, value: object) -> bool:
    """For lists and dicts of plain values, as a parser makes them."""
    level = [value]
    return all((level := gc.get_referents(*level)) for _ in range(limit + 1))
