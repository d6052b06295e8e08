"""`supervisor launch` with torchrun's flags, on one node."""

import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.slices import sliced

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")

NOTE_ALL = """
    import json, os, sys
    attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
    with open(os.environ["TORCHELASTIC_ERROR_FILE"], "w") as file:
        json.dump({"message": "oops"}, file)
    with open(f"{os.environ['OUT']}-{os.environ['RANK']}", "w") as file:
        json.dump({**os.environ, "arguments": sys.argv[1:]}, file)
    sys.exit(int(attempt < os.environ["TORCHELASTIC_MAX_RESTARTS"]))
"""
TALK = "echo out $RANK; echo err $RANK >&2"
# Each launcher picks its own, or they are the launcher's own affair.
FREE = {"OUT", "TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE", "TORCHELASTIC_USE_AGENT_STORE", "SPT_NOENV"}
LINES = [
    "--nproc_per_node=2 --master_port 29611 --rdzv_id=7 --role trainer --max_restarts=1 note.py -- --flag "
    "out-${local_rank}.txt $local_rank $$HOME ${other}",
    "--nproc-per-node 2 --master-port 29611 --virtual-local-rank --shutdown-timeout 5 note.py ${local_rank}",
    "--nproc-per-node auto --master-addr localhost --master-port 29611 -m note a",
    "--nnode 1 --nproc_per cpu --rdzv-endpoint 127.0.0.1:29611 -- note.py",
]


@needs_torch
@pytest.mark.parametrize("line", sliced(LINES, always=LINES[:1]))
def test_the_environment_is_that_of_the_real_torchrun(shell, on_loopback, line):
    shell.write("note.py", NOTE_ALL)
    torchrun = [*on_loopback, sys.executable, "-m", "torch.distributed.run", *line.split()]
    subprocess.run(torchrun, cwd=shell.folder, env=shell.env | {"OUT": "real"}, check=True, capture_output=True)
    shell.through, shell.env["OUT"] = on_loopback, "ours"
    assert shell.run("launch", *line.split()) == 0
    real, ours = (
        [json.loads(each.read_text()) for each in sorted(shell.folder.glob(f"{who}-*"))] for who in ("real", "ours")
    )
    assert [{key: each[key] for key in each.keys() - FREE} for each in ours] == [
        {key: each[key] for key in each.keys() - FREE} for each in real
    ]
    assert not any(
        "TORCHELASTIC_USE_AGENT_STORE" in each or os.path.exists(each["TORCHELASTIC_ERROR_FILE"]) for each in ours
    )


def test_the_run_id(shell):
    def run_id(*flags):
        assert shell.run("launch", *flags, "--no-python", "sh", "-c", "echo id $TORCHELASTIC_RUN_ID") == 0
        return shell.log.partition("] id ")[2].split()[0]

    assert [run_id("--master-port", 1), run_id("--job", "a"), run_id("--rdzv-id", "b")] == ["none", "a", "b"]
    assert len({run_id(), run_id(), run_id("--standalone"), "none"}) == 4


def test_pet_variables_stand_in_for_flags_unless_the_line_is_ours(shell):
    shell.env["PET_NPROC_PER_NODE"] = "3"
    counts = [(shell.run("launch", *flags, "--", "true"), len(shell.endings)) for flags in ([], ["-n", 1])]
    assert counts == [(0, 3), (0, 1)]


@needs_torch
def test_every_flag_of_torchruns_is_known():
    from torch.distributed.run import get_args_parser

    from supervisor._cli.parser import launch

    theirs = {flag.replace("_", "-") for each in get_args_parser()._actions for flag in each.option_strings}
    assert theirs - {flag for each in launch.params for flag in each.opts} == {"-h", "--help"}


def test_the_variables_that_choose_what_runs(shell):
    shell.write("other-python", '#!/bin/sh\necho "other: $* at $MASTER_ADDR on $CUDA_VISIBLE_DEVICES as $LOCAL_RANK"')
    (shell.folder / "other-python").chmod(0o755)
    shell.env |= {"PYTHON_EXEC": "./other-python", "PET_MODULE": "1", "PET_VIRTUAL_LOCAL_RANK": "1"}
    shell.env |= {"PET_LOCAL_ADDR": "127.0.0.9", "CUDA_VISIBLE_DEVICES": "4,6"}
    assert shell.run("launch", "--nproc-per-node=2", "train", "${local_rank}") == 0
    assert "other: -u -m train 1 at 127.0.0.9 on 6 as 0\n" in shell.log


def test_a_line_of_our_own_keeps_two_dollars(shell):
    assert shell.run("launch", "-n", 2, "--", "echo", "$$", "${local_rank}") == 0
    assert "[worker process 1] $$ 1\n" in shell.log


def test_a_signal_to_handle_reaches_the_ranks_and_then_ends_the_job(shell):
    script = "trap 'echo saved' USR1; echo up; while :; do sleep 0.01; done"
    shell.start("launch", "--signals-to-handle=SIGUSR1", "--shutdown-timeout=1", "--no-python", "sh", "-c", script)
    shell.wait_for("] up")
    shell.process.send_signal(signal.SIGUSR1)
    assert shell.wait() == -signal.SIGUSR1
    assert "] saved" in shell.log


