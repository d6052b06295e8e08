"""A run has one outcome, fixed after its last write, and it is told even across a kill."""

import json
import re
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.processes import ROOT, wait_until

APPEND = '["sh", "-c", "cat >> alerts"]'
GATED = '["sh", "-c", "touch called; until [ -e open ]; do sleep 0.01; done; cat >> alerts"]'
SPOILING = """
import os
def done(path):
    open("done", "w").close()
    return 1
def report(path):
    os.makedirs("../report.json", exist_ok=True)
    return 1
"""


@pytest.mark.parametrize(("spoiled", "cause"), [("done", "cannot move"), ("report", "cannot write the report")])
def test_a_failure_in_the_last_write_is_the_outcome_everywhere(daemon, spoiled, cause):
    (daemon.folder / "spoiling.py").write_text(SPOILING)
    (daemon.folder / "in").mkdir()
    (daemon.folder / "in/a").touch()
    top = f"resume = true\nalerts.on_failure = {APPEND}\nrestart = {{ max = 1, backoff = 0 }}"
    daemon.resumable('files = "in/*", move_done = "done"', f'call = "spoiling:{spoiled}"', top=top)
    assert daemon.run() == 1
    assert "completed" not in daemon.log
    assert re.findall(r",(\w+),\d+,0,true", daemon.command("history", "--csv").stdout) == ["failed", "failed"]
    assert cause in daemon.command("report").stdout
    alerts = daemon.lines_of("alerts")
    assert (sum(each["count"] for each in alerts), cause in alerts[0]["summary"]) == (2, True)
    assert spoiled == "report" or daemon.report["outcome"] == "failed"


def test_new_shards_that_have_been_removed_replace_nothing(daemon):
    (daemon.folder / "00000").write_text("old")
    daemon.resumable("ten_then_silence", sink='jsonl = "{n}", shard_rows = 4', top="")
    daemon.start()
    wait_until((shard := daemon.folder / ".{n}.partial/00000").exists)
    shard.unlink()
    daemon.let_go()
    assert (daemon.wait(), daemon.report["outcome"], (daemon.folder / "00000").read_text()) == (1, "failed", "old")


def test_a_skip_that_was_committed_is_told_after_a_kill_and_only_once(daemon):
    daemon.resumable(
        "ten_then_silence", 'call = "jobs:fail_at_3", on_error = "skip"', top=f"resume = true\nalerts.on_skip = {GATED}"
    )
    for is_far_enough in (lambda: daemon.status().get("committed") == 10, (daemon.folder / "called").exists):
        daemon.start()
        wait_until(is_far_enough)
        wait_until(lambda: daemon.skipped())
        daemon.kill()
    (daemon.folder / "open").touch()
    daemon.let_go()
    assert (daemon.run(), daemon.run()) == (0, 0)
    assert [(each["count"], each["failures"][0]["item"]) for each in daemon.lines_of("alerts")] == [(1, "3")]


def test_a_failure_is_told_after_a_kill_during_its_stop(daemon):
    deaf = """{ command = ["sh", "-c", "trap 'touch asked' TERM; touch up; while :; do sleep 0.01; done"], %s }"""
    deaf %= 'service = true, ready = ["test", "-e", "up"]'
    daemon.resumable("ten", "fail_at_3", top=f"grace = 600\nalerts.on_failure = {APPEND}\nprocess = [{deaf}]")
    daemon.start()
    wait_until(lambda: (daemon.folder / "asked").exists() and b"oops" in (daemon.state / "state.db").read_bytes())
    wait_until(lambda: not (daemon.state / "state.db-journal").exists())
    daemon.kill()
    daemon.resumable("ten", top=f"alerts.on_failure = {APPEND}")
    assert (daemon.run(), daemon.run()) == (0, 0)
    assert [each["summary"] for each in daemon.lines_of("alerts")] == ["ValueError: oops"]


def test_the_manuals_webhook_line_posts_a_text_that_mentions_nobody(daemon):
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.headers["Content-Type"], self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if posts[1:] else 503)
            self.end_headers()

    posts = []
    line = re.search(r'(?ms)^on_failure = \[\s*"curl".*?\]', (ROOT / "docs/guides/daemon.md").read_text())[0]
    assert "--json" not in tomllib.loads(line)["on_failure"]  # which came only in curl 7.82
    (daemon.folder / "loud.py").write_text("def shout(item): raise ValueError('<!channel> & @all')")
    daemon.resumable("ten", 'call = "loud:shout"', top=f"[alerts]\n{line}")
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        daemon.env |= {"WEBHOOK": f"http://127.0.0.1:{server.server_port}/", "no_proxy": "*"}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert daemon.run() == 1
        finally:
            server.shutdown()
    kind, body = posts[1]
    assert kind == "application/json"
    assert json.loads(body)["text"].endswith(": 1 failure: ValueError: &lt;!channel&gt; &amp; @\u200ball")
