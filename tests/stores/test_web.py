import gzip
import json
import shutil
import ssl
import subprocess

import pytest

from supervisor._child.formats import sources
from supervisor._child.formats.reading import Reading
from supervisor._child.formats.storage import InputChanged, StoreError, remote_file
from tests.stores.servers import hub, web_server

NUMBERS = list(range(30_000))
TEXT = "".join(f"{number}\n" for number in NUMBERS).encode()


@pytest.fixture(autouse=True)
def _direct_and_impatient(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(remote_file, "_PAUSES", (0, 0, 0))


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_read_goes_on_after_cuts_and_outages(has_ranges):
    with web_server({"/a%20%C3%A9.gz?v=[1]": gzip.compress(TEXT)}, has_ranges=has_ranges) as server:
        server.faults = [503, None, "cut", 429, "cut"]
        assert list(sources.jsonl(f"{server.address}/a é.gz?v=[1]")) == NUMBERS
        assert (server.faults, "Range" in server.requests[-1]) == ([], True)


def test_a_file_that_is_replaced_at_a_cut_fails_the_read():
    with web_server({"/a": TEXT}) as server:
        server.faults = [None, "cut"]
        numbers = iter(sources.jsonl(f"{server.address}/a"))
        assert next(numbers) == 0
        server.files["/a"] = TEXT.replace(b"7", b"8")
        with pytest.raises(InputChanged, match="/a was cut or overwritten"):
            list(numbers)


@pytest.mark.parametrize(
    ("status", "tries", "message"), [(403, 1, "403 Forbidden"), (404, 1, "No such file"), (500, 4, "500 Internal")]
)
def test_a_refusal_is_no_damage_to_skip_and_shows_no_secret(status, tries, message):
    with web_server({"/a?X-Amz-Security=hunter2": TEXT}) as server:
        server.faults = [status] * 9
        address = f"{server.address.replace('//', '//kim:hunter2@')}/a?X-Amz-Security=hunter2"
        with pytest.raises(FileNotFoundError if status == 404 else StoreError, match=message) as caught:
            list(sources.jsonl(address, Reading(max_skipped=9)))
    assert (f"{server.address}/a" in str(caught.value), "hunter2" in str(caught.value)) == (True, False)
    assert [each["Authorization"] for each in server.requests] == ["Basic a2ltOmh1bnRlcjI="] * tries


@pytest.mark.parametrize("has_ranges", [True, False])
def test_parquet_is_read_from_its_end(tmp_path, has_ranges):
    pytest.importorskip("pyarrow", reason="needs pyarrow")
    from supervisor._child.formats.parquet import parquet_reader
    from tests.daemon.formats.tables import write_rows

    write_rows(path := tmp_path / "a.parquet", rows := [{"n": number} for number in NUMBERS])
    with web_server({"/a.parquet": path.read_bytes()}, has_ranges=has_ranges) as server:
        assert list(parquet_reader.rows(f"{server.address}/a.parquet", Reading())) == rows


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl")
def test_a_job_trusts_only_a_known_certificate_and_resumes_under_a_new_signature(daemon):
    key, certificate = daemon.root / "key", daemon.root / "certificate"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    files = {f"/a?pass-{each}": b"0\n1\n2\n3\n4\n" for each in ("monday", "tuesday")}
    with web_server(files, context=context) as server:
        daemon.resumable(f'jsonl = "{server.address}/a?pass-monday"', "fail_at_3", top="resume = true\ndrain = 30")
        assert (daemon.run(), "CERTIFICATE_VERIFY_FAILED" in daemon.log) == (2, True)
        daemon.env["SSL_CERT_FILE"] = str(certificate)
        assert (daemon.run(), daemon.report["root_cause"]["place"]) == (1, f"{server.address}/a, line 4")
        assert "monday" not in daemon.log + json.dumps(daemon.report)
        daemon.fix()
        daemon.resumable(f'jsonl = "{server.address}/a?pass-tuesday"', "fail_at_3")
        assert (daemon.run(), daemon.lines_of()) == (0, [0, 1, 2, 3, 4])
    assert b"pass-" not in (daemon.state / "state.db").read_bytes()


def test_a_dataset_on_the_hub_is_listed_and_read_quietly(s3, daemon):  # `s3` is for its private network
    pytest.importorskip("huggingface_hub")
    with hub({"data/a.jsonl": b"1\n2\n", "data/b.jsonl": b"3\n", "data/notes": b"x"}) as server:
        daemon.env |= {"HF_ENDPOINT": server.address, "HF_HOME": str(daemon.root), "HF_TOKEN": "hf_test"}
        daemon.env |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        daemon.resumable('jsonl = "hf://datasets/org/corpus/data/*.jsonl"')
        assert (daemon.run(), daemon.lines_of(), "HTTP" in daemon.log) == (0, [1, 2, 3], False), daemon.log
