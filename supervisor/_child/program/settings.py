"""The settings of a process that follow the program into its workers."""

import _locale
import os
import re
import sys
import time
from collections.abc import Callable, Collection
from functools import reduce
from importlib import import_module
from operator import attrgetter, getitem
from typing import Any, NamedTuple

from supervisor._wire.protocol import NOT_INHERITED

# A pool looks at a costly one only now and then, and tells of a change that it may have missed.
CHEAP, COSTLY, LEAVES_RESULTS_ALONE = range(3)


class Setting(NamedTuple):
    """Neither side imports the `library` for it. Of a dict, `set` gets what has changed, with None for what is gone."""

    library: str
    get: Callable[[Any], Any]
    set: Callable[[Any, Any], object]
    sort: int = COSTLY


class _Start:
    """What this worker was started with. An actor has none of it: folders and variables are of one machine."""

    environment: dict[bytes, bytes] | None = None
    own_variables: Collection[str] = ()


start = _Start()


def _attributes(library: str, owner: Callable[[Any], Any], names: str, sort: int = COSTLY) -> Setting:
    def set_all(module: Any, values: Any) -> None:
        for name, value in zip(names.split(), values if " " in names else [values], strict=True):
            setattr(owner(module), name, value)

    read = attrgetter(*names.split())
    return Setting(library, lambda module: read(owner(module)), set_all, sort)


def _folder(_: object) -> bytes | None:
    try:
        return os.getcwdb()
    except FileNotFoundError:
        return None


def _set_environment(_: object, changes: dict[bytes, bytes | None]) -> None:
    for name in changes.keys() - map(os.fsencode, (*start.own_variables, *NOT_INHERITED)):
        os.environb.pop(name, None)
        if (value := changes[name]) is not None:
            os.environb[name] = value
    time.tzset()


def _set_path(_: object, path: list[str]) -> None:
    """What the program has imported from a folder that it has since left must still be found."""
    own = os.environ.get("PYTHONPATH", "").split(os.pathsep) if "PYTHONPATH" in start.own_variables else []
    sys.path[:] = dict.fromkeys([*map(os.path.abspath, [*filter(None, own), *path]), *sys.path])


def _set_temporary_folder(tempfile: Any, folder: str | None) -> None:
    if "TMPDIR" not in start.own_variables:
        tempfile.tempdir = folder


def _set_traps(decimal: Any, traps: dict[str, bool]) -> None:
    for name, is_set in traps.items():
        decimal.getcontext().traps[getattr(decimal, name)] = is_set


class _CategoryByName(type):
    """Stands in for a library's class of warnings, which would cost its import."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any(f"{each.__module__}.{each.__qualname__}" == cls.__name__ for each in other.__mro__)


def _filters(warnings: Any) -> list[tuple[Any, ...]]:
    def named(category: Any) -> object:
        return category if category.__module__ == "builtins" else f"{category.__module__}.{category.__qualname__}"

    return [(action, text, named(kind), *rest) for action, text, kind, *rest in warnings.filters if type(kind) is type]


def _set_filters(warnings: Any, filters: list[tuple[str, re.Pattern[str] | None, Any, Any, int]]) -> None:
    ours = [each for each in warnings.filters if getattr(each[3], "pattern", "").startswith("supervisor")]
    warnings.resetwarnings()
    warnings.filters.extend(ours)  # the keeper's, about our own code
    for action, text, kind, module, line in filters:
        category = _CategoryByName(kind, (Warning,), {}) if isinstance(kind, str) else kind
        warnings.filters.append((action, text, category, module, line))


def _log_levels(logging: Any) -> dict[str, int]:
    loggers = list(logging.root.manager.loggerDict.items())
    return {"": logging.root.level} | {name: each.level for name, each in loggers if getattr(each, "level", 0)}


def _pandas_options(pandas: Any) -> dict[str, tuple[object]]:
    config = pandas._config.config
    values = {name: reduce(getitem, name.split("."), config._global_config) for name in config._registered_options}
    return {name: (value,) for name, value in values.items() if value != config._registered_options[name].defval}


def _csv_dialects(csv: Any) -> dict[str, dict[str, object]]:
    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()[3:]}  # after its own
    return {name: {key: getattr(each, key) for key in dir(each) if key[0] != "_"} for name, each in dialects.items()}


def _each(set_one: Callable[[Any, Any, Any], object]) -> Callable[[Any, dict[Any, Any]], object]:
    return lambda module, changes: [set_one(module, key, value) for key, value in changes.items()]


def _registry(library: str, name: str) -> Setting:
    """A dict of functions, less the library's own."""

    def get(module: Any) -> dict[Any, Any]:
        entries = list(getattr(module, name).items())
        return {key: each for key, each in entries if not str(getattr(each, "__module__", "")).startswith(library)}

    return Setting(library, get, _each(lambda module, key, call: call and getattr(module, name).update({key: call})))


_LOCALE_CATEGORIES = (_locale.LC_COLLATE, _locale.LC_MONETARY, _locale.LC_NUMERIC, _locale.LC_TIME)

