"""A set of digests on disk, which can go back to any earlier size.

Its file lists them in the order in which they came. The hash table beside it has no name and is never synced, as it is
made from that list again.
"""

import fcntl
import os
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

from supervisor._child.context import heartbeat
from supervisor._child.memory.item_keys import DIGEST_BYTES

_SLOTS = 32
_BUCKET = _SLOTS * DIGEST_BYTES
_FULLEST = 20  # digests in a bucket, on average
_FIRST_BITS = 10
_GROWTH_BITS = 2
_BUCKETS_AT_ONCE = 1 << 12  # while the table is made
_AT_ONCE = 1 << 20  # bytes
# The kernel caches a large write as one piece, in which each later small one takes five times as long.
_WRITTEN_AT_ONCE = 1 << 14
_leading = struct.Struct(">Q").unpack_from
_each_digest = struct.Struct(f"{DIGEST_BYTES}s").iter_unpack


class KeySet:
    def __init__(self, path: Path, size: int = 0) -> None:
        """Of the digests in the file, the first `size` stay."""
        self.path, self.size = path, size
        self._list = open(path, "a+b")  # noqa: SIM115
        with suppress(OSError):  # not every file system has locks
            fcntl.flock(self._list, fcntl.LOCK_EX)  # the worker of a run that was just killed may still be writing
        if self._list.seek(0, os.SEEK_END) < size * DIGEST_BYTES:
            raise OSError(f"{path} no longer has the {size:,} keys that were written to it; start over with --fresh")
        self._list.truncate(size * DIGEST_BYTES)
        self._table = tempfile.TemporaryFile(dir=path.parent, buffering=0)  # noqa: SIM115
        os.posix_fadvise(self._table.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # nothing is gained by reading ahead
        self._make_table(_FIRST_BITS)

    def add(self, digest: bytes) -> bool:
        """Whether it is new."""
        bucket = _leading(digest)[0] >> self._shift
        used = self._used[bucket]
        if used and digest in os.pread(self._fd, used * DIGEST_BYTES, bucket * _BUCKET):
            return False
        if used < _SLOTS:
            os.pwrite(self._fd, digest, bucket * _BUCKET + used * DIGEST_BYTES)
            self._used[bucket] = used + 1
        elif digest in self._overflow:
            return False
        else:
            self._overflow.add(digest)
        self._list.write(digest)
        self.size += 1
        if self.size > self._most:
            self._make_table(64 - self._shift + _GROWTH_BITS)
        return True

    def sync(self) -> None:
        self._list.flush()
        os.fdatasync(self._list.fileno())

    def close(self) -> None:
        self._list.close()
        self._table.close()

    def _make_table(self, bits: int) -> None:
        while _FULLEST << bits < self.size:
            bits += 1
        self._list.flush()
        self._fd, self._shift, self._most = self._table.fileno(), 64 - bits, _FULLEST << bits
        self._overflow: set[bytes] = set()  # about one in 1,300 at the fullest
        self._used = bytearray(1 << bits)  # slots, by bucket: a byte for 5 to 20 keys
        self._table.truncate(0)
        self._table.truncate(_BUCKET << bits)
        buckets = min(1 << bits, _BUCKETS_AT_ONCE)
        for part, size in enumerate(self._spread((1 << bits) // buckets, buckets)):
            self._fill(part * buckets, buckets, size)

    def _spread(self, parts: int, buckets: int) -> list[int]:
        """Put each digest somewhere in the stretch of the table that has its bucket. Returns the bytes in each."""
        sizes, shift = [0] * parts, self._shift + buckets.bit_length() - 1
        for start in range(0, self.size * DIGEST_BYTES, _AT_ONCE):
            heartbeat()
            found = [bytearray() for _ in sizes]
            for (digest,) in _each_digest(os.pread(self._list.fileno(), _AT_ONCE, start)):
                found[_leading(digest)[0] >> shift] += digest
            for part, data in enumerate(found):
                self._write(data, part * buckets * _BUCKET + sizes[part])
                sizes[part] += len(data)
        return sizes

    def _fill(self, first: int, count: int, size: int) -> None:
        heartbeat()
        buckets, shift = [bytearray() for _ in range(count)], self._shift
        for (digest,) in _each_digest(os.pread(self._fd, size, first * _BUCKET)):
            buckets[(_leading(digest)[0] >> shift) - first] += digest
        for bucket in (each for each in buckets if len(each) > _BUCKET):
            self._overflow.update(digest for (digest,) in _each_digest(bucket[_BUCKET:]))
            del bucket[_BUCKET:]
        self._used[first : first + count] = (len(each) // DIGEST_BYTES for each in buckets)
        self._write(b"".join(each.ljust(_BUCKET) for each in buckets), first * _BUCKET)

    def _write(self, data: bytes | bytearray, start: int) -> None:
        for at in range(0, len(data), _WRITTEN_AT_ONCE):
            if os.pwrite(self._fd, piece := data[at : at + _WRITTEN_AT_ONCE], start + at) < len(piece):
                raise OSError(f"the disk of {self.path} is full")
