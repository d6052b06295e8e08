"""The API reference and the JSON Schema say what the code does."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
from jsonschema import Draft7Validator

import supervisor
from supervisor._config import keys
from supervisor._config.config import load_config
from supervisor._config.document import BadConfig
from tests.docs.terminal import blocks
from tests.docs.test_manual import PAGES
from tests.processes import ROOT
from tools import api_reference, file_schema

SCHEMA = json.loads(file_schema.TARGET.read_text())
SOURCE = '\n[source]\nlines = "-"\n'


def problems(toml):
    return [error.json_path for error in Draft7Validator(SCHEMA).iter_errors(tomllib.loads(toml))]


@pytest.mark.parametrize("tool", [api_reference, file_schema], ids=["reference", "schema"])
def test_it_is_not_stale(tool):
    assert tool.TARGET.read_text() == tool.text(), "run ./dev docs"


def test_the_reference_has_every_public_name_and_argument():
    page = api_reference.TARGET.read_text()
    assert [name for name in supervisor.__all__ if not re.search(rf"### `{name}[`.]", page)] == []
    pinned = (ROOT / "tests/public_surface.txt").read_text()
    for name, keyword in re.findall(r"^(Stage|Pipeline|SharedPipeline|Pool|launch)\(\*, (\w+)", pinned, re.MULTILINE):
        assert f"| `{keyword}` |" in page.split(f"### `{name}`\n")[1].split("\n### ")[0]


def test_the_schema_has_every_table():
    Draft7Validator.check_schema(SCHEMA)
    assert SCHEMA["properties"].keys() == {*keys.TOP_KEYS, *keys.TABLE_NAMES}


def test_the_schema_accepts_every_example():
    files = [ROOT / "config.example.toml", *(ROOT / "examples").rglob("*.toml"), *(ROOT / "supervisor").rglob("*.toml")]
    texts = [
        *(each.read_text() for each in files),
        *(code for p in PAGES for kind, code in blocks(p) if kind == "toml"),
    ]
    assert [found for text in texts for found in problems(text)] == []


@pytest.mark.parametrize(
    ("toml", "path"),
    [
        ('grace = "5 weeks"', "$.grace"),
        ("resum = true", "$"),
        ('[stage]\ncall = "a:b"', "$.stage"),
        ('[[stage]]\ncall = "a:b"\nworkers = "many"', "$.stage[0].workers"),
        ('[[stage]]\ncall = "a:b"\non_error = "ignore"', "$.stage[0].on_error"),
        ('[[process]]\ncommand = "sleep 1"', "$.process[0].command"),
        ('[[process]]\ncommand = ["true"]\nrestart = { tries = 1 }', "$.process[0].restart"),
    ],
)
def test_the_schema_marks_a_mistake(toml, path):
    assert problems(toml + SOURCE) == [path]


VALUES = ["0", "2", "1.5", "inf", "true", '"2"', '"inf"', '"True"', '"2 m"', '"1.5GiB"', '"auto"', '"skip"', '"int"']
VALUES += ["[]", "[1, 2]", '["1", "2"]', '["OSError"]', "{}", '{ max = "2" }', '[{ A = "1" }]']
VALUES += ['"${N:-2}"', '"tcp://[::1]:1"']
TABLES = {
    "": "",
    "[[stage]]": 'call = "a:b"\nbatch = 2\nretries = 1',
    "[sink]": 'csv = "{n}.csv"\nshard_rows = 2',
    "[[process]]": 'command = ["true"]\nready = ["true"]\nhealth = ["true"]',
    "[restart]": "",
    "[alerts]": "",
}


@pytest.mark.parametrize("table", TABLES)
def test_the_schema_accepts_whatever_the_checks_do(table, tmp_path):
    accepted = 0
    for key in keys.TABLES.get(table, keys.TOP_KEYS):
        others = re.sub(rf"(?m)^{key} = .*", "", TABLES[table])
        for toml in (f'{table}\n{others}\n{key} = {value}\n[source]\nlines = "a"' for value in VALUES):
            (tmp_path / "job.toml").write_text(toml)
            try:
                load_config(str(tmp_path / "job.toml"))
            except BadConfig:
                continue
            accepted += 1
            assert problems(toml) == [], toml
    assert accepted


def test_init_points_editors_at_the_schema_that_the_command_prints(tmp_path):
    def run(*words):
        return subprocess.run([sys.executable, "-m", "supervisor", *words], cwd=tmp_path, capture_output=True).stdout

    run("init", f"--state-dir={tmp_path}")
    assert (tmp_path / "job.toml").read_text().startswith(f"#:schema {file_schema.TARGET.as_uri()}\n")
    assert json.loads(run("schema")) == SCHEMA
