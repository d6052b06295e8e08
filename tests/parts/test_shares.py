"""A job in shares, by hand and on a real Slurm."""

import json
import os
import re
import subprocess

import pyarrow.parquet
import pytest

from supervisor._child.parts import planning
from supervisor._child.parts.part import Part
from supervisor._child.parts.part_records import Records, new_draft
from supervisor._config.share import Share, share_of
from supervisor._daemon.in_parts.share_records import ShareRecords
from tests.fixtures.corpus import numbered
from tests.fixtures.job import SUPERVISOR
from tests.fixtures.s3 import MINIO, PORT, VARIABLES
from tests.processes import PATIENCE, run_script, wait_until
from tests.stores.test_s3 import shards

ALL = list(range(30))


def start_share(corpus, share, **variables):
    command = [*SUPERVISOR, "run", str(corpus.file), "--share", share]
    return subprocess.Popen(command, env=corpus.env | variables, stderr=subprocess.PIPE, text=True)


def endings(*processes):
    return [(log := each.communicate(timeout=PATIENCE)[1]) and (each.returncode, log) for each in processes]


def whole_job(corpus):
    return json.loads(corpus.command("status", "--json").stdout or "{}")


def slurm_variables(task, ids, step=1):
    numbers = {"ID": task, "COUNT": len(ids), "MIN": min(ids), "MAX": max(ids), "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": str(each) for name, each in numbers.items()} | {"SLURM_ARRAY_JOB_ID": "9"}


def test_every_way_of_counting_covers_the_job():
    for ids, step in ((range(4), 1), (range(1, 5), 1), (range(10, 30, 5), 5), ([3, 7], 1), ([5], 1)):
        shares = [share_of("auto", slurm_variables(task, ids, step))[:2] for task in ids]
        assert sorted(shares) == [(number, len(ids)) for number in range(1, len(ids) + 1)]
    assert share_of("auto", slurm_variables(4, [1, 4, 9]))[:2] == (None, 3)
    for ids in (range(16), range(1, 17)):  # a task that is run again has the share that it had
        assert share_of("auto", slurm_variables(3, ids))[:2] == (3, 16)
    assert share_of("auto/16", slurm_variables(3, [3, 7]))[:2] == (3, 16)
    assert share_of("auto/4", {"JOB_COMPLETION_INDEX": "0"})[:2] == (1, 4)
    assert (
        share_of("auto", {"JOB_COMPLETION_INDEX": "3", "JOB_COMPLETIONS": "4"})[:2] == share_of("0/4", {})[:2] == (4, 4)
    )
    for spelled, variables in (
        ("5/4", {}),
        ("1/0", {}),
        ("3", {}),
        ("auto", {}),
        ("auto", {"JOB_COMPLETION_INDEX": "0"}),
    ):
        with pytest.raises(ValueError):  # noqa: PT011
            share_of(spelled, variables)


def test_a_rerun_with_other_shares_does_what_is_missing_and_the_last_one_finishes(corpus):
    corpus.define("noted", "late_columns", sink='parquet = "out/{part}.parquet"', top="")
    assert (corpus.run("--share", "2/3"), corpus.calls()) == (0, list(map(str, range(10, 20))))
    assert "2 parts of the job still to be done" in corpus.log
    job = whole_job(corpus)
    assert (job["state"], job["parts"], job["committed"]) == ("incomplete", {"done": 1, "total": 3}, 10)
    ended = endings(*(start_share(corpus, "auto", **slurm_variables(task, [1, 4, 9])) for task in (9, 1, 4)))
    assert [status for status, _ in ended] == [0, 0, 0], ended
    assert sorted(map(int, corpus.calls())) == [*range(10), *range(20, 30)]
    assert pyarrow.parquet.read_table(corpus.folder / "out").schema.names == ["n", "late"]
    assert corpus.command("status").stdout.startswith("job has completed: 3 of 3 parts, 30 results\n")
    corpus.put("b.jsonl", numbered(10, 15))
    assert (corpus.run("--share", "1/3"), "1 part of the job still to be done" in corpus.log) == (0, True)
    assert whole_job(corpus)["state"] == "incomplete"


