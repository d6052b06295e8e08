"""One secret is in an item, an argument, a variable of the file and an address. However a run fails, none shows it.

Each copy has an ending of its own, or to know one would be to mask them all.
"""

import json
import shutil
import sqlite3
import subprocess
import traceback
from contextlib import closing
from types import SimpleNamespace

import pytest

from supervisor import Pipeline, Pool, ProcessFailed, SharedPipeline, Stage
from supervisor._runtime.loop.machine import free_ports
from tests.daemon import secret_callables
from tests.fixtures.job import SUPERVISOR
from tests.processes import PATIENCE

SECRET = "zq7-horse"
ROW = {"user": "kim", "password": f"{SECRET}-item", "url": f"postgres://kim:{SECRET}-address@db/app"}

JSONL = 'source = { jsonl = "in.jsonl" }\n'
ARGUMENT = f'api_key = "{SECRET}-argument"'
# It keeps what it is told, and fails with its own address.
ALERT = """["sh", "-c", 'cat >> ../alerts; echo "Error: no answer from $0" >&2; exit 1', "${WEBHOOK}"]"""
PROBE = '["sh", "-c", "echo kim $API_TOKEN; false"]'


def stage(how, options=""):
    return JSONL + f'stage = [{{ call = "jobs:fail", kwargs = {{ how = "{how}", {ARGUMENT} }}, workers = 1{options} }}]'


def process(script, options=""):
    command = f"""["sh", "-c", '{script}', "${{DB_PASSWORD}}"]"""
    return f'process = [{{ command = {command}, env.API_TOKEN = "${{PLAIN}}"{options} }}]'


@pytest.fixture
def job(daemon):
    shutil.copy(secret_callables.__file__, daemon.folder / "jobs.py")
    (daemon.folder / "in.jsonl").write_text(json.dumps(ROW) + "\n")
    daemon.env |= {"DB_PASSWORD": f"{SECRET}-variable", "PLAIN": f"{SECRET}-plain", "WEBHOOK": f"http://a/{SECRET}"}
    return daemon


def write(job, toml):
    job.write(f"{toml}\n[alerts]\non_failure = {ALERT}\non_skip = {ALERT}")


def all_that_is_shown(job, *commands):
    files = [*job.root.glob("*"), *job.state.glob("logs/*")]
    texts = [each.read_text() for each in files if each.is_file()]
    if (job.state / "state.db").exists():
        with closing(sqlite3.connect(job.state / "state.db")) as db:
            texts += (line for line in db.iterdump() if "kept_parts" not in line)
    for command in commands:
        done = job.command(*command.split())
        assert "kim" in done.stdout + done.stderr, done
        texts += [done.stderr] if command == "replay" else [done.stdout, done.stderr]  # there the call itself prints
    shown = "\n".join(texts)
    assert SECRET not in shown
    return shown


WAYS = {
    "segfault": (stage("segfault"), "SIGSEGV"),
    "kill": (stage("kill"), "SIGKILL"),
    "exit": (stage("exit"), "Error: ***"),
    "timeout": (stage("hang", ", timeout = 0.2"), '"timeout"'),
    "unencodable": (stage("unencodable"), "of type object"),
    "sink": (JSONL + 'sink = { call = "jobs:parse" }', "base 10: '***'"),
    "source": (f'source = {{ call = "jobs:bad_source", kwargs = {{ {ARGUMENT} }} }}', "KeyError: 'kim, *** ***'"),
    "ack": ('source = { call = "jobs:BadAck" }\nsink = { call = "builtins:len" }', "ValueError: kim, ***"),
    "constructor": (JSONL + 'stage = [{ call = "jobs:BadStart", kwargs.api_key = "${PLAIN}" }]', "kim, ***"),
    "process": (process('echo "Error: kim, $0 $API_TOKEN"; exit 1'), "Error: kim, *** ***"),
    "probe": (
        process(
            "sleep 3600",
            f", service = true, ready_timeout = 0.5, ready = {PROBE}",
        ),
        "sh fails: kim ***",
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_failed_run_shows_no_secret(job, way):
    toml, said = WAYS[way]
    write(job, toml)
    assert job.run(*["--trace", "trace.json"] * ("source" in toml)) == 1
    shown = all_that_is_shown(job)
    assert said in shown
    assert "kim" in (job.root / "alerts").read_text()
    assert "on_failure has failed" in job.log
    assert "no answer from ***" in job.log


def test_an_exception_shows_none_and_its_item_is_kept_whole_for_its_owner(job):
    write(job, stage("raise"))
    job.state.mkdir(mode=0o755)
    assert job.run("--log-format", "json", "--trace", "trace.json", umask=0) == 1
    assert job.report["root_cause"]["message"] == "kim, *** at postgres://kim:***@db/app with ***"
    assert "raise ValueError(quote(row, api_key))" in all_that_is_shown(job, "report", "history --csv", "replay")
    assert [each for each in job.state.rglob("*") if each.stat().st_mode & 0o077] == []
    (job.folder / "jobs.py").write_text("def fail(row, **_): return row")
    assert json.loads(job.command("replay").stdout) == ROW


def test_a_skip_shows_none(job):
    write(job, stage("raise", ', retries = 1, on_error = "skip"').replace('jsonl" }', 'jsonl", on_error = "skip" }'))
    with open(job.folder / "in.jsonl", "a") as file:
        file.write(f'{{"user": "kim", "token": "{SECRET}-cut\n')
    assert job.run() == 1  # as nothing else is left
    assert len(job.report["skipped"]) == 2
    assert (job.root / "alerts").exists()
    all_that_is_shown(job, "skipped --json")


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("jsonl", f'{{"user": "kim", "password": "{SECRET * 9}",, "n": 1}}'),
        ("csv", f"user,n,password\nann,1,a\nkim,1,5,{SECRET}\nkim,{SECRET}"),
    ],
    ids=["jsonl", "csv"],
)
def test_a_malformed_line_shows_none_that_is_far_from_its_name(job, kind, text):
    (job.folder / "in").write_text(text)
    write(job, f'source = {{ {kind} = "in", on_error = "skip" }}')
    assert job.run() == (kind == "jsonl")  # which has no other line
    all_that_is_shown(job, "skipped --json")


