from supervisor._cli.show.summary import render_report
from supervisor._core.report import Failure, ProcessRecord, Report
from supervisor._daemon.live.terminal import Look


def raised(worker, message="oops", kind="ValueError", **details):
    traceback = f'Traceback (most recent call last):\n  File "jobs.py", line 3, in work\n{kind}: {message}\n'
    return Failure(
        process=f"worker process {worker}",
        kind="exception",
        type=kind,
        message=message,
        traceback=traceback,
        **details,
    )


def render(*failures, processes=(), look=None):
    report = Report(name="job", root_cause=failures[0], failures=list(failures), processes=list(processes))
    return render_report(report, look or Look())


def test_nothing_to_say_about_a_good_run():
    report = Report(outcome="completed", processes=[ProcessRecord(name="a", ended="finished")])
    assert render_report(report, Look()) == ""


def test_cause_first_once_and_consequences_apart():
    text = render(*map(raised, range(8)), raised(8, "gone", "BrokenPipeError", consequence=True))
    assert text.startswith("job failed: ValueError: oops\n\nCaught ValueError in worker process 0.\nOriginal Trace")
    assert text.count("Traceback") == 1
    assert "The same happened 8 times" in text
    assert "Consequences, not causes:\n  worker process 8: BrokenPipeError: gone" in text


def test_killed_processes_share_one_stack():
    killed = [
        ProcessRecord(name=f"w{n}", pid=n, ended="killed", stack=f'Thread 0x{n}:\n  File "jobs.py" in stuck')
        for n in (1, 2)
    ]
    text = render(raised(0), processes=[*killed, ProcessRecord(name="w3", pid=3, ended="survived")])
    assert "Killed for not stopping in time: w1, w2." in text
    assert text.count("in stuck") == 1
    assert "w3 (pid 3) survived SIGKILL" in text


def test_long_text_is_shortened_and_keeps_its_end():
    text = render(raised(0, "x" * 5_000_000 + "\nline" * 10_000 + "\nthe end"))
    assert len(text) < 5000
    assert "the end" in text


def test_users_text_stays_text():
    nasty = "\x1b[2J\x07\r\x9b\udce9"
    death = Failure(process=nasty, kind="exit", message="exited", log_tail=[nasty])
    text = render(raised(0, nasty, item_index=0, item=nasty, stage=nasty), death)
    assert text.replace("\n", "").isprintable()
    assert r"\x1b[2J" in text


def test_prose_is_wrapped_for_a_narrow_window():
    text = render(*(raised(n, stage="decode", item_index=n, item="'a.jpg'") for n in range(3)), look=Look(columns=36))
    assert [line for line in text.splitlines() if len(line) > 36] == ["Original Traceback (most recent call last):"]
