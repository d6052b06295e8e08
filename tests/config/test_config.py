import math
from contextlib import nullcontext

import pytest

from supervisor._config.config import load_config
from supervisor._config.document import BadConfig
from supervisor._config.formats import FileSink
from supervisor._config.paths import check_paths

SOURCE = '[source]\nlines = "in.txt"\n'
STAGE = SOURCE + '[[stage]]\ncall = "jobs:work"\n'


@pytest.fixture
def load(tmp_path):
    (tmp_path / "in.txt").write_text("a\n")

    def load(text, report=None):
        (tmp_path / "job.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        config = load_config(str(tmp_path / "job.toml"))
        check_paths(config, report and tmp_path / report)
        return config

    return load


def test_defaults(load):
    config = load(SOURCE)
    assert (config.name, config.grace, config.stages, config.sink) == ("job", 5, (), FileSink("jsonl", "-"))
    assert config.options.ordered


def test_durations_sizes_and_the_environment(load, monkeypatch):
    monkeypatch.setenv("N", "3")
    monkeypatch.setenv("EMPTY", "")
    config = load(f"""
        grace = "250ms"
        drain = "${{N}}m"
        ordered = "${{EMPTY:-false}}"
        {STAGE}
        workers = "${{N}}"
        timeout = 1.5
        recycle_above = "1.5MiB"
        max_skipped = inf
        kwargs = {{ deep = ["${{N}}", "$${{N}}", "$5", "${{EMPTY}}"] }}
    """)
    [stage] = config.stages
    assert (config.grace, config.options.drain, config.options.ordered) == (0.25, 180, False)
    assert (stage.name, stage.workers, stage.timeout) == ("work", 3, 1.5)
    assert (stage.recycle_above, stage.max_skipped) == (1536 * 1024, math.inf)
    assert stage.kwargs == {"deep": ["3", "${N}", "$5", ""]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_on_windows(load, encoding):
    assert load(f'name = "café"\n{SOURCE}'.replace("\n", "\r\n").encode(encoding)).name == "café"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\nname =\xa0"a"', "delete the invisible no-break space in column 7"),
        ("", "there is no [source]"),
        ("grace = 5s\n", "line 1: not valid TOML: Expected newline"),
        ('name = "a\n', "a closing quote is missing"),
        (b'\nname = "caf\xe9"', "line 2: byte 0xe9 is not valid UTF-8"),
        ('name = "a"'.encode("utf-16-le"), "UTF-16 without a byte order mark"),
        ("[sorce]\n", "unknown key 'sorce'; did you mean 'source'?"),
        (STAGE + "wokers = 2", "stage 1: unknown key 'wokers'; did you mean 'workers'?"),
        (STAGE + "grace = 2", "stage 1: unknown key 'grace'; it belongs at the top of the file"),
        (STAGE + "zzz = 2", "the keys here are call, kwargs"),
        (
            STAGE + 'workers = "four"',
            "stage 1: workers must be a whole number or 'auto', or a range",
        ),
        (STAGE + "workers = 0", "stage 1: workers must be at least 1"),
        (STAGE + 'timeout = "5 parsecs"', "stage 1: timeout must be seconds, or a duration such as"),
        (STAGE + 'recycle_above = "5M"', "stage 1: recycle_above must be bytes, or a size such as"),
        (STAGE + "kwargs = 3", "stage 1: kwargs must be a table"),
        (STAGE + 'workers = "${NOT_SET}"', "workers needs the environment variable NOT_SET"),
        (STAGE + 'name = "${1}"', "write $${ for a literal one"),
        (STAGE + 'name = "${A:-${B}}"', "write $${ for a literal one"),
        (STAGE + "[[stage]]\nworkers = 2", "stage 2: call is missing"),
        (STAGE.replace("jobs:work", "jobs.work"), "did you mean 'jobs:work'?"),
        (STAGE.replace("jobs:work", "lib/jobs.py:work"), "did you mean 'lib.jobs:work'?"),
        (STAGE.replace("jobs:work", "work"), 'call must be "module:function"'),
        (STAGE.replace("[[stage]]", "[stage]"), "write [[stage]]"),
        (SOURCE.replace("[source]", "[[source]]"), "write [source]"),
        ("grace = -1\n" + SOURCE, "grace must be a finite number of seconds"),
        ("ordered = 1\n" + SOURCE, "ordered must be true or false"),
        (SOURCE + 'files = "*"', "source: needs exactly one of call, files, lines, jsonl, csv, parquet, but has"),
        (SOURCE + "kwargs = {}", "source: kwargs goes with call, not with lines"),
        (SOURCE.replace("in.txt", "inn.txt"), "No such file or directory; did you mean 'in.txt'?"),
        (SOURCE.replace("in.txt", "*.text"), "*.text"),
        (SOURCE.replace("in.txt", "."), "is a folder"),
        ('[source]\nfiles = "*.jpg"', "matches '*.jpg'"),
        ('[source]\nfiles = "."', "it is a folder, so write './*'"),
        (SOURCE + '[sink]\njsonl = "./in.txt"', "would overwrite the source"),
        (SOURCE + '[sink]\njsonl = "job.toml"', "would overwrite this file"),
        (SOURCE + '[sink]\njsonl = "in.txt/out"', "in.txt is not a folder"),
        (SOURCE + '[sink]\nparquet = "out.gz"', "parquet has its own compression"),
        ('[source]\nfiles = "**/*.txt"\n[sink]\njsonl = "a/b/new.txt"', "matches the source's '**/*.txt'"),
    ],
)
def test_mistake_is_explained(load, text, message):
    with pytest.raises(BadConfig) as caught:
        load(text)
    assert message in str(caught.value)


