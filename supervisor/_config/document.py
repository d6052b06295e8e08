"""From the bytes of a TOML file to its tables, with `${NAME}` filled in."""

import io
import os
import re
import tomllib
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from supervisor._child.formats.decoding import Unreadable, bad_byte_in, encoding_of, errors_for
from supervisor._core.checks import is_deeper_than
from supervisor._core.failure.hiding import hide, remember
from supervisor._core.limits import MAX_TOML_DEPTH, MIB
from supervisor._core.refusal import BadRequest
from supervisor._core.report import Failure
from supervisor._wire.named import is_mistake

_MAX_FILE_BYTES = 16 * MIB
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?")
_POSITION = re.compile(r"(?P<problem>.*) \(at line (?P<line>\d+), column (?P<column>\d+)\)")
_BAD_SYNTAX = re.compile(r"(Syntax|Indentation|Tab)Error: .* \(.+\.py, line \d+\)")
_TOO_DEEP = f"tables and lists are nested deeper than the limit of {MAX_TOML_DEPTH} levels"
_ENDLESS_KEY = rf"""(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_TOML_DEPTH}}}"""
_DEEP_VALUE = rf"(?:[\[{{][^\[\]{{}}]*+){{{MAX_TOML_DEPTH // 2}}}"

# What a syntax error most likely means, by the start of tomllib's message.
_LIKELY_FIXES = {
    "Invalid value": 'text needs straight quotes, as in "5s", and true and false are lower case',
    "Expected newline": 'text needs straight quotes, as in "5s"',
    "Expected '='": "write key = value",
    "Unescaped '\\'": "use / in paths, or 'single quotes'",
    "Invalid hex value": "use / in paths, or 'single quotes'",
    "Illegal character '\\n'": "a closing quote is missing",
    "Cannot declare ('stage',)": "write [[stage]], with two brackets",
    "Cannot overwrite a value": "this key is set twice",
}


class BadConfig(BadRequest):
    """A mistake in what the user asked for. The message says where, and what would fix it."""

    def __init__(self, reason: str) -> None:
        super().__init__(hide(reason))


def raise_if_mistake(failure: Failure | None) -> None:
    """A child may have failed only because it found a mistake in the file."""
    if failure is not None and is_mistake(failure.type, failure.traceback):
        raise BadConfig(failure.message)


def raise_if_bad_syntax(failure: Failure | None) -> None:
    """Of a module. What `eval` or a parser of data refuses has no such file, and may be better at the next try."""
    if failure is not None and _BAD_SYNTAX.fullmatch(f"{failure.type}: {failure.message}"):
        raise BadConfig(f"its code cannot be imported\n{failure.traceback or failure.message}".rstrip())


def whole_path(path: str) -> Path:
    """The same however its folder is reached. The file itself may be a link, whose own folder and name count."""
    return Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def typed_path(path: str) -> Path:
    """With its links left in, also those that the shell has followed to the working folder."""
    with suppress(OSError):
        if os.path.isabs(here := os.environ.get("PWD", "")) and os.path.samefile(here, "."):
            return Path(here, path)
    return Path(path).absolute()


def read_document(path: str) -> dict[str, Any]:
    text = read_text(path)
    try:
        return parse(text)
    except tomllib.TOMLDecodeError as error:
        if path.endswith(".py"):
            raise BadConfig("is Python, not TOML; `supervisor init` writes a file that calls your code") from None
        raise BadConfig(_explain(str(error), text)) from None


def parse(text: str) -> dict[str, Any]:
    """Raises BadConfig past a limit, and TOMLDecodeError for any other mistake."""
    if found := re.search(_ENDLESS_KEY, text, re.MULTILINE):  # on which tomllib would spend hours
        raise _past_limit(_TOO_DEEP, found)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:
        raise _past_limit("a number has too many digits", re.search(r"[\d_]{4300}", text)) from None
    except RecursionError:
        raise _past_limit(_TOO_DEEP, re.search(_DEEP_VALUE, text)) from None
    if is_deeper_than(MAX_TOML_DEPTH, document):
        raise _past_limit(_TOO_DEEP, re.search(_DEEP_VALUE, text))
    return document


def _past_limit(problem: str, found: re.Match[str] | None) -> BadConfig:
    line = found and found.string.count("\n", 0, found.end()) + 1
    return BadConfig(f"line {line}: {problem}" if line else problem)


def expand(value: Any) -> Any:
    """Fills in the environment's values, in every string at any depth. Raises ValueError."""
    if isinstance(value, str):
        return _REFERENCE.sub(_look_up, value)
    if isinstance(value, list):
        return [expand(member) for member in value]
    if isinstance(value, dict):
        return {key: expand(member) for key, member in value.items()}
    return value


def _look_up(reference: re.Match[str]) -> str:
    name, default = reference["name"], reference["default"]
    if reference[0] == "$${":
        return "${"
    if name is None:
        raise ValueError("has a ${ that is not ${NAME} or ${NAME:-default}; write $${ for a literal one")
    remember({name: os.environ.get(name) or default})
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise ValueError(f"needs the environment variable {name}; set it, or write ${{{name}:-default}}")
    return os.environ[name]


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadConfig(f"cannot be read: {error.strerror}{_nearest_file(path)}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise BadConfig(f"is over {_MAX_FILE_BYTES // MIB} MiB; is it the input, and not the TOML file?")
    try:
        encoding = encoding_of(data)
        lines = io.TextIOWrapper(io.BytesIO(data), encoding, errors_for(encoding)).readlines()
    except (Unreadable, UnicodeError) as error:
        raise BadConfig(f"cannot be read: {error}") from None
    for number, line in enumerate(lines, 1):
        if problem := bad_byte_in(line):
            raise BadConfig(f"line {number}: {problem}")
    return "".join(lines)


def _nearest_file(path: str) -> str:
    from difflib import get_close_matches

    folder, name = os.path.split(path)
    try:
        stems = [each.removesuffix(".toml") for each in os.listdir(folder or ".") if each.endswith(".toml")]
    except OSError:
        return ""
    nearest = [f"{stem}.toml" for stem in get_close_matches(name.removesuffix(".toml"), stems, n=1)]
    return f"; did you mean {nearest[0]!r}?" if nearest and nearest != [name] else ""


def _explain(message: str, text: str) -> str:
    fix = next((f"; {fix}" for start, fix in _LIKELY_FIXES.items() if message.startswith(start)), "")
    position = _POSITION.fullmatch(message)
    if position is None:
        return f"not valid TOML: {message}{fix}"
    line = text.split("\n")[int(position["line"]) - 1]
    culprit = line[int(position["column"]) - 1 :][:1]
    if not culprit.isascii() and not culprit.isprintable():  # as comes of copying from a web page
        fix = f"; delete the invisible {unicodedata.name(culprit, 'character').lower()} in column {position['column']}"
    return f"line {position['line']}: not valid TOML: {position['problem']}{fix}\n    {hide(line.strip())[:200]}"
