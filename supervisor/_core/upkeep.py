"""How a task is looked after: when it is ready and healthy, how it is stopped, and whether it starts again."""

import signal
from collections.abc import Mapping
from typing import Annotated, NamedTuple
from urllib.parse import quote, urlsplit

from supervisor._core import kinds
from supervisor._core.kinds import Kind, check_values, kinds_of, optional
from supervisor._core.restart import NEVER, RestartPolicy

_NOT_FOR_STOPPING = frozenset({"SIGCHLD", "SIGCONT", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU"})


class Address(NamedTuple):
    """A probe that connects and, if there is a `path`, sends a GET."""

    url: str
    host: str
    port: int
    path: str | None


Probe = list[str] | Address


# Each of these errors reads well after an option's name.


def address_of(url: str) -> Address:
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port or {"http": 80}[parts.scheme]
        path = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), safe="%/?&=+:;,@!$'()*")
        is_host = host and host.isprintable() and " " not in host and "@" not in parts.netloc and parts.port != 0
        if is_host and (parts.scheme == "http" or (parts.scheme, path) == ("tcp", "/")):
            return Address(url, host, port, path if parts.scheme == "http" else None)
    except (ValueError, KeyError):
        pass
    hint = '; for https or a password, use a command such as ["curl", "-fs", URL]' * ("https:" in url or "@" in url)
    raise ValueError(
        f'must be a list of words, "tcp://HOST:PORT" or "http://HOST:PORT/PATH", not {url.rpartition("@")[2]!r}{hint}'
    )


def signal_of(spelled: object) -> int:
    """Such as "SIGINT", "int" or 2."""
    names = {each.value: each.name for each in signal.Signals}
    name = str(spelled if isinstance(spelled, bool) or not isinstance(spelled, int) else int(spelled)).strip().upper()
    name = names.get(int(name), "") if name.isdecimal() else f"SIG{name.removeprefix('SIG')}"
    if name not in signal.Signals.__members__ or name in _NOT_FOR_STOPPING:
        raise ValueError(f'must be a signal that asks a process to end, such as "SIGINT" or "SIGQUIT", not {spelled!r}')
    return signal.Signals[name]


def policy_of(restart: object) -> RestartPolicy:
    if isinstance(restart, bool):
        return RestartPolicy() if restart else NEVER
    if not isinstance(restart, Mapping) or not restart.keys() <= set(RestartPolicy._fields):
        raise ValueError(f"must be true, false or a table of {', '.join(RestartPolicy._fields)}, not {restart!r}")
    check_values(kinds_of(RestartPolicy), restart)
    return RestartPolicy(**restart)


def _read_probe(value: object) -> object:
    return address_of(value.strip()) if isinstance(value, str) else kinds.WORDS.read(value)


def _read_restart(value: object) -> object:
    known = kinds_of(RestartPolicy)
    try:
        if isinstance(value, dict):
            return policy_of({key: known[key].read(each) if key in known else str(each) for key, each in value.items()})
        return policy_of(kinds.SWITCH.read(value) if str(value).lower() in ("true", "false") else value)
    except TypeError as error:
        raise ValueError(error) from None


PROBE = Kind(_read_probe)
RESTART = Kind(_read_restart)
SIGNAL = Kind(signal_of)


class Upkeep(NamedTuple):
    """Its fields are options of `spawn`, and keys of a `[[process]]`."""

    service: Annotated[bool, kinds.TRUTH] = False
    setup: Annotated[bool, kinds.TRUTH] = False
    ready: Annotated[Probe | None, PROBE] = None
    ready_timeout: Annotated[float | None, optional(kinds.POSITIVE_SECONDS)] = None
    health: Annotated[Probe | None, PROBE] = None
    health_interval: Annotated[float, kinds.POSITIVE_SECONDS] = 10.0
    health_failures: Annotated[int, kinds.COUNT] = 3
    restart: Annotated[RestartPolicy, RESTART] = NEVER
    stop_signal: Annotated[int, SIGNAL] = signal.SIGTERM
    grace: Annotated[float | None, optional(kinds.SECONDS)] = None

    def check(self) -> None:
        check_values(kinds_of(Upkeep), self._asdict())
        for option in ("ready_timeout", "health_interval", "health_failures"):
            probe = option.partition("_")[0]
            if getattr(self, probe) is None and getattr(self, option) != self._field_defaults[option]:
                raise ValueError(f"{option} goes with {probe}, which is missing")
        if self.setup and self.service:
            raise ValueError("setup has to end before the next process starts, so it cannot be a service")
        if self.setup and self.ready is not None:
            raise ValueError("setup is ready when it has succeeded, so it takes no ready")
