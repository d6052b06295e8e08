"""The secrets that this process has been told of, and `mask` with those."""

from collections.abc import Iterable

from supervisor._core.failure.masking import mask
from supervisor._core.failure.secret_values import secrets_in

_MOST_KNOWN = 500  # each printed line is searched for all

_known: dict[str, None] = {}  # replaced and never changed, as any thread may read it


def remember(settings: object) -> None:
    """From now on, hide the secrets in these arguments or variables wherever they turn up."""
    global _known
    if found := secrets_in(settings):
        _known = dict.fromkeys([*(each for each in _known if each not in found), *found][-_MOST_KNOWN:])


def hide(text: str, also: Iterable[str] = ()) -> str:
    return mask(text, (*_known, *also))
