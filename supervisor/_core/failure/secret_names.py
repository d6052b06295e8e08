"""Which names say that their value is a secret."""

from supervisor._core.text import lazy_pattern

# Each such name has one of these. To look for them is several times quicker than any pattern, and compiles none.
HINTS = ("pass", "pwd", "secret", "token", "auth", "cookie", "credential", "key", "sig", "jwt", "hook")

_LONGEST = 100
_HUMP = lazy_pattern(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# Only the end counts: `db_password` holds one, and `password_file` and `token_count` do not.
_SECRET = lazy_pattern(
    r"(?:(?:password|passwd|passphrase|secret|credential|cookie)s?|token|authorization|webhook(?:_?ur[il])?"
    r"|(?:^|_)(?:pwd|o?auth|jwt)|(?:^|(?:db|sql|pg|redis|smtp|mail|ftp|ssh|user|admin)_?)pass"
    r"|(?:api|access|secret|private|signing|encryption|license|account|auth|master|subscription|ssh)_?keys?)"
    r"(?:_?(?:hash|value|string|header|b64|base64|base|confirm|confirmation))?_?\d*$"
)
# A switch, a count, or a word of a language model's vocabulary.
_ORDINARY = lazy_pattern(r"(?:^|_)(?:is|has|use|no|num|max|min|per|bos|eos|pad|unk|sep|cls|mask)_[a-z]+$")
_VARIABLE_KEY = lazy_pattern(r"[A-Z0-9_]+_KEY")
_ORDINARY_KEY = lazy_pattern(
    r"(?:primary|foreign|sort|partition|hash|range|row|cache|object|s3|routing|group|public|idempotency)_key$"
)


def is_secret_name(name: object) -> bool:
    """In any spelling: `api_key`, `apiKey`, `X-Api-Key`, `--api-key`. In capitals, `STRIPE_KEY` is one too."""
    if isinstance(name, bytes):
        name = name[-_LONGEST:].decode("latin-1")
    if not isinstance(name, str):
        return False
    name = name[-_LONGEST:]
    if not any(map(name.lower().__contains__, HINTS)):
        return False
    words = (name if name.islower() else _HUMP.sub("_", name).lower()).replace("-", "_")
    words = words.replace(" ", "_").replace(".", "_").strip("_")
    if _SECRET.search(words):
        return not _ORDINARY.search(words)
    return name.endswith("_KEY") and bool(_VARIABLE_KEY.fullmatch(name)) and not _ORDINARY_KEY.search(words)
