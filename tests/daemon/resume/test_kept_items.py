import pytest

SKIP = ', on_error = "skip"'


@pytest.mark.parametrize("key", ["lines", "jsonl"])
def test_malformed_lines_are_skipped_by_number_within_a_budget(daemon, key):
    (daemon.folder / "in").write_bytes(b'1\n"caf\xe9"\n\n2\n\xff\n3')
    daemon.resumable(f'{key} = "in"{SKIP}', 'call = "builtins:int"', sink="append", top="")
    assert daemon.run() == 0
    assert daemon.lines_of("sunk") == [[0, 1], [1, 2], [2, 3]]
    assert [each["message"][:20] for each in daemon.report["skipped"]] == [
        "in, line 2: byte 0xe",
        "in, line 5: byte 0xf",
    ]
    daemon.resumable(f'{key} = "in"{SKIP}, max_skipped = 1', top="")
    assert daemon.run() == 1
    assert daemon.report["root_cause"]["message"].startswith("in, line 5")


@pytest.mark.parametrize("top", ["", "resume = true"])
def test_only_skipped_redoes_just_those_from_the_stage_that_skipped_them(daemon, top):
    daemon.resumable("ten", f'call = "jobs:fail_at_3"{SKIP}', "twice", f'call = "jobs:fail_at_6"{SKIP}', top=top)
    assert daemon.run() == 0
    first = daemon.lines_of()
    assert (daemon.run("--only-skipped"), daemon.lines_of()) == (0, first)
    assert [each["item_index"] for each in daemon.report["skipped"]] == [3, 6, 6]
    daemon.fix()
    for arguments in (["--only-skipped"], [] if top else ["--only-skipped"]):
        assert (daemon.run(*arguments), daemon.lines_of()) == (0, [*first, 3, 3, 6, 6])


def test_a_large_item_that_crashed_its_worker_is_kept_whole(daemon):
    daemon.resumable("ten", "widen", f'call = "jobs:CrashAt3"{SKIP}', sink="append", top="")
    assert daemon.run() == 0
    assert "in __call__" in daemon.command("replay").stderr
    assert "__call__()" in daemon.command("replay", "--pdb", input="quit\n").stdout
    daemon.fix()
    assert daemon.command("replay").stdout == "[3, 4]\n"
    assert daemon.run("--only-skipped") == 0
    assert daemon.lines_of("sunk")[9:] == [[3, [3, 4]]]


def test_replay_runs_the_failed_item_into_the_debugger(daemon):
    daemon.resumable("ten", "fail_at_6", top="")
    assert daemon.run() == 1
    replay = daemon.command("replay", "--pdb", input="p item * 7\nquit\n")
    assert (replay.returncode, "(Pdb) 42" in replay.stdout) == (1, True)
    assert replay.stderr.rstrip().endswith("KeyError: 'item 6'")
    daemon.fix()
    replay = daemon.command("replay")
    assert (replay.returncode, replay.stdout) == (0, "6\n")
    assert daemon.run() == 0
    assert "there is none to replay" in daemon.command("replay").stderr


def test_replay_has_the_stages_environment_and_asks_the_sink_too(daemon):
    stage = 'call = "jobs:row_or_variable", env = {SHAPE = "round"}'
    daemon.resumable("ten", stage, top="", sink='csv = "out.csv"')
    assert daemon.run() == 1
    daemon.fix()
    replay = daemon.command("replay")
    assert replay.returncode == 1
    assert "round" in replay.stderr.splitlines()[-1]


def test_only_skipped_leaves_the_file_of_another_kind_of_sink_alone(daemon):
    stage = f'call = "jobs:fail_at_3"{SKIP}'
    daemon.resumable("ten", stage, sink="append")
    assert daemon.run() == 0
    daemon.out.write_text("1\n")
    daemon.resumable("ten", stage)
    assert (daemon.run("--only-skipped"), daemon.lines_of()) == (2, [1])


def test_only_skipped_is_not_held_to_the_budget_nor_held_up_by_a_stage_that_has_gone(daemon):
    daemon.resumable("ten", f'call = "jobs:fail_at_3"{SKIP}', "twice", f'call = "jobs:fail_at_6"{SKIP}', top="")
    assert daemon.run() == 0
    daemon.resumable("ten", "twice", f'call = "jobs:fail_at_6"{SKIP}, max_skipped = 1', top="")
    assert daemon.run("--only-skipped") == 0
    assert [each["item_index"] for each in daemon.report["skipped"]] == [6, 6]
    assert "skipped by the stage 'fail_at_3'" in daemon.log
