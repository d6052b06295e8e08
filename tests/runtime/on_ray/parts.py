"""Jobs in parts on the cluster. `test_on_ray.py` runs them."""

import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import botocore.session
import psutil
import pytest

from supervisor import Pipeline, Stage, read, write
from tests.fixtures import s3
from tests.fixtures.corpus import numbered
from tests.parts import part_callables as jobs
from tests.processes import SHARED_SERVERS, wait_until
from tests.stores.test_s3 import shards

ALL = list(range(30))
ON_RAY = "resume = true\nray = {}"


def workers():
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if " ".join(each.info["cmdline"] or ()).startswith("supervisor: worker")]


def test_a_segfault_is_named_exactly_and_a_hang_is_skipped(corpus):
    stages = [
        'call = "jobs:misbehave", kwargs = { how = "hang", at = [5] }, timeout = "3s", on_error = "skip"',
        'call = "jobs:misbehave", kwargs.how = "segfault"',
    ]
    (corpus.folder / "in/c.jsonl").rename(corpus.folder / "c.jsonl")
    corpus.define(*stages, "drop_odd", top=ON_RAY)
    assert corpus.run() == 0, corpus.log
    (skipped,) = corpus.report["skipped"]
    assert (skipped["kind"], skipped["place"], skipped["host"]) == ("timeout", "in/a.jsonl, line 6", "localhost")
    assert "in misbehave" in skipped["traceback"]
    (corpus.folder / "c.jsonl").rename(corpus.folder / "in/c.jsonl")
    assert corpus.run() == 1
    cause = corpus.report["root_cause"]
    named = cause["signal"], cause["stage"], cause["place"], cause["item"], bool(cause["ray_node"])
    assert named == ("SIGSEGV", "misbehave #2", "in/c.jsonl, line 6", "{'n': 25}", True)
    assert (corpus.report["dropped"], workers()) == ({"drop_odd": {"odd": 9}}, [])
    corpus.fix()
    assert corpus.command("replay").stdout == "{'n': 25}\n"


def test_a_program_gets_the_original_exception(corpus, monkeypatch):
    def fail_late(row):
        return jobs.misbehave(row, "raise")

    monkeypatch.chdir(corpus.folder)
    pipeline = Pipeline(Stage(fail_late))
    with pytest.raises(KeyError, match="25") as raised:
        pipeline.run(read.jsonl("in/*"), write.jsonl("out/{part}.jsonl"), resume="state", ray={"workers": 1})
    assert "worker process 0 on localhost (stage fail_late" in str(raised.value.__notes__)
    assert corpus.numbers() == ALL[:20]


@pytest.fixture(params=["disk", "s3"])
def bucket(request, tmp_path, monkeypatch):
    """This network has only loopback already."""
    if request.param == "disk":
        yield None
        return
    for name, value in s3.VARIABLES.items():
        monkeypatch.setenv(name, value)
    user, password = s3.VARIABLES["AWS_ACCESS_KEY_ID"], s3.VARIABLES["AWS_SECRET_ACCESS_KEY"]
    env = {"HOME": str(tmp_path), "MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off"}
    command = [s3.MINIO, "server", "--quiet", "--address", f"127.0.0.1:{s3.PORT}", tmp_path / "disk"]
    with (
        subprocess.Popen(command, env=env | {"MINIO_BROWSER": "off", "PATH": os.environ["PATH"]}) as server,
        ExitStack() as stack,
    ):
        stack.callback(server.kill)
        SHARED_SERVERS.add(server.pid)
        wait_until(s3.is_ready)
        stack.callback((client := botocore.session.get_session().create_client("s3")).close)
        yield s3.Bucket(client, "data")


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_the_output_is_whole_through_a_killed_worker_node_and_supervisor(bucket, corpus):
    """Workers that start after the module has been spoilt run the copy that was sent."""
    files, keys, table = 8, {}, "ray.num_cpus = 1"
    for number in range(3, files):
        corpus.put(f"{number}.jsonl", numbered(10 * number, 10 * number + 10))
    if bucket is not None:
        for path in (corpus.folder / "in").iterdir():
            bucket.write(f"in/{path.name}", path.read_bytes())
        keys = {"source": 'jsonl = "s3://data/in/*"', "sink": 'jsonl = "s3://data/out/{part}.jsonl"'}
        table += "".join(f'\nray.runtime_env.env_vars.{name} = "{value}"' for name, value in s3.VARIABLES.items())
    gate, on_node = 'call = "jobs:wait_for_go", retries = 1', 'call = "jobs:on_its_node", kwargs.node = "third"'
    corpus.define(on_node, gate, top=f"resume = true\n{table}", **keys)
    corpus.start()
    corpus.wait_for_status(committed=20)
    wait_until(lambda: sum(each["stage"] == "wait_for_go" for each in corpus.status()["processes"]) == 2)
    code = (module := corpus.folder / "jobs.py").read_text()
    module.write_text("raise SystemExit")
    kill_all(workers()[:1])

    os.kill(int(os.environ["CLUSTER_PID"]), signal.SIGUSR1)
    wait_until(corpus.calls)
    raylet = psutil.Process(int(Path.home().joinpath("third raylet").read_text()))
    kill_all([raylet, *raylet.children(recursive=True)])
    corpus.wait_for("was lost")
    assert corpus.process.poll() is None, corpus.log
    corpus.kill()
    wait_until(lambda: not workers())

    module.write_text(code)
    corpus.let_go()
    assert corpus.run() == 0, corpus.log
    rows = shards(bucket, corpus) if bucket else corpus.shards().values()
    assert sorted(rows, key=lambda each: each[0]["n"]) == [numbered(10 * n, 10 * n + 10) for n in range(files)]


def test_a_cluster_without_room_is_named(corpus):
    corpus.define("same", top='ray = { num_gpus = 1, start_timeout = "1s" }')
    assert (corpus.run(), "Ray found no place for a worker" in corpus.log) == (1, True)
