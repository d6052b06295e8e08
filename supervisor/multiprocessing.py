"""`multiprocessing.Pool`, by one changed import."""

from supervisor._api.standard_pool import Pool

__all__ = ["Pool"]