def test_a_failed_share_stops_the_others_and_is_the_first_cause_everywhere(corpus):
    corpus.define("wait_at_25", 'call = "jobs:misbehave", kwargs = { how = "raise", at = [15] }')
    waiting = start_share(corpus, "3/3")
    wait_until(corpus.calls)
    (overlapping,) = endings(start_share(corpus, "1/2"))
    assert (overlapping[0], "share 3/3 is running" in overlapping[1]) == (2, True)
    failed, stopped = endings(start_share(corpus, "auto", **slurm_variables(2, range(3))), waiting)
    assert (failed[0], stopped[0], "share 2/3 has failed" in stopped[1]) == (1, 1, True)
    (late,) = endings(start_share(corpus, "auto", **slurm_variables(1, range(3))))
    assert (late[0], "KeyError: 15" in late[1], corpus.shards()) == (1, True, {})
    corpus.env["STATE_DIRECTORY"] = str(corpus.root / "of another machine")
    assert [each["outcome"] for each in whole_job(corpus)["shares"]] == ["stopped", "failed", "stopped"]
    report = corpus.command("report").stdout
    assert ("in/b.jsonl, line 6" in report, "raise KeyError(number)" in report) == (True, True)
    corpus.fix()
    corpus.let_go()
    assert corpus.command("replay", "--state-dir", report.split()[-1]).stdout == '{"n":15}\n'
    assert [status for status, _ in endings(*(start_share(corpus, f"{n}/3") for n in range(3)))] == [0, 0, 0]
    assert (corpus.numbers(), whole_job(corpus)["state"]) == (ALL, "completed")


def test_the_skips_of_every_submission_are_accounted_for(corpus):
    corpus.define('call = "jobs:misbehave", kwargs = { how = "raise", at = [5, 15, 16] }, on_error = "skip"')
    assert corpus.run("--share", "1/3") == 0
    ((_, log),) = endings(start_share(corpus, "auto", **slurm_variables(0, range(2))))
    assert ("as share 2/2 (Slurm task 9_0)" in log, "2 skipped; in the whole job so far: 3 skipped;" in log) == (
        True,
        True,
    )
    rows = [line.split() for line in corpus.command("status").stdout.splitlines()[3:5]]
    assert [(*each[:3], each[5]) for each in rows] == [("2/2", "9_0", "completed", "2"), ("-", "-", "earlier", "1")]
    later, earlier = (each[-1] for each in rows)
    assert [each["state"] for each in corpus.skipped()] == [earlier, later, later]
    assert f"give one as --state-dir: {earlier}" in corpus.command("history").stderr
    corpus.fix()
    assert corpus.run("--only-skipped", "--state-dir", earlier) == 0
    os.rename(later, corpus.root / "on another machine")
    assert corpus.command("skipped").stderr.startswith("warning: 2 skipped items cannot be listed on this machine")


def test_status_goes_by_a_share_that_has_its_plan(corpus):
    corpus.define("same", sink='jsonl = "out/{part}.jsonl"')
    records = ShareRecords(Records(str(corpus.folder / "out/{part}.jsonl")))
    for number, own, of_all in ((1, 2, 3), (2, None, None)):
        facts = {"outcome": None, "state": "-", "parts": own, "parts_done": 0, "parts_of_all": of_all}
        records.write("shares", Share(number, 2), facts)
    headline, _, _, *rows = corpus.command("status").stdout.splitlines()
    assert (headline, [row.split()[3] for row in rows]) == ("job is running: 0 of 3 parts, 0 results", ["0/2", "-"])


def test_shares_meet_in_a_bucket(s3, corpus):
    sink = f'jsonl = "{s3.address}/out/{{part}}.jsonl"'
    corpus.define("noted", sink=sink)
    ended = endings(*(start_share(corpus, "auto", **slurm_variables(task, [1, 4, 9])) for task in (9, 1, 4)))
    assert [status for status, _ in ended] == [0, 0, 0], ended
    assert (shards(s3, corpus), len(corpus.calls())) == ([numbered(n, n + 10) for n in (0, 10, 20)], 30)
    assert whole_job(corpus)["state"] == "completed"


def test_what_cannot_be_shared_is_refused(corpus):
    corpus.define("same", sink='jsonl = "out.jsonl"')
    assert (corpus.run("--share", "1/2"), "it needs {part}" in corpus.log) == (2, True)
    corpus.define("Running")
    assert (corpus.run("--share", "1/2"), "cannot run in parts, as stage Running" in corpus.log) == (2, True)


STAGE = """
import os, signal, time

def count_words(line):
    if line == "kill" and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    if line == "wait" and not os.path.exists("waiting"):
        open("waiting", "w").write("{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ))
        time.sleep(1000)
    return line
"""


def python_beside(slurm, code):
    return slurm.run("python", "-c", f"import fsspec, supervisor; {code}")


def start_s3_beside(slurm):
    """Slurm has a network of its own."""
    if MINIO is None:
        pytest.skip("needs minio")
    slurm.env = {name: value for name, value in slurm.env.items() if not name.startswith("AWS_")} | VARIABLES
    user, password = VARIABLES["AWS_ACCESS_KEY_ID"], VARIABLES["AWS_SECRET_ACCESS_KEY"]
    variables = f"MINIO_ROOT_USER={user}", f"MINIO_ROOT_PASSWORD={password}", "MINIO_UPDATE=off"
    slurm.start_daemon("env", *variables, MINIO, "server", f"--address=127.0.0.1:{PORT}", "disk")
    slurm.run("curl", "-fs", "--retry", 20, "--retry-all-errors", f"http://127.0.0.1:{PORT}/minio/health/cluster")
    python_beside(slurm, "fsspec.filesystem('s3').mkdir('bucket')")


