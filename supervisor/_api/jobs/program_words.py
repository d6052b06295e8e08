"""Our advice is written for the command line. A program is told of the arguments of `Pipeline.run` instead."""

import re

_WORDS = (
    (r"--(fresh)\b", r"\1=True"),
    (r"--(accept|only)-(changes|skipped)\b", r"\1_\2=True"),
    (r"--share (auto[/\d]*)", r'share="\1"'),
    (r"--(share|trace)\b", r"\1"),
    (r"--state-dir\b", "`resume` folder"),
    (r"; see `supervisor \w+`$", ""),
)
_OUR_ADVICE = re.compile(r"(start over with|give) --fresh$|; see `supervisor \w+`$")


def for_a_program(text: str) -> str:
    for pattern, words in _WORDS:
        text = re.sub(pattern, words, text)
    return text


def reword(error: BaseException) -> None:
    """Only if it has our advice: the user's own exceptions may well speak of flags."""
    if len(error.args) == 1 and isinstance(text := error.args[0], str) and _OUR_ADVICE.search(text):
        error.args = (for_a_program(text),)
