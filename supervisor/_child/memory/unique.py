"""`Unique`, the stage that keeps the first row of each key."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from supervisor._child import context
from supervisor._core.drop import DROP

if TYPE_CHECKING:
    from supervisor._child.memory.key_set import KeySet

_DUPLICATE = DROP("duplicate")


class Unique:
    """A stage that keeps the first row of each key, and drops the others with the reason `duplicate`.

    ```python
    from supervisor import Pipeline, Stage, Unique

    with Pipeline(Stage(Unique(str.lower))) as pipeline:
        assert list(pipeline.stream(["a", "B", "A"])) == ["a", "B"]
    ```

    Its keys are on disk, so there may be more than fit in memory.

    Args:
        key: A field's name, or a function of the row.
    """

    drops_duplicates = True  # by which `Stage` knows it

    def __init__(self, key: str | Callable[[Any], Any]) -> None:
        if not (callable(key) or (isinstance(key, str) and key)):
            raise TypeError(f"key must be a field's name or a function, not {key!r}")
        self.key = key
        self._keys: KeySet | None = None

    def __call__(self, row: Any) -> Any:
        """The row, or `DROP` if its key has been seen."""
        keys = self._keys or self._open(f"{os.urandom(8).hex()}.keys", 0)
        return row if keys.add(self._digest(row)) else _DUPLICATE

    def save_state(self) -> tuple[str, int] | None:
        """The name of its file, and how many keys that has."""
        if self._keys is None:
            return None
        self._keys.sync()
        return self._keys.path.name, self._keys.size

    def load_state(self, state: tuple[str, int] | None) -> None:
        """Forget the keys that came after `save_state`."""
        if state is not None:
            self._open(*state)

    def _open(self, name: str, size: int) -> "KeySet":
        from supervisor._child.memory.item_keys import digester
        from supervisor._child.memory.key_set import KeySet

        if context.this_process is None or context.this_process.memory_folder is None:
            raise RuntimeError(
                "Unique works only in a stage of a Pipeline or of a file, which has a place for its keys"
            )
        (folder := Path(context.this_process.memory_folder)).mkdir(mode=0o700, exist_ok=True)
        self._digest, self._keys = digester(self.key), KeySet(folder / name, size)
        return self._keys
