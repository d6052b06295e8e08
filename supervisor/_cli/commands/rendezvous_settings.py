"""What torchrun's `--rdzv-conf` means in terms of a `[cluster]` table."""

from collections.abc import Mapping
from typing import Any

from supervisor._core.kinds import SECONDS

_DURATIONS = {"timeout": "join_timeout", "join_timeout": "join_timeout", "last_call_timeout": "last_call"}
_FILES = {
    "cacert": "cacert",
    "ca_cert": "cacert",
    "cert": "cert",
    "ssl_cert": "cert",
    "key": "key",
    "ssl_cert_key": "key",
}
_KEEP_ALIVE = {"keep_alive_interval": "5", "keep_alive_max_attempt": "3"}
# They limit single calls to torchrun's store. Ours are tried again for as long as the lease lasts.
_WITHOUT_EFFECT = ("read_timeout", "close_timeout", "heartbeat_timeout")
_TRUTH = dict.fromkeys(["1", "true", "t", "yes", "y"], True) | dict.fromkeys(["0", "false", "f", "no", "n"], False)
_CHOICES: Mapping[str, Mapping[str, object]] = {
    "is_host": _TRUTH,
    "protocol": {"http": "http", "https": "https"},
    "store_type": {"tcp": "tcp"},
}


def translate_settings(spelled: str) -> dict[str, Any]:
    """By our names. `protocol` is that of etcd's URL."""
    pairs = (each.partition("=") for each in spelled.split(",") if each.strip())
    given = {key.strip(): value.strip() for key, _, value in pairs}
    for key in given.keys() - {*_DURATIONS, *_FILES, *_KEEP_ALIVE, *_WITHOUT_EFFECT, *_CHOICES}:
        raise ValueError(f"--rdzv-conf: {key} is not supported")
    ours: dict[str, Any] = {own: _seconds(key, given[key]) for key, own in _DURATIONS.items() if key in given}
    ours |= {own: given[key] for key, own in _FILES.items() if key in given}
    if given.keys() & _KEEP_ALIVE:
        interval, attempts = (_seconds(key, given.get(key, default)) for key, default in _KEEP_ALIVE.items())
        ours["lease"] = interval * attempts
    for key in given.keys() & _CHOICES:
        if (value := _CHOICES[key].get(given[key].lower())) is None:
            raise ValueError(f"--rdzv-conf: {key} must be {' or '.join(_CHOICES[key])}, not {given[key]!r}")
        if key != "store_type":
            ours["serves_store" if key == "is_host" else key] = value
    return ours


def _seconds(key: str, spelled: str) -> float:
    try:
        return float(str(SECONDS.read(spelled)))
    except ValueError as error:
        raise ValueError(f"--rdzv-conf: {key} {error}") from None
