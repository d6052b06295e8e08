"""Jobs that read from and write to a real S3 server."""

import os
import random
import signal
import time

import pytest

from tests.fixtures.s3 import PORT
from tests.processes import run_script, wait_until
from tests.slices import sliced
from tests.stores.servers import cutting_proxy

pytest.importorskip("pyarrow", reason="needs pyarrow")

from tests.daemon.formats.tables import read_rows, write_rows


def upload(s3, daemon, key, rows):
    write_rows(path := daemon.root / os.path.basename(key), rows)
    s3.write(key, path.read_bytes())


def shards(s3, daemon, folder="out/"):
    """The rows of each that is not hidden."""
    found = []
    for key in (key for key in s3.keys(folder) if "/." not in key[len(folder) - 1 :]):
        (path := daemon.root / f"copy-{os.path.basename(key)}").write_bytes(s3.read(key))
        found.append(read_rows(path))
    return found


def numbered(first, end):
    return [{"n": number} for number in range(first, end)]


def test_a_parquet_table_becomes_shards_that_share_the_widest_schema(s3, daemon):
    upload(s3, daemon, "in/year=2024/a.parquet", numbered(0, 4))
    upload(s3, daemon, "in/year=2025/a [1].parquet", [{"n": 4, "late": "x"}])
    s3.write("in/_SUCCESS", b"")
    sink = f'parquet = "{s3.address}/out/{{n}}.parquet", shard_rows = 2'
    daemon.resumable(f'parquet = "{s3.address}/in"', "same", sink=sink)
    assert daemon.run() == 0, daemon.log
    rows = [{"n": number, "year": 2024 + number // 4, "late": "x" if number == 4 else None} for number in range(5)]
    assert (shards(s3, daemon), len(s3.keys("out/"))) == ([rows[:2], rows[2:4], rows[4:]], 3)
    assert f"5 results in {s3.address}/out/{{n}}.parquet" in daemon.log
    s3.remove("out/00001.parquet")
    assert (daemon.run(), f"committed shards are gone: {s3.address}/out/00001.parquet" in daemon.log) == (2, True)


def test_one_file_appears_only_when_the_run_completes(s3, daemon):
    upload(s3, daemon, "in/a.csv.gz", numbered(0, 8))
    s3.write("out/all.jsonl", b'"old"\n')
    top = f'dropped.jsonl = "{s3.address}/odd/all.jsonl"'
    sink = f'jsonl = "{s3.address}/out/all.jsonl"'
    daemon.resumable(f'csv = "{s3.address}/in/*"', "number_in", "drop_odd", "fail_at_6", sink=sink, top=top)
    assert (daemon.run(), shards(s3, daemon), s3.keys("odd/")) == (1, [["old"]], [])
    assert daemon.report["root_cause"]["place"] == f"{s3.address}/in/a.csv.gz, row 8"
    assert f"{s3.address}/out/all.jsonl is as it was" in daemon.log
    daemon.fix()
    assert (daemon.run(), shards(s3, daemon)) == (0, [[0, 2, 4, 6]])
    assert [each["row"] for each in shards(s3, daemon, "odd/")[0]] == [1, 3, 5, 7]
    assert list(daemon.state.rglob("*.jsonl")) == []


def test_a_watched_folder_gives_each_new_or_changed_file_once_and_sets_an_earlier_output_aside(s3, daemon):
    s3.write("out/00007.jsonl", b'"old"\n')
    s3.write("in/a", b"1")
    sink = f'jsonl = "{s3.address}/out/{{n}}.jsonl", shard_rows = 1'
    daemon.resumable(f'files = "{s3.address}/in/*", watch = true', sink=sink)
    daemon.start("--fresh")
    daemon.wait_for_status(committed=1)
    s3.write("in/a", b"2")
    s3.write("in/b", b"")
    wait_until(lambda: "out/00002.jsonl" in s3.keys("out/"))
    assert daemon.stop() == -signal.SIGTERM
    assert shards(s3, daemon) == [[f"{s3.address}/in/{name}"] for name in "aab"]
    assert s3.read("out/.{n}.jsonl.earlier/00007.jsonl") == b'"old"\n'


def test_a_skipped_row_is_redone_into_a_shard_of_its_own(s3, daemon):
    sink = f'csv = "{s3.address}/out/{{n}}.csv", shard_rows = 5'
    daemon.resumable("ten", 'call = "jobs:fail_at_3", on_error = "skip"', "as_row", sink=sink, top="")
    assert daemon.run() == 0
    daemon.fix()
    assert daemon.run("--only-skipped") == 0, daemon.log
    assert [[row["n"] for row in shard] for shard in shards(s3, daemon)] == [[0, 1, 2, 4, 5], [6, 7, 8, 9], [3]]


def test_another_job_is_refused_unless_it_takes_over_and_then_the_first_writes_no_more(s3, daemon):
    daemon.resumable("ten_then_silence", sink=(sink := f'jsonl = "{s3.address}/out/{{n}}.jsonl", shard_rows = 6'))
    daemon.start()
    wait_until(lambda: "out/00000.jsonl" in s3.keys("out/"))
    daemon.resumable("ten", "twice", sink=sink)
    second = daemon.command("run", "--state-dir", daemon.root / "other")
    assert (second.returncode, f"another run ({daemon.file}, pid {daemon.process.pid} " in second.stderr) == (2, True)
    assert daemon.command("run", "--fresh", "--state-dir", daemon.root / "other").returncode == 0
    daemon.let_go()
    assert (daemon.wait(), "another run has taken" in daemon.log) == (1, True)
    assert [number for shard in shards(s3, daemon) for number in shard] == sorted(2 * list(range(10)))


def test_mistakes_are_named_before_anything_runs(s3, tmp_path):
    s3.write("in/a.jsonl", b"1\n")
    source, sink = f'jsonl = "{s3.address}/in/*"', 'jsonl = "out.jsonl"'
    cases = [
        (source, 'jsonl = "https://127.0.0.1/a"', "sink: jsonl: https:// can only be read"),
        (source, 'jsonl = "hf://datasets/a/b/c"', "sink: jsonl: hf:// can only be read"),
        ('jsonl = "ftp://127.0.0.1/a"', sink, "ftp:// is no known kind of address"),
        ('jsonl = "gs://b/a"', sink, "gs:// needs gcsfs: pip install 'worker-supervisor[gs]'"),
        (source, f'jsonl = "{s3.address}/a"', "with resume it needs shard_rows"),
        (source, f'jsonl = "{s3.address}/in/{{n}}", shard_rows = 9', "matches the source's"),
        (source, 'jsonl = "s3://nowhere/{n}", shard_rows = 9', "there is no bucket s3://nowhere"),
        ('files = "s3://nowhere/*"', sink, "there is no bucket s3://nowhere"),
        ('files = "s3://*/a"', sink, "has a wildcard in the name of its bucket"),
        (f'jsonl = "{s3.address}/in/*.gz"', sink, "no file matches"),
        (f'jsonl = "{s3.address}/in/b"', sink, f"there is no file {s3.address}/in/b"),
        (f'jsonl = "{s3.address}/in"', sink, f"is a folder; write '{s3.address}/in/*'"),
        (source, sink, "PermissionError"),
    ]
    for number, (source, sink, _) in enumerate(cases):
        (tmp_path / f"{number}.toml").write_text(f"resume = true\nsource = {{ {source} }}\nsink = {{ {sink} }}")
    script = f"""
        import fsspec, sys
        from supervisor._config.config import BadConfig, load_config
        from supervisor._config.paths import check_paths

        sys.modules["gcsfs"] = None
        for number in range({len(cases)}):
            if number == {len(cases) - 1}:
                fsspec.config.conf["s3"] = {{"key": "tester", "secret": "hunter22"}}
            try:
                check_paths(load_config(f"{{number}}.toml"))
            except BadConfig as error:
                print(error)
    """
    result = run_script(tmp_path, script)
    for (*_, message), line in zip(cases, result.stdout.splitlines(), strict=True):
        assert (message in line, "hunter22" in line) == (True, False), line


def test_a_read_survives_cuts_and_notices_a_replacement(s3, tmp_path, monkeypatch):
    s3.write("a", "".join(f"{number:0999}\n" for number in range(10_000)).encode())
    script = f"""
        from supervisor._child.formats import sources
        from supervisor._child.formats.storage import InputChanged, storage_of

        print(list(map(int, sources.lines(path := "{s3.address}/a"))) == list(range(10_000)))
        next(lines := iter(sources.lines(path)))
        storage_of(path).write(path, b"x" * 10_000_000)
        try:
            for line in lines:
                int(line)
        except InputChanged as error:
            print(error)
    """
    # More cuts in a row than s3fs has tries.
    with cutting_proxy(PORT, [*range(100_000, 700_000, 100_000), 3_000_000]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.address)
        result = run_script(tmp_path, script)
    assert result.stdout.startswith(f"True\n{s3.address}/a was cut or overwritten"), result.stderr
    assert proxy.cuts == []


def test_a_listing_has_more_than_one_page(s3, tmp_path):
    for number in range(count := 1001):
        s3.write(f"in/{number}", b"")
    script = f"""
        from supervisor._child.formats.reading import paths_of
        print(*(len(set(paths_of("{s3.address}/" + each))) for each in ("in/*", "**")))
    """
    assert run_script(tmp_path, script).stdout == f"{count} {count}\n"


def test_a_replacement_that_is_cut_off_at_any_request_mixes_nothing_and_is_finished_later(s3, tmp_path):
    script = f"""
        import itertools, pathlib
        from supervisor._child.formats.sinks.uploading import Upload
        from supervisor._child.formats.storage import StoreError, object_store, storage_of
        from supervisor._state.records import Output
        from supervisor._state.store_claim import StoreClaim

        def counted(request):
            def step(*arguments):
                if next(steps) >= most:
                    raise StoreError
                return request(*arguments)
            return step

        def one_by_one(request, arguments):
            list(map(counted(request), arguments))

        def claim():
            return StoreClaim(output, state, state, resumes=False, is_fresh=False)

        object_store._at_once = one_by_one
        object_store.ObjectStore.write = counted(object_store.ObjectStore.write)
        storage, outcomes = storage_of("{s3.address}"), []
        for limit in itertools.count():
            state, folder = pathlib.Path(str(limit)).absolute(), f"{s3.address}/{{limit}}"
            output = Output(state / "{{n}}", "", True, upload=Upload(folder + "/{{n}}", folder + "/.{{n}}.lock", "us"))
            steps, most = itertools.count(), 99
            (held := claim()).make_partial()
            for each, count, text in ((output, 3, b"old"), (held.partial, 2, b"new")):
                for number in range(count):
                    storage.write(each.shards.final(number), text)
            steps, most = itertools.count(), limit
            try:
                held.complete(replaces=True, shards=2)
                break
            except StoreError:
                assert len(set(map(storage.read, output.files()))) <= 1
            most = 99
            claim().release()
            outcomes.append(b"".join(map(storage.read, output.files())).decode())
        print(*outcomes)
    """
    result = run_script(tmp_path, script)
    assert result.stdout.split() == ["oldoldold", *["newnew"] * 9], result.stderr


ENDS = {"jsonl.gz": "jsonl", "csv": "csv", "parquet": "parquet"}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("case", sliced(["jsonl.gz 2", *(f"{each} 50" for each in ENDS)], always=["jsonl.gz 2"]))
def test_random_kills_give_each_row_once_and_leave_the_earlier_output_whole(s3, daemon, case):
    suffix, kills = case.split()[0], int(case.split()[1])
    count, key = 1000 * kills, ENDS[suffix]
    for first in range(0, count, 500):
        upload(s3, daemon, f"in/{first:06}.{suffix}", numbered(first, first + 500))
    upload(s3, daemon, f"out/00099.{suffix}", earlier := numbered(-2, 0))
    stages = "number_in", f'call = "jobs:gated_at", kwargs.at = {count - 1}', 'call = "jobs:rows_of", workers = 2'
    sink = f'{key} = "{s3.address}/out/{{n}}.{suffix}", shard_rows = 170'
    top = f'resume = true\ndropped = {{ jsonl = "{s3.address}/dropped/{{n}}.jsonl", shard_rows = 170 }}'
    daemon.resumable(f'{key} = "{s3.address}/in/*"', *stages, sink=sink, top=top if key != "csv" else "resume = true")
    for kill in range(kills):
        daemon.start(*["--fresh"] * (not kill), through=["env", "SLOW=1"])
        if kill % 4 < 3:  # else at any moment of a start
            before = wait_until(lambda: (status := daemon.status()).get("state") == "running" and status)["committed"]
            wait_until(lambda: daemon.status()["committed"] != before or "waiting" in daemon.log)  # noqa: B023
        time.sleep(random.uniform(0, 0.3 if kill % 4 < 3 else 2))
        daemon.kill()
        assert shards(s3, daemon) == [earlier]
    daemon.let_go()
    assert daemon.run() == 0, daemon.log
    expected = [10 * number + part for number in range(count) for part in range(number % 4) if part != 1]
    assert [row["n"] for shard in shards(s3, daemon) for row in shard] == expected
    assert [each for each in s3.keys("out/") if "/." in each] == []
    if key != "csv":
        dropped = [each["row"] for shard in shards(s3, daemon, "dropped/") for each in shard]
        assert dropped == [number for number in range(count) if number % 4 > 1]
