"""An item's key, as bytes that are equal if and only if the keys are, in any process and any run."""

from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any

from supervisor._wire.named import resolve

DIGEST_BYTES = 16  # two of a trillion keys have the same once in 10**14 jobs


def digester(key: Any) -> Callable[[Any], bytes]:
    """`key` is a field's name or a function. The digests are stored, so they can never change."""
    key_of = _field(key) if isinstance(key, str) else resolve(key)

    def digest(item: Any) -> bytes:
        value = key_of(item)
        spelled = f"s{value}" if type(value) is str else f"i{value}" if type(value) is int else _spell(value)
        return blake2b(spelled.encode(errors="surrogatepass"), digest_size=DIGEST_BYTES).digest()

    return digest


def worker_for(digest: bytes, workers: int) -> int:
    return int.from_bytes(digest[8:]) % workers  # a key set goes by the first half


def _field(name: str) -> Callable[[Any], Any]:
    def field_of(item: Any) -> Any:
        try:
            return item[name] if type(item) is dict or isinstance(item, Mapping) else getattr(item, name)
        except (KeyError, AttributeError):
            raise KeyError(f"the key is the field {name!r}, which this {type(item).__name__} does not have") from None

    return field_of


def _spell(key: Any) -> str:
    if isinstance(key, str):
        return "s" + str.__str__(key)
    if isinstance(key, bytes | bytearray):
        return f"b{key.hex()}"
    if isinstance(key, tuple | list):
        return f"t{[*map(_spell, key)]!a}"
    if isinstance(key, Mapping):
        return f"m{sorted(map(_spell, key.items()))!a}"
    if isinstance(key, set | frozenset):
        return f"u{sorted(map(_spell, key))!a}"
    if hasattr(key, "__dataclass_fields__"):
        return _spell({name: getattr(key, name) for name in key.__dataclass_fields__})
    if hasattr(key, "__index__"):
        return f"i{key.__index__():d}"
    if hasattr(key, "as_integer_ratio") and key == key and abs(key) != float("inf"):
        above, below = key.as_integer_ratio()
        return f"i{above}" if below == 1 else f"f{above}/{below}"
    if getattr(key, "tzinfo", None) is not None and hasattr(key, "timestamp"):
        return f"z{key.replace(microsecond=0).timestamp()} {key.microsecond}"
    if (
        key is None
        or isinstance(key, float)
        or type(key).__module__.partition(".")[0] in _SPELLED_WELL
        or _is_enum(key)
    ):
        return f"o{type(key).__name__} {key}"
    raise TypeError(f"a key must be text, a number, a date or a tuple of such, not {type(key).__name__}")


_SPELLED_WELL = ("datetime", "decimal", "ipaddress", "pathlib", "uuid")


def _is_enum(key: object) -> bool:
    return hasattr(type(key), "__members__")
