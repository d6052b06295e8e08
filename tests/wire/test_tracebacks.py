"""Our own frames are noise, unless the fault is in them."""

import pytest

from supervisor import Stage
from supervisor._wire.tracebacks import format_exception
from supervisor._wire.wrapper import note_for


@pytest.mark.parametrize(
    ("call", "shows_ours"), [(lambda: Stage(abs, workers=0), False), (lambda: note_for(None, "here"), True)]
)
def test_our_frames_are_shown_only_for_an_error_that_we_did_not_raise(call, shows_ours):
    with pytest.raises((ValueError, TypeError)) as caught:
        call()
    assert ("/supervisor/_" in format_exception(caught.value)) == shows_ours
