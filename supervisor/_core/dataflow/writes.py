"""What a file sink is told beside its rows, and what it answers."""

from enum import IntEnum
from typing import NamedTuple


class End(IntEnum):
    """In place of a list of rows."""

    SHARD = 0
    OUTPUT = 1  # so that what takes long is done in a call, which has no deadline


class Written(NamedTuple):
    """How far an output goes."""

    shard: int = 0  # so many are whole
    size: int = 0  # of the file that is open
    rows: int = 0  # in that

    @property
    def is_empty(self) -> bool:
        return not (self.shard or self.size or self.rows)


class Receipt(NamedTuple):
    """For each call."""

    written: Written
    escaped: int = 0  # cells, so far
    has_reader: bool = True  # false once nobody reads the pipe


class Misfit(ValueError):
    """One row of a call does not fit the output's columns, so none has been written."""

    def __init__(self, problem: str, place: int = 0, row: str = "") -> None:
        super().__init__(problem)
        self.place = place  # in the call's list
        self.row = row  # as it is shown