def test_sink_may_not_be_a_link_to_the_source(load, tmp_path):
    (tmp_path / "link").hardlink_to(tmp_path / "in.txt")
    with pytest.raises(BadConfig, match="would overwrite the source"):
        load(SOURCE + '[sink]\njsonl = "link"')


def test_sink_may_not_be_another_name_of_a_file_that_matches(load, tmp_path):
    (tmp_path / "out").hardlink_to(tmp_path / "in.txt")
    with pytest.raises(BadConfig, match="matches the source's"):
        load('source.files = "*.txt"\nsink.jsonl = "out"')


@pytest.mark.parametrize(
    ("link", "target", "pattern", "is_refused"),
    [
        ("in/more", "out", "in/*/*.jsonl", True),
        ("in/a/b/more", "out", "in/**", True),
        ("in/alias.txt", "out/a.jsonl", "in/*.txt", True),
        ("in/more", "out", "in/*", False),
        ("in/.hidden", "out", "in/**", False),
        ("in/loop", "in", "in/**/*.txt", False),
    ],
)
def test_sink_may_not_be_where_a_link_leads_the_pattern(load, tmp_path, link, target, pattern, is_refused):
    (tmp_path / link).parent.mkdir(parents=True)
    (tmp_path / link).symlink_to(tmp_path / target)
    for _ in range(2):  # before the sink's file exists, and after
        with pytest.raises(BadConfig, match="matches the source's") if is_refused else nullcontext():
            load(f'resume = true\nsource.files = "{pattern}"\nsink.jsonl = "out/a.jsonl"')
        (tmp_path / "out").mkdir(exist_ok=True)
        (tmp_path / "out/a.jsonl").touch()


def test_brackets_in_a_folders_name_are_explained(load, tmp_path):
    (tmp_path / "trip [1]").mkdir()
    (tmp_path / "trip [1]/a").touch()
    with pytest.raises(BadConfig, match=r"so write 'trip \[\[\]1\]/\*'"):
        load('source.files = "trip [1]/*"')
    load('source.files = "trip [[]1]/*"')


def test_sink_may_lie_below_a_pattern_that_does_not_reach_it(load):
    assert load('[source]\nfiles = "*.txt"\n[sink]\njsonl = "out/a.txt"').sink == FileSink("jsonl", "out/a.txt")


def test_report_may_not_replace_the_results(load):
    with pytest.raises(BadConfig, match=r"--report: .* would overwrite the results"):
        load(SOURCE + '[sink]\njsonl = "out.jsonl"', report="out.jsonl")
