"""The arguments of `supervisor launch`, and what torchrun's flags mean in their terms."""

import os
import pickle
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from supervisor._child.tasks.errands import count_accelerators
from supervisor._cli.commands.rank_output import OutputChoices, streams_by_rank
from supervisor._core.checks import check_count
from supervisor._core.failure.wording import gist
from supervisor._core.kinds import COUNT
from supervisor._core.limits import MAX_WORKERS
from supervisor._core.placement import LOOPBACK
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.log import log
from supervisor._runtime.tasks.task_set import TaskSet

Flags = Mapping[str, Any]  # by the name with underscores; only those that were given

_SWITCHED_OFF = {("standalone", "0"), ("no_python", "0")}
_OUR_NAMES = {"nproc_per_node": "count", "nnodes": "nodes", "rdzv_id": "job", "rdzv_endpoint": "etcd"}
_OUR_NAMES |= {"master_addr": "master", "master_port": "master"}
_DEFAULT_PORTS = {"static": 29500, "c10d": 29400, "etcd": 2379, "etcd-v2": 2379}


@dataclass(frozen=True, kw_only=True)
class Arguments:
    target: Sequence[str]
    kind: Literal["script", "module", "command"]
    count: int | None
    nodes: int | None
    node_rank: int | None
    master: str | None
    etcd: str | None
    job: str | None
    lease: str | None
    join_timeout: str | None
    grace: str
    timeout: str | None = None
    raw_output: bool = False
    # Only torchrun's flags set these.
    store: str | None = None  # HOST:PORT
    max_restarts: int = 0
    role: str = "default"
    output: OutputChoices = field(default_factory=OutputChoices)


async def translate(ours: Arguments, given: Flags) -> Arguments:
    flags = {name: value for name, value in given.items() if value not in (None, False, "")}
    for flag, own in _OUR_NAMES.items():
        if getattr(ours, own) is not None and flag in flags:
            raise ValueError(f"{'-n' if own == 'count' else flag_of(own)} and {flag_of(flag)} say the same; give one")
    if ours.count is None:  # so the line is torchrun's, for which Kubeflow and its like set these
        flags, ours = _from_environment([*given, "node_rank"]) | flags, _without_dashes(ours)
    if "no_python" in flags and ours.kind == "module":
        raise ValueError("--no-python and -m contradict each other")
    arguments = replace(
        ours,
        kind="command" if "no_python" in flags else ours.kind,
        count=await _count(flags.get("nproc_per_node", "1")) if ours.count is None else ours.count,
        nodes=_nodes(flags["nnodes"]) if "nnodes" in flags and ours.nodes is None else ours.nodes,
        node_rank=_number(flags, "node_rank") if ours.node_rank is None else ours.node_rank,
        job=ours.job or flags.get("rdzv_id"),
        max_restarts=_number(flags, "max_restarts") or 0,
        role=flags.get("role", ours.role),
        output=_output(flags),
    )
    return _with_rendezvous(arguments, flags)


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def _without_dashes(arguments: Arguments) -> Arguments:
    """To torchrun, a `--` on either side of the script only ends its own flags."""
    first, *rest = arguments.target
    kind = "script" if arguments.kind == "command" and first.endswith(".py") else arguments.kind
    return replace(arguments, kind=kind, target=[first, *rest[rest[:1] == ["--"] and kind != "command" :]])


def _from_environment(names: Sequence[str]) -> dict[str, str]:
    found = {name: os.environ.get(f"PET_{name.upper()}", "") for name in names}
    return {name: value for name, value in found.items() if value and (name, value) not in _SWITCHED_OFF}


def _number(flags: Flags, name: str) -> int | None:
    if name not in flags:
        return None
    check_count(flag_of(name), number := COUNT.read(flags[name]), least=0)
    return int(str(number))


def _nodes(spelled: str) -> int:
    least, most = map(COUNT.read, spelled.split(":", 1) if ":" in spelled else [spelled] * 2)
    check_count("--nnodes", least)
    if least != most:
        raise ValueError(f"--nnodes {spelled}: a job cannot change its number of nodes as it runs; give one number")
    return int(str(least))


async def _count(spelled: str) -> int:
    accelerators = await _count_accelerators() if spelled in ("auto", "gpu") else 0
    if spelled == "gpu" and not accelerators:
        raise ValueError("--nproc-per-node gpu: torch finds no GPU here")
    if spelled in ("auto", "cpu", "gpu"):
        return accelerators or len(os.sched_getaffinity(0))
    if not isinstance(count := COUNT.read(spelled), int):
        raise ValueError(f"--nproc-per-node must be a number, auto, cpu or gpu, not {spelled!r}")
    check_count("--nproc-per-node", count, most=MAX_WORKERS)
    return count


