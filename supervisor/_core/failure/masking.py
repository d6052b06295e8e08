"""Taking the secrets out of a text that is to be shown. The time is linear, whatever the text."""

import re
from collections.abc import Iterable, Iterator

from supervisor._core.failure.secret_names import HINTS, is_secret_name
from supervisor._core.text import lazy_pattern

MASK = "***"

Span = tuple[int, int]

_TELLING_CHARACTERS = 32  # of a known value, whose end a message may have cut off
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_-"
_LONGEST_NAME = 64
_IN_A_QUERY = frozenset({"key", "sig", "signature"})
_ALSO_PROSE = frozenset({"auth", "oauth", "pass", "jwt", "webhook"})  # as in "auth: kim has logged in"

# These are for the text in lower case.
_END_OF_NAME = lazy_pattern(rf"(?:(?:api|secret|access|private) key|{'|'.join(HINTS)})[a-z0-9_-]*+")
_SEPARATOR = lazy_pattern(
    r"""\\*+["'](?:(?P<pair>,\s*+)(?P<field>\\*+["']value\\*+["']: *+)?|\]?\s*+(?:=>|=(?!=)|:)\s*+| ++(?=\\*+["']))"""
    r"|[ \t]*+(?:=>|=(?!=)|(?P<colon>:)(?!:|//))[ \t]*+|(?P<space>[ \t]++)(?!-)"
)
_OPENING_QUOTE = lazy_pattern(r"""[bru]?(\\*+)("{3}|'{3}|["'])""")
_AFTER_A_STRING = lazy_pattern(r", |[)\]}]++(?:[\s,]|$)")
_QUOTE = lazy_pattern(r"""(?<!\\)\\*+["'](?!\w)|\n""")
_SCHEME = lazy_pattern(r"(?:bearer|basic|token|bot|negotiate|apikey) ++")
_NOTHING = lazy_pattern(r"(?:none|null|true|false|\*\*\*)(?![^\s,;&)\]}>\\\"'])")
_OPENING_BRACKET = lazy_pattern(r"[\w.]{0,64}+[(\[{]|<")
_BRACKET = lazy_pattern(r"""[(\[{<]|[)\]}>]|"[^"\n]*+"|'[^'\n]*+'|\n(?![\s)\]}])""")
_WORD = lazy_pattern(r"""(?:(?!\\[rn]|[,;&](?:[\s"']|$|[\w.-]{1,40}+=)|[\\"')\]}>]{1,16}+(?:[\s,;:.]|$))\S)*+""")
_REST_OF_A_HEADER = lazy_pattern(r"""(?:="[^"\n]*+"|[^\r\n"'\\])*+""")
_IN_AN_ADDRESS = r"""(?:(?!://|\?\w{1,40}+=)[^\s"])"""
_PATH = r"([\w/@-]++)"
_SHAPES = {  # by a part that each must have; every group is a secret
    "@": lazy_pattern(
        r"""://(?:([^\s/:@"']{20,256}+)(?=[:@])(?!:\d{1,5}/)|[^\s/:"'\[]{0,128}+(?=:))"""
        rf"""(?::(?!\d{{1,5}}(?:[/?#,\s"']|$))({_IN_AN_ADDRESS}*(?<!/)|{_IN_AN_ADDRESS}*))?@"""
    ),
    "hook": lazy_pattern(
        rf"hooks\.slack\.com/(?:services|workflows|triggers)/{_PATH}|/api/(?:v\d+/)?webhooks/\d++/{_PATH}"
        rf"|/webhookb2/{_PATH}|/hooks/([a-z0-9]{{20}}[\w/]*+)"
    ),
    "</": lazy_pattern(r"<[\w:-]{0,40}(?:password|secret|token|api[_-]?key)(?: [^<>]{0,200}+)?>([^<]++)</"),
    "jdbc:oracle:": lazy_pattern(r"jdbc:oracle:\w{1,8}+:\w{1,128}+/([^\s@]{1,256}+)@"),
    "@tcp(": lazy_pattern(r"(?<=\w):([^\s:]{1,256})@tcp\("),  # MySQL's, in Go
    "/bot": lazy_pattern(r"/bot\d++:([\w-]{20,}+)"),
    "bearer ": lazy_pattern(r"\bbearer (?![a-z]{0,19}+(?![\w~+/=-]|\.\w))([\w.~+/=-]{6,}+)"),
    "-u": lazy_pattern(r"""(?<![\w-])(?:-u|--user)(?:[ =]|["'], )["']?[\w.@-]{1,64}+:(?!//)([^\s"']++)"""),
    "private key-": lazy_pattern(r"-begin [a-z ]{0,16}private key-----((?:[\w\s+/=\\]|[:,]|-(?!-))++)"),
}

# These are for the text as it is.
_EXCEPTION = lazy_pattern(r"(?:Invalid|Bad|Missing|Expired|Wrong|Unexpected|Unknown)[A-Z]")
_SOURCE_LINE = lazy_pattern(r'^[ |]*+File "[^"\n]*+", line \d[^\n]*+\n(?=[ |]{4}([^\n]*+))', re.MULTILINE)
_STRING_OR_SIGN = lazy_pattern(r""""[^"]*+"|'[^']*+'|[=:]""")


