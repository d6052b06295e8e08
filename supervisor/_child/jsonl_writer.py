"""The `jsonl` sink. It gets finished lines, so its process starts without importing an encoder."""

import os
import select

CLOSED_PIPE = -1


class Writer:
    """Writes encoded lines to `target`: a path, whose file it replaces, or an open descriptor."""

    def __init__(self, target: str | int) -> None:
        if isinstance(target, str):
            os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
            target = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self._descriptor = target

    def __call__(self, lines: list[bytes]) -> int:
        """Returns the number of lines written, or CLOSED_PIPE if nobody reads them any more."""
        unwritten = memoryview(b"".join(lines))
        while unwritten:
            try:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            except BlockingIOError:
                self._wait_for_room()
            except BrokenPipeError:
                return CLOSED_PIPE
        return len(lines)

    def close(self) -> None:
        os.close(self._descriptor)

    def _wait_for_room(self) -> None:
        # Whoever shares an inherited descriptor may have made it non-blocking, and relies on that.
        poller = select.poll()
        poller.register(self._descriptor, select.POLLOUT)
        poller.poll()