def test_a_stuck_item_shows_none(job):
    write(job, "stall_after = 0.1\n" + stage("hang"))
    job.start()
    job.wait_for("is stuck")
    assert "'password': '***'" in all_that_is_shown(job, "status --json")


@pytest.mark.parametrize(
    "mistake",
    [
        'grace = "${DB_PASSWORD}"',
        f"kwargs = {{ password = {SECRET} }}",
        f'process = [{{ command = "login --token {SECRET}" }}]',
        f'process = [{{ command = ["true"], ready = "ftp://db/?token={SECRET}" }}]',
        JSONL + 'stage = [{ call = "jobs:${DB_PASSWORD}" }]',
    ],
)
def test_a_mistake_in_the_file_shows_none(job, mistake):
    job.write(mistake)
    assert job.run() == 2
    assert "***" in all_that_is_shown(job)


def test_what_an_earlier_release_has_stored_is_masked_and_made_private(job):
    job.write(JSONL + 'stage = [{ call = "jobs:parse" }]')
    assert job.run() == 1
    with closing(sqlite3.connect(job.state / "state.db")) as db, db:
        for table, column in [("runs", "report"), ("runs", "errors"), ("kept_calls", "failure")]:
            db.execute(f"UPDATE {table} SET {column} = replace({column}, 'base 10', 'db://kim:{SECRET}@db')")
    for command in ("report", "history", "replay"):
        done = job.command(command)
        shown = done.stdout + done.stderr
        assert "kim:***@db" in shown
        assert SECRET not in shown
    (job.state / "state.db").chmod(0o644)
    assert job.run() == 1
    assert (job.state / "state.db").stat().st_mode & 0o777 == 0o600


def test_a_rank_tells_the_other_nodes_none(job):
    script = f"import jobs, os, time\nif os.environ['RANK'] == '0': time.sleep(3600)\njobs.parse({ROW})"
    (job.folder / "rank.py").write_text(script)
    meeting = ["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_ports(1)[0]}"]
    options = {"cwd": job.folder, "env": job.env, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*SUPERVISOR, "launch", *meeting, "rank.py"], **options) as one,
        subprocess.Popen([*SUPERVISOR, "launch", *meeting, "rank.py"], **options) as other,
    ):
        try:
            logs = [node.communicate(timeout=PATIENCE)[1] for node in (one, other)]
        finally:
            one.kill()
            other.kill()
    assert all("base 10: '***'" in log and SECRET not in log for log in logs), logs


def assert_only_its_own_message_has_it(error):
    assert type(error) is ValueError
    assert SECRET in error.args[0]
    notes = "\n".join(error.__notes__)
    assert "***" in notes
    assert SECRET not in notes


async def test_a_pipeline_raises_the_exception_as_it_was_with_a_masked_note():
    async with Pipeline(Stage(secret_callables.fail, kwargs={"api_key": f"{SECRET}-argument"})) as pipeline:
        with pytest.raises(ValueError, match=SECRET) as caught:
            [each async for each in pipeline.stream([ROW])]
    assert_only_its_own_message_has_it(caught.value)
    report = pipeline.report.to_json()
    assert "kim" in report
    assert SECRET not in report


async def test_a_dead_workers_item_of_a_users_class_is_masked():
    async with Pipeline(Stage(secret_callables.fail, kwargs={"how": "kill"})) as pipeline:
        with pytest.raises(ProcessFailed, match=r"user='kim', password='\*\*\*'") as caught:
            [each async for each in pipeline.stream([SimpleNamespace(**ROW)])]
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caught.value.report.to_json()


async def test_a_pool_knows_an_argument_by_its_parameters_name():
    async with Pool(1) as pool:
        with pytest.raises(ValueError, match=SECRET) as caught:
            await pool.run(secret_callables.log_in, "kim", f"{SECRET}-pool")
    assert_only_its_own_message_has_it(caught.value)


async def test_a_shared_pipelines_note_is_masked():
    async with SharedPipeline(Stage(secret_callables.parse)) as shared:
        with pytest.raises(ValueError, match=SECRET) as caught:
            await shared.run(ROW)
    assert_only_its_own_message_has_it(caught.value)


def test_a_loaders_note_is_masked():
    pytest.importorskip("torch")
    from supervisor.data import DataLoader

    loader = DataLoader(secret_callables.Parsing(), sampler=[ROW], batch_size=None, num_workers=1)
    with closing(loader), pytest.raises(ValueError, match=SECRET) as caught:
        list(loader)
    assert_only_its_own_message_has_it(caught.value)
