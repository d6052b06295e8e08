"""The context variables of a shared pipeline's requests. Each request has its own values, in every stage."""

import pickle
from collections.abc import Sequence
from contextvars import ContextVar, copy_context
from typing import Any

from supervisor._child.program.variables import Undecided
from supervisor._wire import shipping
from supervisor._wire.definitions import Call
from supervisor._wire.wrapper import add_note

Values = dict[ContextVar[Any], bytes]  # each pickled


def values_now(variables: Sequence[ContextVar[Any]]) -> Values:
    context, values = copy_context(), Values()
    for variable in filter(context.__contains__, variables):
        try:
            values[variable] = shipping.dumps(context[variable])
        except Exception as error:
            add_note(error, f"while pickling the value of the context variable {variable.name}")
            raise
    return values


def pickle_for_one_call(of_each_request: Sequence[Values]) -> bytes:
    """A batch has a value only if all its requests agree."""
    merged = {}
    for variable in set().union(*of_each_request):
        first, *others = {each.get(variable) for each in of_each_request}
        merged[variable] = Call(Undecided, variable.name) if others else Call(pickle.loads, first)
    return shipping.dumps(merged)