async def _count_accelerators() -> int:
    spec = Spec(name="counting process", role="function", settings=pickle.dumps((count_accelerators, [])))
    async with TaskSet(Group(grace=0)) as task_set:
        (task,) = task_set.start(spec.name, lambda _: [spec]).tasks
    if cause := task_set.group.report.root_cause:
        raise ValueError(f"--nproc-per-node: cannot count the GPUs: {gist(cause)}")
    return int(pickle.loads(task.returned or b""))  # a number of our own making


def _output(flags: Flags) -> OutputChoices:
    shown = flags.get("local_ranks_filter", "").replace(",", " ").split()
    if not all(map(str.isdecimal, shown)):
        raise ValueError(f"--local-ranks-filter must be numbers, such as 0,1, not {flags['local_ranks_filter']!r}")
    keeps_all = "log_dir" in flags and not flags.keys() & {"redirects", "tee"}
    return OutputChoices(
        folder=flags.get("log_dir"),
        redirected=streams_by_rank("--redirects", flags.get("redirects", "0")),
        teed=streams_by_rank("--tee", flags.get("tee", "3" if keeps_all else "0")),
        shown_ranks=frozenset(map(int, shown)),
    )


def _with_rendezvous(arguments: Arguments, flags: Flags) -> Arguments:
    backend, is_alone = flags.get("rdzv_backend", "static"), (arguments.nodes or 1) == 1
    if backend not in _DEFAULT_PORTS:
        raise ValueError(f"--rdzv-backend must be static, c10d or etcd-v2, not {backend!r}")
    join_timeout = arguments.join_timeout or _join_timeout(flags.get("rdzv_conf", ""))
    if "standalone" in flags:
        if not is_alone:
            raise ValueError(f"--standalone is for one node, and there are {arguments.nodes}")
        return replace(arguments, job=arguments.job or str(uuid.uuid4()))
    if backend == "static":
        return _with_master(arguments, flags)
    if arguments.node_rank or flags.keys() & {"master_addr", "master_port"}:
        log("warning", f"with {backend} the nodes agree on ranks and master; --node-rank and --master-* are ignored")
    arguments = replace(arguments, node_rank=None)
    if is_alone:
        return arguments
    if "rdzv_endpoint" not in flags:
        raise ValueError(f"--rdzv-backend {backend} needs --rdzv-endpoint, the HOST:PORT where the nodes meet")
    endpoint = _endpoint(flags["rdzv_endpoint"], backend)
    arguments = replace(arguments, job=arguments.job or "none", join_timeout=join_timeout)
    return replace(arguments, store=endpoint) if backend == "c10d" else replace(arguments, etcd=f"http://{endpoint}")


def _with_master(arguments: Arguments, flags: Flags) -> Arguments:
    has_nodes = "nnodes" in flags and arguments.nodes != 1 and arguments.etcd is None
    if has_nodes and arguments.node_rank is None:
        log("warning", "this is node 0, as there is no --node-rank; with --rdzv-backend c10d, nodes need none")
        arguments = replace(arguments, node_rank=0)
    if "rdzv_endpoint" in flags:
        return replace(arguments, master=_endpoint(flags["rdzv_endpoint"], "static"))
    port = _number(flags, "master_port")
    if port is not None:
        check_count("--master-port", port, least=int(has_nodes), most=65535)
    if arguments.master is None and (port or has_nodes):
        return replace(arguments, master=f"{flags.get('master_addr', LOOPBACK)}:{port or _DEFAULT_PORTS['static']}")
    return arguments


def _endpoint(spelled: str, backend: str) -> str:
    has_port = ":" in spelled.rpartition("]")[2]
    endpoint = spelled.strip() if has_port else f"{spelled.strip()}:{_DEFAULT_PORTS[backend]}"
    if not _is_endpoint(endpoint):
        raise ValueError(f"--rdzv-endpoint must be HOST:PORT, such as node0:29400, not {spelled!r}")
    return endpoint


def _is_endpoint(spelled: str) -> bool:
    """HOST:PORT, where a server could listen."""
    with suppress(ValueError):
        url = urlsplit(f"//{spelled}")
        return bool((url.hostname or "").encode("idna") and url.port and url.netloc == spelled and "@" not in spelled)
    return False


def _join_timeout(spelled: str) -> str | None:
    settings = dict(each.strip().partition("=")[::2] for each in spelled.split(",") if each.strip())
    for key in settings.keys() - {"join_timeout", "timeout"}:
        raise ValueError(f"--rdzv-conf takes only join_timeout, not {key}; see also --lease")
    return settings.get("join_timeout", settings.get("timeout"))