OF_THIS_MACHINE = {
    "the working folder": Setting("os", _folder, lambda _, folder: os.chdir(folder or "."), CHEAP),
    "the environment": Setting("os", attrgetter("environ._data"), _set_environment, CHEAP),
    "sys.path": Setting("sys", attrgetter("path"), _set_path, CHEAP),
    "tempfile's folder": Setting("tempfile", attrgetter("tempdir"), _set_temporary_folder, LEAVES_RESULTS_ALONE),
    "the locale": Setting(
        "sys",
        lambda _: {each: _locale.setlocale(each) for each in _LOCALE_CATEGORIES},
        _each(lambda _, category, name: _locale.setlocale(category, name)),
    ),
}
SETTINGS = OF_THIS_MACHINE | {
    "the recursion limit": Setting(
        "sys", lambda _: sys.getrecursionlimit(), lambda _, limit: sys.setrecursionlimit(limit), LEAVES_RESULTS_ALONE
    ),
    "the limit on digits": Setting(
        "sys", lambda _: sys.get_int_max_str_digits(), lambda _, limit: sys.set_int_max_str_digits(limit)
    ),
    "the timeout of sockets": Setting(
        "socket",
        lambda socket: socket.getdefaulttimeout(),
        lambda socket, seconds: socket.setdefaulttimeout(seconds),
        LEAVES_RESULTS_ALONE,
    ),
    "the warning filters": Setting("warnings", _filters, _set_filters, LEAVES_RESULTS_ALONE),
    "the log levels": Setting(
        "logging",
        _log_levels,
        _each(lambda logging, name, level: logging.getLogger(name).setLevel(level or 0)),
        LEAVES_RESULTS_ALONE,
    ),
    "logging.disable": Setting(
        "logging", attrgetter("root.manager.disable"), lambda logging, at: logging.disable(at), LEAVES_RESULTS_ALONE
    ),
    "csv's field size limit": Setting(
        "csv", lambda csv: csv.field_size_limit(), lambda csv, limit: csv.field_size_limit(limit)
    ),
    "csv's dialects": Setting(
        "csv", _csv_dialects, _each(lambda csv, name, it: it and csv.register_dialect(name, **it))
    ),
    "the first day of the week": Setting(
        "calendar", lambda calendar: calendar.firstweekday(), lambda calendar, day: calendar.setfirstweekday(day)
    ),
    "mimetypes' table": Setting(
        "mimetypes", attrgetter("types_map"), _each(lambda types, suffix, kind: kind and types.add_type(kind, suffix))
    ),
    "sqlite3's adapters": _registry("sqlite3", "adapters"),
    "sqlite3's converters": _registry("sqlite3", "converters"),
    "decimal's precision": _attributes("decimal", lambda decimal: decimal.getcontext(), "prec rounding", CHEAP),
    "decimal's range": _attributes("decimal", lambda decimal: decimal.getcontext(), "Emin Emax capitals clamp"),
    "decimal's traps": Setting(
        "decimal", lambda decimal: {key.__name__: on for key, on in decimal.getcontext().traps.items()}, _set_traps
    ),
    "numpy's error state": Setting("numpy", lambda numpy: numpy.geterr(), lambda numpy, to: numpy.seterr(**to), CHEAP),
    "numpy's print options": Setting(
        "numpy",
        lambda numpy: {name: value for name, value in numpy.get_printoptions().items() if value is not None},
        lambda numpy, options: numpy.set_printoptions(**options),
    ),
    "pandas' options": Setting(
        "pandas",
        _pandas_options,
        _each(lambda pandas, name, value: pandas.set_option(name, *value) if value else pandas.reset_option(name)),
    ),
    "Pillow's limit on pixels": _attributes("PIL.Image", lambda image: image, "MAX_IMAGE_PIXELS"),
    "Pillow's truncated images": _attributes("PIL.ImageFile", lambda file: file, "LOAD_TRUNCATED_IMAGES"),
    "torch's default type": Setting(
        "torch", lambda torch: torch.get_default_dtype(), lambda torch, kind: torch.set_default_dtype(kind), CHEAP
    ),
    "torch's gradients": Setting(
        "torch", lambda torch: torch.is_grad_enabled(), lambda torch, on: torch.set_grad_enabled(on), CHEAP
    ),
    "torch's deterministic algorithms": Setting(
        "torch",
        lambda torch: torch.get_deterministic_debug_mode(),
        lambda torch, mode: torch.set_deterministic_debug_mode(mode),
    ),
    "torch's precision of matrix products": Setting(
        "torch",
        lambda torch: torch.get_float32_matmul_precision(),
        lambda torch, precision: torch.set_float32_matmul_precision(precision),
    ),
    "cuDNN's switches": _attributes("torch", attrgetter("backends.cudnn"), "deterministic benchmark"),
}
# Each thread or task has these for itself.
LOCAL = {name for name, each in SETTINGS.items() if each.library in ("decimal", "numpy")} | {"torch's gradients"}


def read_settings() -> dict[str, Any]:
    """Copies, of those whose library has been imported."""
    values = {}
    for name, setting in SETTINGS.items():
        try:
            value = setting.get(sys.modules[setting.library])
        except Exception:  # it has not been, or only half, or the name is that of a user's module
            continue
        values[name] = value.copy() if isinstance(value, dict | list) else value
    return values


def make_setting(name: str, value: Any) -> None:
    """Whatever it was. This imports its library."""
    setting = SETTINGS[name]
    setting.set(import_module(setting.library), value)


def change_setting(name: str, old: Any, new: Any) -> None:
    setting = SETTINGS[name]
    if isinstance(new, dict):
        new = {key: new.get(key) for key in old | new if key not in old or old[key] != new.get(key)}
    elif new == old:
        return
    setting.set(sys.modules[setting.library], new)
