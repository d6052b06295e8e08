"""A cgroup that kills as a group, a run that is killed outright, and a sandbox without pidfd_open."""

import os
import time

import pytest

from supervisor import Pipeline, ProcessFailed, Stage
from supervisor._runtime.loop import machine
from tests.processes import run_script, wait_until

MIB = 2**20


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Only its files: to make a real one takes the second hierarchy's memory controller."""
    (folder := tmp_path / "sys/fs/cgroup/pod").mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/pod\n")
    files = {"oom.group": 1, "max": 1000 * MIB, "current": 990 * MIB, "stat": f"inactive_file {200 * MIB}"}
    for name, text in files.items():
        (folder / f"memory.{name}").write_text(f"{text}\n")
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    return folder


def grow_at_3(item, folder):
    if item == 3:
        held = bytearray(b"x" * 100 * MIB)
        (folder / "new").write_text("inactive_file 0\n")
        os.rename(folder / "new", folder / "memory.stat")
        time.sleep(1000)
        return len(held)
    return item


def test_the_largest_worker_is_ended_before_the_whole_container(cgroup):
    pipeline = Pipeline(Stage(grow_at_3, workers=2, kwargs={"folder": cgroup}, on_error="skip"))
    with pipeline:
        assert list(pipeline.stream(range(6))) == [0, 1, 2, 4, 5]
    (skipped,) = pipeline.report.skipped
    assert (skipped.kind, skipped.item, "in grow_at_3" in skipped.traceback) == ("out_of_memory", "3", True)
    with (
        pytest.raises(ProcessFailed, match="out of memory"),
        Pipeline(Stage(grow_at_3, kwargs={"folder": cgroup})) as other,
    ):
        list(other.stream([3]))


def test_only_a_cgroup_that_kills_as_a_group_is_watched_and_its_swap_counts(cgroup):
    assert machine.room_before_a_group_kill() == (1000 * MIB, 210 * MIB)
    (machine.ROOT / "proc/meminfo").write_text("SwapFree: 1000000 kB\n")
    (cgroup / "memory.swap.max").write_text(str(50 * MIB))
    (cgroup / "memory.swap.current").write_text(str(10 * MIB))
    assert machine.room_before_a_group_kill() == (1000 * MIB, 250 * MIB)
    (cgroup / "memory.oom.group").write_text("0\n")
    assert machine.room_before_a_group_kill() is None


@pytest.mark.parametrize("sink", ["out/{part}.jsonl", "out.jsonl"])
def test_a_lost_run_names_what_was_in_flight(corpus, sink):
    corpus.define("wait_at_25", sink=f'jsonl = "{sink}"')
    corpus.start()
    wait_until(lambda: (noted := corpus.state / "in-flight").exists() and "'n': 25" in noted.read_text())
    corpus.kill()
    held = "{'n': 25}, from in/c.jsonl, line 6"
    assert held in corpus.command("report").stdout
    corpus.let_go()
    assert (corpus.run(), held in corpus.log, held in corpus.command("report").stdout) == (0, True, True)


def test_a_missing_pidfd_open_is_named(tmp_path):
    code = """
        import ctypes, struct
        from supervisor import Pool

        # A seccomp filter: load the call's number; for 434, fail with ENOSYS; allow the rest.
        steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 434), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
        prctl, words = ctypes.CDLL(None).prctl, lambda *numbers: map(ctypes.c_ulong, numbers)
        assert prctl(38, *words(1, 0, 0, 0)) == 0
        assert prctl(22, *words(2), struct.pack("HP", 4, ctypes.addressof(program))) == 0
        with Pool(1):
            pass
    """
    assert "the system call pidfd_open is missing" in run_script(tmp_path, code).stderr.splitlines()[-1]
