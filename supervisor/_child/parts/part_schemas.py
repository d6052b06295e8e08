"""The schemas of a job's Parquet shards, and the one that holds the rows of all."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import pyarrow

from supervisor._child.formats.parquet.parquet_file import as_stored
from supervisor._child.formats.parquet.parquet_types import united
from supervisor._child.parts.part_records import Records


class Schemas:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._known: dict[str, Any] = {}

    def add(self, schema: Any) -> str:
        """Returns its digest."""
        data = schema.serialize().to_pybytes()
        if (digest := sha256(data).hexdigest()[:16]) not in self._known:
            self._records.storage.write(self._records.hidden("schemas", digest), data)
            self._known[digest] = schema
        return digest

    def read(self, digest: str) -> Any:
        if digest not in self._known:
            data = self._records.storage.read(self._records.hidden("schemas", digest))
            self._known[digest] = pyarrow.ipc.read_schema(pyarrow.py_buffer(data))
        return self._known[digest]

    def unite(self, examples: Mapping[str, str]) -> str:
        """`examples` has the path of a shard for each digest."""
        common, first = None, next(iter(examples.values()))
        for digest, path in examples.items():
            try:
                common = self.read(digest) if common is None else united(common, self.read(digest))
            except ValueError as error:
                raise ValueError(
                    f"{path} cannot be read with the shards before it, such as {first}: {error}. All rows are written; "
                    "to have one table, convert that column in the last stage, and start over with --fresh"
                ) from None
        return self.add(as_stored(common))
