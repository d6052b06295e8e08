"""What each thread or task has for itself. Whoever reads the socket takes an update in, and each lane catches up."""

import _thread
from collections.abc import Iterator

from supervisor._child.program import variables
from supervisor._child.program.snapshot import follower
from supervisor._wire import definitions
from supervisor._wire.by_value import contexts
from supervisor._wire.by_value.fingerprints import UNCHANGING
from supervisor._wire.by_value.importable import is_a


class LaneState:
    """Make it just before the lane's context is copied from this one."""

    def __init__(self) -> None:
        follower.expect_lanes()
        self._settings, self._variables = follower.local_settings, contexts.sent_so_far
        self._in_locals: dict[variables.Path, tuple[object, object]] = {}
        self._inherited = list(_plain_in_the_scripts_locals())

    def catch_up(self) -> None:
        self._settings = follower.catch_up_from(self._settings)
        if (sent := contexts.sent_so_far) is not self._variables:
            for variable in [each for each in sent if sent[each] is not self._variables.get(each)]:
                contexts.give(variable, sent[variable])
            self._variables = sent
        if (entries := variables.in_thread_locals) is not self._in_locals:
            for path, entry in entries.items():
                if entry is not self._in_locals.get(path):
                    vars(entry[0])[path[-1][1]] = entry[1]
            self._in_locals = entries
        while self._inherited:
            holder, name, value = self._inherited.pop()
            vars(holder)[name] = value


def _plain_in_the_scripts_locals() -> Iterator[tuple[object, str, object]]:
    """Only a fork has any. What is not plain, such as a connection, is meant for one thread."""
    for each in list(definitions.main_namespace().values()):
        if is_a(each, _thread._local):
            yield from ((each, name, value) for name, value in vars(each).items() if is_a(value, UNCHANGING))
