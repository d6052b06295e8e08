"""What each request of a shared pipeline has for itself, in every stage: context variables, and local settings."""

import pickle
from collections.abc import Sequence
from contextvars import ContextVar, copy_context
from typing import Any

from supervisor._child.program.variables import Undecided
from supervisor._runtime.program.program import Program
from supervisor._wire import shipping
from supervisor._wire.definitions import Call
from supervisor._wire.wrapper import add_note

Values = dict[Any, bytes]  # pickles, by a variable or the name of a setting


class RequestContexts:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._first_settings, self._settings = dict(program.local_settings), program.local_settings
        self._varying: frozenset[str] = frozenset()  # the settings in which requests have differed
        program.versions.sends_their_values = False

    @property
    def are_needed(self) -> bool:
        return bool(self._varying or self._program.versions.context_variables)

    def now(self) -> Values:
        """The caller's, once the program's changes have been taken up."""
        if (settings := self._program.local_settings) is not self._settings:
            first, self._settings = self._first_settings, settings
            self._varying |= {name for name, each in settings.items() if first.setdefault(name, each) != each}
        if not (variables := self._program.versions.context_variables):
            return settings
        context = copy_context()
        return settings | {each: _pickled(each) for each in variables if each in context}

    def pickle_for_one_call(self, of_each_request: Sequence[Values]) -> bytes:
        """A batch has a value only if all its requests agree."""
        variables, settings = {}, {}
        for key in set().union(*of_each_request):
            first, *others = {each.get(key) for each in of_each_request}
            if isinstance(key, ContextVar):
                variables[key] = Call(Undecided, key.name) if others else Call(pickle.loads, first)
            elif key in self._varying and not others:
                settings[key] = first
        return shipping.dumps((variables, settings))


def _pickled(variable: ContextVar[Any]) -> bytes:
    try:
        return shipping.dumps(variable.get())
    except Exception as error:
        add_note(error, f"while pickling the value of the context variable {variable.name}")
        raise
