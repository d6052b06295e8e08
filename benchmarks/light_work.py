"""Work in a module of its own, so that workers do not import the benchmark along with it."""

import time


def fail_or_sleep(item):
    """Item 0 raises when the others have long been asleep."""
    time.sleep(0.1 if item == 0 else 3600)
    raise ValueError(time.monotonic())
