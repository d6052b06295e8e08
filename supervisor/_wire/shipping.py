"""The two ways to pickle: `dumps` for an item, and `ship` for code that a child is to run."""

import io
import pickle
from collections.abc import Callable
from typing import Any

from supervisor._wire import definitions
from supervisor._wire.by_value.importable import is_importable
from supervisor._wire.pickling import PROTOCOL, reduce_value

BufferCallback = Callable[[pickle.PickleBuffer], bool]
Dumps = Callable[[object, BufferCallback | None], bytes]


def dumps(value: object, buffer_callback: BufferCallback | None = None) -> bytes:
    file = io.BytesIO()
    Pickler(file, PROTOCOL, buffer_callback=buffer_callback).dump(value)
    return file.getvalue()


def ship(value: object, *, into_main: bool = True, shares_memory: bool | None = None) -> bytes:
    """Pickle `value` with all the definitions that it needs. Plain `pickle.loads` reads the result."""
    from supervisor._wire.by_value.shipper import Shipper  # which imports cloudpickle

    return Shipper(into_main=into_main, shares_memory=shares_memory).ship(value)


class Pickler(pickle.Pickler):
    """Built-in values never come to `reducer_override`, and so cost no more than with `pickle.dumps`."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, definitions.KINDS):
            return NotImplemented if is_importable(obj) else definitions.reduce_definition(obj, _ship_with_item)
        if type(obj) is object and id(obj) not in definitions.markers:
            from supervisor._wire.by_value.markers import reduce_if_named

            return reduce_if_named(obj)
        return definitions.reduce_marker(obj) if id(obj) in definitions.markers else reduce_value(obj)


def _ship_with_item(definition: object) -> bytes:
    """It brings copies of the globals that it uses, and leaves `__main__` alone."""
    return ship(definition, into_main=False)
