"""`multiprocessing`, with our `Pool`: by one changed import."""

import multiprocessing
from typing import Any

from supervisor._api.standard_pool import Pool

__all__ = ["Pool"]


def __getattr__(name: str) -> Any:
    if name == "get_context":
        raise AttributeError("get_context() would give the standard pool: call set_start_method(), and then Pool()")
    if name not in multiprocessing.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(multiprocessing, name)
