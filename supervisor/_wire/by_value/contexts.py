"""Giving context variables, in a worker, the values that they have in the program."""

from contextlib import suppress
from contextvars import ContextVar, Token
from typing import Any

Sent = tuple[Any, bytes | None] | tuple[()]  # a value and its fingerprint, if it has one

sent_so_far: dict[ContextVar[Any], Sent] = {}  # replaced and never changed, as any lane may read it

_first_tokens = ContextVar[dict[ContextVar[Any], Token[Any]]]("first tokens")


def take_in(variable: ContextVar[Any], sent: Sent) -> None:
    """Only if the program has changed it since: meanwhile an initializer may have set it."""
    global sent_so_far
    if sent[1:] == (None,) or sent_so_far.get(variable, ())[1:] != sent[1:]:
        sent_so_far = sent_so_far | {variable: sent}
        give(variable, sent)


def give(variable: ContextVar[Any], sent: Sent) -> None:
    """Nothing but the token of its first value can leave a variable with none."""
    tokens = _first_tokens.get({})
    if sent and (token := variable.set(sent[0])).old_value is Token.MISSING:
        _first_tokens.set(tokens | {variable: token})
    elif not sent and variable in tokens:
        with suppress(RuntimeError, ValueError):  # it has been used, or is of the context that this is a copy of
            variable.reset(tokens[variable])
