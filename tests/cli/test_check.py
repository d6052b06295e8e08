"""Mistakes in the file, as `check` and `run` both tell of them."""

import json

import pytest


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    ("source", "stage", "message"),
    [
        ("ten", 'call = "jobs:double"\nwokers = 2', "stage 1: unknown key 'wokers'; did you mean 'workers'?"),
        ("ten", 'call = "jobs:doubel"\nworkers = 3', "stage 1: call: jobs has no 'doubel'; did you mean 'double'?"),
        ("ten", 'call = "jobs:twice"\nretries = 1', "stage 1: retries: jobs:twice is a generator"),
        ("letters", 'call = "jobs:double"', "source: kwargs: jobs:letters(word) cannot be called as letters()"),
    ],
)
def test_one_line_status_2_and_nothing_touched(job, command, source, stage, message):
    job.write(f'source.call = "jobs:{source}"\nsink.jsonl = "out"\n[[stage]]\n{stage}')
    outputs = [job.folder / "out", job.root / "report.json"]
    for output in outputs:
        output.write_text("precious")
    assert job.run(command=command) == 2
    [line] = job.log.splitlines()
    assert line.startswith(f"error: {job.file}: {message}")
    assert [output.read_text() for output in outputs] == ["precious"] * 2


def test_missing_file_in_the_json_log(job):
    assert job.run("--log-format", "json") == 2
    assert json.loads(job.log)["event"] == f"{job.file}: cannot be read: No such file or directory"


def test_check_calls_nothing_and_writes_nothing(job):
    job.write('source.call = "jobs:broken_source"\nstage = [{ call = "jobs:CannotStart" }]\nsink.jsonl = "out"')
    assert job.run(command="check") == 0
    assert "is valid" in job.log
    assert not (job.folder / "out").exists()
    assert not job.state.exists()


def test_check_shows_the_traceback_of_an_import(job):
    (job.folder / "jobs.py").write_text("import not_installed_anywhere")
    job.pipeline("ten")
    assert job.run(command="check") == 1
    assert 'jobs.py", line 1' in job.log
    assert "No module named 'not_installed_anywhere'" in job.log


def test_shell_may_not_append_the_results_to_the_source(job):
    job.write('source.lines = "jobs.py"')
    with open(job.folder / "jobs.py", "a") as source:
        assert job.run(stdout=source) == 2
    assert "standard output would overwrite the source" in job.log


@pytest.mark.parametrize(
    ("command", "name", "message"),
    [
        ("run", "job", "did you mean 'job.toml'?"),
        ("status", "jbo.toml", "did you mean 'job.toml'?"),
        ("run", "jobs.py", "is Python, not TOML"),
    ],
)
def test_the_wrong_file_is_named(job, command, name, message):
    job.pipeline("ten")
    job.file = job.folder / name
    assert job.run(command=command) == 2
    assert message in job.log
