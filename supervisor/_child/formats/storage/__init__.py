"""Where files are kept: on the `disk`, in an `object_store` or on a `web_server`. `addresses` tells which."""

from supervisor._child.formats.storage.addresses import is_address, signatures_of, storage_of
from supervisor._child.formats.storage.interface import InputChanged, Storage, StoreError

__all__ = ["InputChanged", "Storage", "StoreError", "is_address", "signatures_of", "storage_of"]
