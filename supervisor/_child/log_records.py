"""Writing a child's `logging` records in the form that the supervisor recognises."""

import logging

from supervisor._wire.protocol import NEWLINE_IN_RECORD


def print_log_records(level: int) -> None:
    # Not a handler on the root logger, which would turn the user's `basicConfig()` into a no-op.
    logging.lastResort = logging.StreamHandler()
    logging.lastResort.setFormatter(_OneLineFormatter(logging.BASIC_FORMAT))
    logging.root.setLevel(level)


class _OneLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return super().format(record).replace("\n", NEWLINE_IN_RECORD)
