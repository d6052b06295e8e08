"""The TOML file's JSON Schema. Keys and types come from the options' declarations, as do a stage's meanings.

The other meanings are the manual's. It never refuses what the checks accept. Which keys go together is left to
`supervisor check`.
"""

import ast
import json
import re

from supervisor._config import keys
from supervisor._core import kinds, options, upkeep
from tools.docstrings import ROOT, definitions, parts_of

TARGET = ROOT / "supervisor/config.schema.json"
MANUAL = ROOT / "docs/reference/configuration.md"


def either(*choices):
    return {"anyOf": list(choices)}


def text_like(pattern):
    """Any string may take its value from the environment."""
    return {"type": "string", "pattern": rf"^\s*({pattern})\s*$|\$\{{"}


def list_of(member, **more):
    return {"type": "array", "items": member, **more}


def quantity(units):
    return either({"type": "number", "minimum": 0}, text_like(rf"[0-9.]+\s*({'|'.join(filter(None, units))})?"))


def one_of(choices):
    return either({"enum": list(choices)}, text_like("|".join(choices)))


TEXT = {"type": "string"}
TABLE = {"type": "object"}
COUNT = either({"type": "number", "minimum": 0}, text_like(r"\+?[0-9_]+|inf"))
SWITCH = either({"type": "boolean"}, text_like("[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]"))
WORDS = list_of(TEXT, minItems=1)
VARIABLES = {"type": "object", "additionalProperties": TEXT}

TYPES = {
    kinds.SECONDS: quantity(kinds._SECONDS),
    kinds.SIZE: quantity(kinds._BYTES),
    kinds.RATE: either({"type": "number"}, text_like("[0-9.]+")),
    kinds.COUNT: COUNT,
    kinds.SWITCH: SWITCH,
    **dict.fromkeys([kinds.WORDS, kinds.NAMES], WORDS),
    **dict.fromkeys([kinds.TEXT, kinds.ADDRESS, kinds.DELIMITER, kinds.ENCODING], TEXT),
    **dict.fromkeys([kinds.KEYWORDS, options.ACTOR_OPTIONS], TABLE),
    options.WORKERS: either(COUNT, {"const": "auto"}, list_of(COUNT, minItems=2, maxItems=2)),
    options.EXCEPTIONS: either(TEXT, list_of(TEXT)),
    options.ENVIRONMENTS: either(VARIABLES, list_of(VARIABLES)),
    upkeep.PROBE: either(WORDS, text_like(r"\w+://.*")),
    keys.TABLES["[cluster]"]["nodes"]: either(
        COUNT, text_like("[0-9]+:[0-9]+"), list_of(COUNT, minItems=1, maxItems=2)
    ),
    keys.TABLES["[cluster]"]["etcd"]: either(TEXT, WORDS),
    **dict.fromkeys([upkeep.SIGNAL, keys.TABLES["[cluster]"]["job"]], either(TEXT, {"type": "integer"})),
}
BY_READING = {kind.read: schema for kind, schema in TYPES.items()}  # kinds that differ in their checks share a type


def text():
    schema = table("Top-level keys", keys.TOP_KEYS)
    for heading, known in keys.TABLES.items():
        member = table(f"`{heading}`", known)
        schema["properties"][heading.strip("[]")] = list_of(member) if heading.startswith("[[") else member
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A file for `supervisor run`"}
    return json.dumps(head | schema, indent=1) + "\n"


def table(heading, known):
    meanings = meanings_under(heading)
    properties = {key: {"description": meanings[key], **type_of(kind)} for key, kind in known.items()}
    return {"type": "object", "additionalProperties": False, "properties": properties}


def type_of(kind):
    if kind is upkeep.RESTART:
        return either(SWITCH, table("`[restart]`", keys.TABLES["[restart]"]))
    return one_of(kind.choices) if kind.choices else BY_READING[kind.read]


def meanings_under(heading):
    """The last cell of a key's row. The keys that are arguments in Python are explained in their docstrings."""
    _, section = MANUAL.read_text(encoding="utf-8").split(f"\n## {heading}\n")
    docstrings = dict.fromkeys(["`[[stage]]`", "`[sink]`", "`[dropped]`"], options.Stage.__doc__)
    docstrings["Top-level keys"] = ast.get_docstring(definitions()["_api/pipeline", "Pipeline"])
    _, meanings = parts_of(docstrings.get(heading))
    for names, meaning in re.findall(r"^\| (`[^|]*)\|(?:.*\|)? (.*) \|$", section.split("\n## ")[0], re.MULTILINE):
        meanings |= dict.fromkeys(re.findall(r"`(\w+)`", names), re.sub(r"\[([^]]+]*`?)]\([^)]*\)", r"\1", meaning))
    return meanings