def test_max_restarts_is_a_total(shell):
    assert shell.run("launch", "--max-restarts", 2, "--no-python", "false") == 1
    assert shell.log.count("false failed: ") == 3
    assert "is given up after 2 restarts: " in shell.log


@pytest.mark.parametrize(
    ("flags", "shown", "files"),
    [
        ("", "err 0, err 1, out 0, out 1", "0/stderr.log 0/stdout.log 1/stderr.log 1/stdout.log"),
        ("-r 1", "err 0, err 1", "0/stdout.log 1/stdout.log"),
        ("-r 0:3,1:2 -t 1:2", "err 1, out 1", "0/stderr.log 0/stdout.log 1/stderr.log"),
        ("--tee 2 --local_ranks_filter 1", "err 1, out 1", "0/stderr.log 1/stderr.log"),
    ],
)
def test_where_output_goes(shell, flags, shown, files):
    assert shell.run("launch", "--nproc-per-node=2", "--log-dir", "a/b", *flags.split(), "--", "sh", "-c", TALK) == 0
    assert ", ".join(sorted(line.rpartition("] ")[2] for line in shell.log.splitlines() if "[worker" in line)) == shown
    found = {f"{each.parent.name}/{each.name}": each.read_text() for each in shell.folder.glob("a/b/*/attempt_0/*/*")}
    assert found == {name: f"{name[5:8]} {name[0]}\n" for name in files.split()}


def test_a_hidden_ranks_error_is_still_the_cause(shell):
    assert shell.run("launch", "-r", 3, "--", "sh", "-c", "echo fatal: no disk >&2; exit 1") == 1
    assert shell.cause["message"].endswith("fatal: no disk")


def test_raw_output_is_left_as_it_is(shell):
    shell.write("eval.py", "import sys; print('\\r[1,', end=' '); print('noise', file=sys.stderr); print('2]', end='')")
    command = [
        sys.executable,
        "-m",
        "supervisor",
        "launch",
        "--nproc-per-node=2",
        "--local-ranks-filter=0",
        "--raw-output",
        "eval.py",
    ]
    done = subprocess.run(command, cwd=shell.folder, env=shell.env, capture_output=True, check=True)
    assert (done.stdout, done.stderr.count(b"] noise")) == (b"\r[1, 2]", 1)


def test_timeout_shows_where_a_rank_hangs(shell):
    shell.write("train.py", "import time\ntime.sleep(3600)")
    assert shell.run("launch", "--timeout", "1s", "train.py") == 1
    assert (shell.cause["kind"], "train.py" in shell.cause["traceback"]) == ("timeout", True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nnodes 1:4", "a range of nodes, such as 1:4, needs --rdzv-backend c10d or --etcd"),
        ("--nnodes 4:1", "--nnodes must have the smaller number first"),
        ("--nnodes 2 --node-rank 0 --max-restarts 1", "use --rdzv-backend c10d"),
        ("--nnodes 2 --rdzv-backend c10d", "needs --rdzv-endpoint"),
        ("--nnodes 2 --rdzv-backend c10d --rdzv-endpoint :29400", "--rdzv-endpoint must be HOST:PORT"),
        ("--nnodes 2 --standalone", "--standalone is for one node"),
        ("--rdzv-conf etcd_prefix=/a", "--rdzv-conf: etcd_prefix is not supported"),
        ("--rdzv-conf store_type=file", "store_type must be tcp"),
        ("--nproc-per-node many", "must be a number, auto, cpu, gpu or xpu"),
        ("-n 2 --nproc-per-node 2", "-n and --nproc-per-node say the same"),
        ("--tee 4", "--tee must be 0, 1, 2 or 3"),
        ("--tee 3 --raw-output", "nothing to copy"),
        ("--numa-binding node", "--numa-binding is not supported"),
        ("--signals-to-handle SIGTERM,SIGALRM", "not SIGALRM"),
        ("PET_DUPLICATE_STDOUT_FILTERS=loss", "PET_DUPLICATE_STDOUT_FILTERS is not supported"),
        ("PET_STANDALONE=yes", "PET_STANDALONE must be 0 or 1"),
        ("PYTHON_EXEC=/no/python", "PYTHON_EXEC: there is no command '/no/python'"),
        ("PYTHON_EXEC=/bin/true --hang-timeout 1m", "a hang can be noticed only in a script"),
        ("TORCHELASTIC_ENABLE_FILE_TIMER=1", "TORCHELASTIC_ENABLE_FILE_TIMER is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(shell, flags, message):
    shell.write("train.py", "")
    shell.env |= dict(each.split("=") for each in flags.split() if each[0].isupper() and "=" in each)
    assert (
        shell.run("launch", *(each for each in flags.split() if each.split("=")[0] not in shell.env), "train.py") == 2
    )
    assert message in shell.log
