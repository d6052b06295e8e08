"""`supervisor launch`: its arguments, made into the file that would say the same."""

import math
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from supervisor._cli.commands.local_ranks import check_devices, for_local_rank
from supervisor._cli.commands.rank_output import RankOutput
from supervisor._cli.commands.run import run_config
from supervisor._cli.commands.torchrun import Arguments, Flags, flag_of, translate
from supervisor._cli.show.console import Console
from supervisor._config.cluster_table import Cluster
from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._config.locate import launched_as
from supervisor._config.process_table import Process
from supervisor._core.checks import check_count
from supervisor._core.kinds import POSITIVE_SECONDS, SECONDS, Kind, host_and_port, kinds_of
from supervisor._core.limits import MAX_WORKERS
from supervisor._core.placement import LOOPBACK, Placement
from supervisor._core.restart import RestartPolicy
from supervisor._daemon.run_flags import RunFlags
from supervisor._runtime.group.spec import Spec


async def launch_ranks(
    _: str, console: Console, arguments: Arguments, torchrun: Flags, report_path: Path | None, state_dir: str | None
) -> int:
    try:
        arguments = await translate(arguments, torchrun)
        config = _configure(arguments)
        check_devices(arguments)
        output = RankOutput(arguments.output, arguments.job or "none", is_raw=arguments.raw_output)
    except (TypeError, ValueError) as error:
        raise BadConfig(str(error)) from None

    def adjust(specs: list[Spec], restarts: int) -> list[Spec]:
        return output.route([for_local_rank(each, at, arguments) for at, each in enumerate(specs)], restarts)

    try:
        flags = RunFlags(report_path, state_dir, has_file=False, adjust_ranks=adjust)
        return await run_config(config, console, flags, [signal.Signals[each] for each in arguments.signals])
    finally:
        await output.close()


def _configure(arguments: Arguments) -> Config:
    cluster, grace = _cluster(arguments), _seconds("--grace", arguments.grace or "30", SECONDS)
    placement = replace(_placement(arguments), run_id=arguments.job or "none", role=arguments.role)
    limits: dict[str, Any] = {
        key: _seconds(flag_of(key), spelled, POSITIVE_SECONDS)
        for key in ("timeout", "stall_after", "hang_timeout")
        if (spelled := getattr(arguments, key)) is not None
    }
    process = Process(name="worker process", command=_command(arguments), placement=placement, **limits)
    process.check_can_be_watched(Path.cwd())
    if arguments.max_restarts and placement.nodes > 1:
        raise ValueError(
            "--max-restarts needs nodes that start again together, and with --node-rank they do not talk to each "
            "other; use --rdzv-backend c10d --rdzv-endpoint HOST:PORT"
        )
    file = launched_as(arguments.target[0])
    return Config(
        file=file,
        name=file.name.removesuffix(".py"),
        grace=grace,
        processes=(process,),
        cluster=cluster,
        restart=RestartPolicy(max=arguments.max_restarts, within=math.inf, backoff=0),
    )


def _command(arguments: Arguments) -> list[str]:
    first = arguments.target[0]
    if not first:
        raise ValueError(f"the name of the {arguments.kind} is empty")
    python = [sys.executable] if arguments.python is None else [arguments.python, "-u"]
    if arguments.kind != "command" and shutil.which(python[0]) is None:
        raise ValueError(f"PYTHON_EXEC: there is no command {python[0]!r} that can be executed")
    if arguments.kind == "module":
        if first.endswith(".py") or os.sep in first:
            raise ValueError(f"-m takes a module's name, and {first} is a path; drop -m")
        return [*python, "-m", *arguments.target]
    if arguments.kind == "command":
        if shutil.which(first) is None:
            hint = "; for a Python script, drop the --" if first.endswith(".py") else ""
            raise ValueError(f"there is no command {first!r} that can be executed{hint}")
        return list(arguments.target)
    if not os.path.exists(first):
        hint = f"; to run a command, write -- {first}" if shutil.which(first) else ""
        raise ValueError(f"there is no script {first!r}{hint}")
    return [*python, *arguments.target]


def _cluster(arguments: Arguments) -> Cluster | None:
    given: dict[str, Any] = {}
    for key in ("etcd", "job", "lease", "join_timeout", "last_call"):
        if (spelled := getattr(arguments, key)) is not None:
            given[key] = _read(flag_of(key), spelled, kinds_of(Cluster)[key])
    if arguments.store is not None:
        given["etcd"] = (f"tcp://{arguments.store}",)
    if "etcd" not in given:
        if arguments.nodes in (None, (1, 1)) or arguments.node_rank is not None:
            given.pop("job", None)  # which is then only the ranks' run id
        for key in given:
            raise ValueError(f"{flag_of(key)} goes with --etcd, or with --rdzv-backend c10d on several nodes")
        return None
    if arguments.node_rank is not None or arguments.master is not None:
        raise ValueError("with --etcd the nodes agree on their ranks and the master; drop --node-rank and --master")
    if arguments.nodes is None or "job" not in given:
        raise ValueError("--etcd needs --nodes, and --job, an id that this job's nodes share and no other job has")
    cluster = Cluster(nodes=arguments.nodes, **{**arguments.cluster, **given})
    cluster.check(flag_of)
    return cluster


def _placement(arguments: Arguments) -> Placement:
    check_count("-n", arguments.count, most=MAX_WORKERS)
    assert arguments.count is not None
    if arguments.etcd is not None or arguments.store is not None:
        return Placement(count=arguments.count)  # until the nodes have met
    nodes, node_rank, master = (
        1 if arguments.nodes is None else arguments.nodes.most,
        arguments.node_rank,
        arguments.master,
    )
    if nodes > 1 and (node_rank is None or master is None):
        raise ValueError("--nodes needs --node-rank, from 0, and --master, the HOST:PORT of node 0; or --etcd")
    if not 0 <= (node_rank or 0) < nodes:
        raise ValueError(f"--node-rank must be from 0 to {nodes - 1} with --nodes {nodes}, not {node_rank}")
    if master is None:
        return Placement(count=arguments.count, address=arguments.cluster.get("address", LOOPBACK))
    address, port = host_and_port(master) or ("", 0)
    if not port:
        raise ValueError(f"--master must be HOST:PORT, such as node0:29500, not {master!r}")
    return Placement(count=arguments.count, nodes=nodes, node_rank=node_rank or 0, address=address, port=port)


def _seconds(flag: str, spelled: str, kind: Kind) -> float:
    kind.check(flag, seconds := _read(flag, spelled, kind))
    assert isinstance(seconds, float)
    return seconds


def _read(flag: str, spelled: str, kind: Kind) -> object:
    try:
        return kind.read(spelled)
    except ValueError as error:
        raise ValueError(f"{flag} {error}") from None
