"""State, keys, totals and waiting, in a Pipeline."""

import asyncio
import os
import pickle
import sqlite3
import threading
import time
import urllib.request
from collections import Counter
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import supervisor
from supervisor import DROP, Pipeline, Retry, SharedPipeline, Stage, Unique
from supervisor._child.memory.item_keys import digester
from supervisor._child.memory.key_set import KeySet
from supervisor._child.memory.remembering import CannotSave, Remembered
from supervisor._child.retry_after import seconds_to_wait
from supervisor._core.tuning.advice import StageRecord, advise
from tests.daemon.memory.memory_callables import Numbers, SavedNumbers, Sum, last_digit, once

ROWS = list(map(str, range(300)))


def numbered(rows):
    counts = Counter()
    return [f"{row}:{counts.update(row[-1]) or counts[row[-1]]}" for row in rows]


def run(source, *stages, **options):
    with Pipeline(*stages, **options) as pipeline:
        return list(pipeline.stream(source)), pipeline.report


class Unlucky(Numbers):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def __call__(self, row):
        supervisor.count("calls")
        if row in ("40", "200") and once(self.folder / row):
            os._exit(9)
        if row == "100" and once(self.folder / row):
            raise OSError
        return super().__call__(row)


@pytest.mark.parametrize("options", [{}, {"workers": 3, "key": last_digit}], ids=["alone", "key"])
def test_state_order_and_counts_outlive_crashes_and_retries(tmp_path, options):
    results, report = run(ROWS, Stage(Unlucky, kwargs={"folder": tmp_path}, retries=1, retry_backoff=0.05, **options))
    assert (results, report.counts) == (numbered(ROWS), {"Unlucky": {"calls": 300}})


def test_recycling_carries_only_what_save_state_gives():
    assert run(ROWS, Stage(SavedNumbers, recycle_after=100))[0] == numbered(ROWS)
    assert run(ROWS, Stage(Numbers, recycle_after=100))[0] == [
        *numbered(ROWS[:100]),
        *numbered(ROWS[100:200]),
        *numbered(ROWS[200:]),
    ]


def test_what_close_gives_goes_on_in_every_pass():
    with Pipeline(Stage(Sum), Stage(str)) as pipeline:
        assert [list(pipeline.stream(source)) for source in ([1, 2], [], [4])] == [["3"], ["0"], ["4"]]


def test_an_item_without_a_key_fails_as_itself():
    rows = [{"id": 1}, {}, {"id": 1.0}, {"id": "1"}]
    results, report = run(rows, Stage(Unique("id"), workers=2, on_error="skip"))
    assert (results, report.dropped) == ([rows[0], rows[3]], {"Unique": {"duplicate": 1}})
    assert [(each.item_index, "the field 'id'" in each.message) for each in report.skipped] == [(1, True)]


def test_unique_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with Pipeline(Stage(Unique(abs))) as pipeline:
        assert (list(pipeline.stream([1, -1])), len(list(tmp_path.glob("*/*.keys")))) == ([1], 1)
    assert not list(tmp_path.iterdir())


def test_a_key_set_grows_and_goes_back(tmp_path):
    digests = list(map(digester(int), range(100_000)))
    keys = KeySet(tmp_path / "keys")
    assert all(map(keys.add, digests))
    assert not any(map(keys.add, digests))
    keys.close()
    keys = KeySet(tmp_path / "keys", 90_000)
    assert list(map(keys.add, digests)) == [False] * 90_000 + [True] * 10_000
    keys.close()


def test_a_reason_may_be_kept_in_a_constant():
    odd = DROP("odd")
    assert (odd, repr(odd)) == (DROP, "supervisor.DROP('odd')")
    assert run(range(5), Stage(lambda n: odd if n % 2 else n, name="s"))[1].dropped == {"s": {"odd": 2}}
    with SharedPipeline(Stage(lambda n: odd if n % 2 else n), Stage(abs)) as shared:
        assert asyncio.run(shared.run(1)) is DROP


def banned_once(number, folder):
    if number == 5 and once(folder / "banned"):
        (folder / "until").write_text(str(time.monotonic() + 1.1))
        raise Retry(after=1.1)
    return time.monotonic()


def test_retry_holds_the_stage_and_costs_no_retry_and_no_timeout(tmp_path):
    times, _ = run(range(50), Stage(banned_once, kwargs={"folder": tmp_path}, timeout=1))
    assert min(times[5:]) >= float((tmp_path / "until").read_text())


def test_the_source_is_not_blamed_for_a_wait():
    assert "waited to try again for 60%" in advise([StageRecord("fetch", 0.1, 1, waited=0.6)], 0.1, 0.1, 4)


class Busy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.refusals -= 1
        self.send_response(429 if self.server.refusals >= 0 else 200)
        self.send_header("retry-after", self.server.after)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        server.refusals, server.after, server.url = 3, "0", f"http://127.0.0.1:{server.server_port}"
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        yield server
        server.shutdown()
        thread.join()


def with_urllib(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.status


def with_requests(url):
    with pytest.importorskip("requests").Session() as session:
        session.trust_env = False
        session.get(url).raise_for_status()


def with_httpx(url):
    pytest.importorskip("httpx").get(url, trust_env=False).raise_for_status()


def with_aiohttp(url):
    async def get():
        async with pytest.importorskip("aiohttp").ClientSession(raise_for_status=True) as session:
            await session.get(url)

    asyncio.run(get())


def watched(held):
    remembered = Remembered(SimpleNamespace(held=held), finish=None, accumulators={})
    return lambda: asyncio.run(remembered.save())


def test_a_librarys_object_may_be_read_but_not_changed():
    save = watched(numbers := pytest.importorskip("sortedcontainers").SortedList(range(5000)))
    assert (numbers[3000], save()) == (3000, None)
    numbers.add(1)
    with pytest.raises(CannotSave, match="have changed held, a SortedList"):
        save()


def test_a_client_is_no_state(service):
    with pytest.importorskip("requests").Session() as session:
        save, session.trust_env = watched(session), False
        session.cookies["visit"] = str(session.get(service.url).status_code)
        assert save() is None


def test_a_numpy_generator_is_state():
    save = watched(generator := pytest.importorskip("numpy").random.default_rng(0))
    generator.random()
    assert pickle.loads(save())[0]["held"].random() == generator.random()


def test_state_that_gains_a_connection_is_not_forgotten():
    save = watched(store := SimpleNamespace(seen=set()))
    store.seen.add(1)
    assert save()
    store.db = sqlite3.connect(":memory:")
    with pytest.raises(CannotSave, match="more than plain data into held"):
        save()
    store.db.close()


def test_retry_after_costs_no_retry(service):
    assert run([service.url], Stage(with_urllib, retries=1))[0] == [200]


@pytest.mark.parametrize("get", [with_urllib, with_requests, with_httpx, with_aiohttp])
def test_retry_after_is_found_in_each_clients_error(service, get):
    for service.after, least, most in [("7", 7, 7), (formatdate(time.time() + 900, usegmt=True), 600, 900)]:
        with pytest.raises(Exception, match="429") as caught:
            get(service.url)
        assert least <= seconds_to_wait(caught.value, heeds_headers=True) <= most
        assert seconds_to_wait(caught.value, heeds_headers=False) is None
        getattr(caught.value, "close", int)()