@pytest.mark.parametrize("root", ["", pytest.param("s3://bucket/", marks=pytest.mark.long)])
def test_the_script_of_init_works_on_slurm_through_kills(slurm, root):
    def add_input(*lines):
        files = {f"{root}input/{line}.txt": line.encode() for line in lines}
        python_beside(slurm, f"fsspec.url_to_fs('{root}input')[0].pipe({files})")

    slurm.run("supervisor", "init", "--slurm")
    if root:
        start_s3_beside(slurm)
        slurm.write("job.toml", re.sub('"(input|out)/', rf'"{root}\1/', (slurm.folder / "job.toml").read_text()))
    add_input(*(lines := ["first", "second", *map(str, range(6)), "wait"]))
    slurm.write("job_code.py", STAGE)
    waiting = slurm.folder / "waiting"
    job = slurm.submit("--array=0-2", "job.sbatch")
    slurm.run("scancel", "--signal=KILL", "--full", wait_until(lambda: waiting.exists() and waiting.read_text()))
    slurm.wait(job)
    add_input("kill")
    assert "FAILED" in slurm.wait(slurm.submit("--array=3,7", "job.sbatch"))
    assert f"{root}input/kill.txt, line 1" in slurm.run("supervisor", "report", "job.toml")
    assert slurm.wait(slurm.submit("--array=1,4,9", "job.sbatch")) == ["COMPLETED"] * 3
    written = python_beside(slurm, f"print(*supervisor.read.jsonl('{root}out/*.jsonl'))").split()
    assert sorted(written) == sorted([*lines, "kill"])
    assert slurm.run("supervisor", "status", "job.toml").startswith("job has completed: 10 of 10 parts")


def test_two_shares_may_name_the_same_shards_in_a_bucket(s3, tmp_path):
    code = f"""
from concurrent.futures import ThreadPoolExecutor
from supervisor._child.parts.part import Shard
from supervisor._child.parts.part_records import Records

records = Records("{s3.address}/out/{{part}}.jsonl")
shards = [Shard(f"{{number}}.jsonl", f"{{number}}.draft", 2) for number in range(12)]
for each in shards:
    records.storage.write(records.draft_path(each.draft), b"1\\n")
with ThreadPoolExecutor(2) as threads:
    list(threads.map(lambda _: [records.give_names([each]) for each in shards], range(2)))
print(len(records.drafts()), len(records.shards()))
"""
    ended = run_script(tmp_path, code)
    assert ended.stdout == "0 12\n", ended.stderr


def test_a_share_reads_records_while_others_replace_and_remove_them(s3, tmp_path):
    code = f"""
from concurrent.futures import ThreadPoolExecutor
from supervisor._child.parts.part_records import Records
from supervisor._config.share import Share
from supervisor._daemon.in_parts.share_records import ShareRecords

def churn(records):
    for turn in range(15):
        for size in (1, 100):
            ShareRecords(records).write("shares", Share(2, 3), dict(turn=turn * size))
        ShareRecords(records).forget(["2-of-3.json"])
        records.read()
        records.start_over()

for root in ("{tmp_path}", "{s3.address}"):
    with ThreadPoolExecutor(1) as thread:
        churning, ours = thread.submit(churn, Records(root + "/{{part}}")), Records(root + "/{{part}}")
        while not churning.done():
            ShareRecords(ours).rivals_of(Share(1, 4))
            ours.read()
        churning.result()
"""
    ended = run_script(tmp_path, code)
    assert ended.returncode == 0, ended.stderr


def test_a_share_that_starts_or_commits_late_leaves_widened_shards_alone(corpus):
    corpus.define("noted", "late_columns", sink='parquet = "out/{part}.parquet"')
    assert corpus.run("--share", "1/2") == 0
    records = Records(str(corpus.folder / "out/{part}.parquet"))
    narrow = records.read()
    records.storage.write(widening := records.draft_path(new_draft("b")), b"")
    assert (corpus.run("--share", "2/2"), os.path.exists(widening)) == (0, False)
    records.storage.write(widening, b"")
    assert (corpus.run("--share", "2/2"), os.path.exists(widening)) == (0, True)
    assert records.read().parts["a"] != narrow.parts["a"]
    records.give_names(narrow.parts["a"].shards)
    own = [Part("a", "a", "", (0, 0))]
    assert planning._is_being_widened(records, narrow, own, records.shards(), records.drafts())