def mask(text: str, known: Iterable[str] = ()) -> str:
    """With `***` for each value under a secret's name, for credentials in addresses, and for each of `known`.

    Call it before a text is shortened, as a cut may part a value from its name.
    """
    spans = list(secret_spans(text))
    for value in known:
        if value[:_TELLING_CHARACTERS] in text:
            spans += _places_of(value, text)
    if not spans:
        return text
    pieces: list[str] = []
    done = -1
    for start, end in sorted(spans):
        if start > done:
            pieces += (text[max(done, 0) : start], MASK)
        done = max(done, end)
    return "".join(pieces) + text[done:]


def secret_spans(text: str) -> Iterator[Span]:
    """Those that the text itself gives away."""
    low = (text if text.isascii() else text.encode("ascii", "replace").decode()).lower()  # of the same length
    for part, shape in _SHAPES.items():
        if part in low:
            for found in shape.finditer(low):
                yield from (found.span(group) for group, value in enumerate(found.groups(), 1) if value)
    for hint in HINTS:
        if hint in low:
            yield from _named_values(text, low)
            break


def _places_of(value: str, text: str) -> Iterator[Span]:
    beginning, end = value[:_TELLING_CHARACTERS], 0
    while value and (start := text.find(beginning, end)) >= 0:
        end = start + len(beginning)
        while end - start < len(value) and text.startswith(value[end - start], end):
            end += 1
        yield start, end


def _named_values(text: str, low: str) -> Iterator[Span]:
    in_code, done = _signs_in_code(text), 0
    while found := _END_OF_NAME.search(low, done):
        done = found.end()
        if separator := _SEPARATOR.match(low, done):
            before = low[max(found.start() - _LONGEST_NAME, 0) : found.start()]
            start = found.start() - len(before) + len(before.rstrip(_NAME_CHARACTERS))
            name, lead = text[start:done], low[max(start - 8, 0) : start]
            is_signature = lead.endswith(("?", "&", "&amp;")) and name.lower().rpartition("-")[2] in _IN_A_QUERY
            if is_signature or is_secret_name(name):
                is_code = not in_code.isdisjoint(range(*separator.span()))
                if (span := _value(low, name, lead, separator, is_code=is_code)) and span[0] < span[1]:
                    yield span
                    done = span[1]


def _signs_in_code(text: str) -> set[int]:
    """Where a traceback's source lines have = or : outside their strings. Only a literal is a secret there."""
    lines = _SOURCE_LINE.finditer(text) if 'File "' in text else ()
    return {each.start() for line in lines for each in _STRING_OR_SIGN.finditer(text, *line.span(1)) if each[0] in "=:"}


def _value(low: str, name: str, lead: str, separator: re.Match[str], *, is_code: bool) -> Span | None:
    """That of a secret's name. `lead` is what stands just before the name."""
    start, is_flag = separator.end(), name.startswith("-")
    if separator["space"] and not is_flag:
        return None
    if quote := _OPENING_QUOTE.match(low, start):
        start = quote.end()
        if separator[0][0] not in "\\\"'" and _AFTER_A_STRING.match(low, start):
            return None  # the name was the end of a string, such as a prompt
        is_in_a_list = separator["pair"] is not None and not separator["field"]
        if is_in_a_list and (low.startswith("--", start) if is_flag else not _begins_a_list(lead)):
            return None
        end = _end_of_string(low, quote)
        if is_in_a_list and not is_flag and not low.startswith((")", "]"), end + len(quote[1]) + 1):
            return None  # it is no header's name and value, but a longer list of names
        return (scheme.end() if (scheme := _SCHEME.match(low, start, end)) else start), end
    is_prose = separator["colon"] and (name.lower() in _ALSO_PROSE or _EXCEPTION.match(name))
    if is_code or is_prose or separator["pair"] is not None or (name.endswith("PWD") and low.startswith("/", start)):
        return None
    if scheme := _SCHEME.match(low, start):
        start = scheme.end()
    if _NOTHING.match(low, start):
        return None
    if bracket := _OPENING_BRACKET.match(low, start):
        return start, _end_of(_WORD, low, _end_of_brackets(low, bracket.end()))
    is_header = name.lower().endswith(("cookie", "authorization")) or not lead.rpartition("\n")[2].strip()
    return start, _end_of(_REST_OF_A_HEADER if separator["colon"] and is_header and not scheme else _WORD, low, start)


def _begins_a_list(lead: str) -> bool:
    return lead.rstrip("\\\"'").removesuffix("b").endswith(("(", "["))


def _end_of(pattern: re.Pattern[str], low: str, start: int) -> int:
    found = pattern.match(low, start)
    return found.end() if found else start


def _end_of_string(low: str, opening: re.Match[str]) -> int:
    """In a string within a string, both its quotes have the same backslashes. One that is cut off ends its line."""
    closing = opening[1] + opening[2]
    if len(opening[2]) > 1:
        return end if (end := low.find(closing, opening.end())) >= 0 else len(low)
    return next((each.start() for each in _QUOTE.finditer(low, opening.end()) if each[0] in (closing, "\n")), len(low))


def _end_of_brackets(low: str, start: int) -> int:
    depth = 1
    for each in _BRACKET.finditer(low, start):
        if each[0] == "\n":
            return each.start()
        depth += (each[0] in "([{<") - (each[0] in ")]}>")
        if not depth:
            return each.end()
    return len(low)
