"""The commands and their arguments. Each imports what it needs only when it runs."""

import gc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from supervisor._cli.starting import complete, run_file

_MOST_ID = 2**63 - 1  # that SQLite can be asked for
_NOT_RUNNING = "Exit status: 0 done, 1 no daemon is running, 2 bad usage."

state_dir_option = click.option(
    "--state-dir",
    metavar="FOLDER",
    help="Where state and logs are kept. Default: the file's state_dir, $STATE_DIRECTORY, or under $XDG_STATE_HOME.",
)
report_option = click.option("--report", metavar="PATH", help="Write a JSON report of the run here, however it ends.")
log_format_option = click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="Default: text."
)


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrderOfUse, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="worker-supervisor", message="%(prog)s %(version)s")
def commands() -> None:
    """Run worker processes that fail together, and say why.

    To begin, try `supervisor init` and then `supervisor run job.toml`. In place of torchrun, use `supervisor launch`.
    """


@commands.command(short_help="Write a starter file and a systemd unit.")
@click.argument("file", default="job.toml")
@click.option("--slurm", is_flag=True, help="In place of the unit, write a batch script for a job over many files.")
@state_dir_option
def init(file: str, state_dir: str | None, slurm: bool) -> None:
    """Write the TOML file FILE (job.toml), its code, and a systemd unit that runs it as you, with this Python.

    Nothing is overwritten. For a FILE that exists, only the unit is written.

    Exit status: 0 done, 1 a file could not be written, 2 bad usage or nothing left to write.
    """
    from supervisor._cli.commands import init
    from supervisor._cli.shell import blocking

    blocking.carry_out(partial(init.init_for_slurm if slurm else init.init, file, state_dir), file)


@commands.command(short_help="Run the pipeline and the processes in a TOML file.")
@click.argument("file")
@report_option
@log_format_option
@click.option("--trace", metavar="PATH", help="Write a timeline of the workers here at the end, for Perfetto.")
@click.option("--fresh", is_flag=True, help="Forget what `resume` has committed, and start over.")
@click.option(
    "--accept-changes", is_flag=True, help="Resume though the stages have changed, and keep what is committed as it is."
)
@click.option("--only-skipped", is_flag=True, help="Redo only the items that were skipped, and append their results.")
@click.option(
    "--preview", type=click.IntRange(1), metavar="N", help="Print the first N items' results, and change nothing."
)
@click.option(
    "--share",
    metavar="N/COUNT",
    help="Do only that share of a job in parts. Or auto, in a Slurm array or an indexed Job.",
)
@state_dir_option
def run(file: str, report: str | None, trace: str | None, log_format: str, share: str | None, **flags: Any) -> None:
    """Run the pipeline and the processes in the TOML file FILE, in the foreground.

    Results go to the file's sink, or to standard output. Logs, progress and failures go to standard error.

    Ctrl-C stops now, and a second one kills. SIGTERM first lets the items in flight finish.

    Exit status: 0 completed, 1 a process failed, 2 bad usage or configuration.
    """
    if flags["preview"] and (flags["fresh"] or flags["only_skipped"]):
        raise click.UsageError("--preview leaves the state alone, so it goes with neither --fresh nor --only-skipped")
    if flags["fresh"] and flags["only_skipped"]:
        raise click.UsageError("--fresh would forget the items that --only-skipped is to redo; give one of them")
    if share is not None:
        flags["share"] = _share(share, flags)
    path, as_json = None if report is None else Path(report).absolute(), log_format == "json"
    run_file(
        file, report_path=path, as_json=as_json, trace_path=None if trace is None else Path(trace).absolute(), **flags
    )


def _share(spelled: str, flags: dict[str, Any]) -> object:
    from supervisor._config.share import share_of_run

    if flags["preview"]:
        raise click.UsageError("--share does not go with --preview")
    try:
        return share_of_run(spelled, is_fresh=flags["fresh"], is_partial=flags["only_skipped"])
    except ValueError as error:
        raise click.UsageError(str(error)) from None


@commands.command(short_help="Find mistakes in a TOML file without running it.")
@click.argument("file")
@state_dir_option
def check(file: str, state_dir: str | None) -> None:
    """Validate the TOML file FILE, and import its callables in a child. None is called, and no output is touched.

    Exit status: 0 valid, 1 an import failed, 2 bad usage or configuration.
    """
    from supervisor._cli.commands.check import check_file

    complete(partial(check_file, state_dir=state_dir), file)


# The flag, what it takes if anything, and its help.
_OF_TORCHRUN = (
    ("--nproc-per-node", "COUNT", "As -n; also auto, cpu, gpu or xpu."),
    ("--nnodes", "N[:MAX]", "As --nodes."),
    ("--master-addr", "HOST", "The host of --master. Default: 127.0.0.1."),
    ("--master-port", "PORT", "The port of --master. Default: 29500."),
    ("--standalone", None, "One node, a free port and a fresh run id."),
    ("--rdzv-backend", "NAME", "static, c10d (the launcher at the endpoint serves a store) or etcd-v2."),
    ("--rdzv-endpoint", "HOST:PORT", "Where the nodes meet."),
    ("--rdzv-id", "ID", "As --job."),
    ("--rdzv-conf", "KEY=VALUE[,...]", "Such as join_timeout, last_call_timeout and is_host."),
    ("--local-addr", "HOST", "This node's address, for MASTER_ADDR."),
    ("--max-restarts", "N", "How often all ranks start again after a failure. Default: 0."),
    ("--no-python", None, "SCRIPT is any program."),
    ("--run-path", None, "SCRIPT is a script, whatever else is given."),
    ("--virtual-local-rank", None, "Each rank sees only its own GPU, and has LOCAL_RANK 0."),
    ("--shutdown-timeout", "S", "As --grace."),
    ("--signals-to-handle", "NAME[,NAME]", "With SIGUSR1 or SIGUSR2, the job is stopped --grace after that signal."),
    ("--role", "NAME", "The ranks' ROLE_NAME."),
    ("--log-dir", "FOLDER", "Keep each rank's stdout.log and stderr.log under this."),
    ("-r --redirects", "STREAMS", "Only into the files: 1 stdout, 2 stderr, 3 both; or by local rank, as 0:1,1:3."),
    ("-t --tee", "STREAMS", "Into the files, and shown too."),
    ("--local-ranks-filter", "R[,R]", "Show the output of these local ranks only."),
    ("--monitor-interval", "S", "Has no effect: an exit is seen at once."),
    ("--start-method", "NAME", "Has no effect, as with a script under torchrun."),
    ("--event-log-handler", "NAME", "Only null."),
    ("--logs-specs", "NAME", "Only default."),
    ("--numa-binding", "MODE", "Is refused."),
    ("--duplicate-stdout-filters", "TEXTS", "Is refused."),
    ("--duplicate-stderr-filters", "TEXTS", "Is refused."),
)
_ABBREVIATED = [*(flags.rpartition("--")[2] for flags, _, _ in _OF_TORCHRUN), "node-rank", "module"]


def _spelled_out(flag: str) -> str:
    """torchrun takes underscores, and any beginning that only one flag has, such as --nnode."""
    flag = flag.replace("_", "-")
    meant = [each for each in _ABBREVIATED if each.startswith(flag)]
    return meant[0] if len(meant) == 1 and len(flag) > 1 else flag


class _TakesCommand(click.Command):
    """Remembers whether a `--` stood before the arguments, which click would otherwise drop unseen."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        ctx.params["is_command"] = given[: -len(ctx.params["target"] or ())][-1:] == ["--"]
        return rest


@commands.command(
    cls=_TakesCommand,
    context_settings={"allow_interspersed_args": False, "token_normalize_func": _spelled_out},
    short_help="Run a script as the ranks of a distributed job.",
)
@click.argument("target", nargs=-1, required=True, metavar="SCRIPT [ARGS]...")
@click.option("-n", "count", type=int, metavar="COUNT", help="How many ranks to start on this node. Default: 1.")
@click.option("-m", "--module", "is_module", is_flag=True, help="SCRIPT is the name of a module, as for python -m.")
@click.option("--nodes", metavar="N[:MAX]", help="How many nodes the job has, or the least and the most. Default: 1.")
@click.option("--node-rank", type=int, metavar="R", help="Which of them this is, from 0.")
@click.option("--master", metavar="HOST:PORT", help="Where the ranks meet, on node 0. Default: a free local port.")
@click.option("--etcd", metavar="URL[,URL]", help="In place of those two, meet the other nodes through this etcd.")
@click.option("--job", metavar="ID", help="The job's id, under which its nodes meet.")
@click.option("--lease", metavar="S", help="If nodes meet: one that is out of touch so long is lost. Default: 15.")
@click.option("--join-timeout", metavar="S", help="If nodes meet: how long to wait for them. Default: 10m.")
@click.option("--last-call", metavar="S", help="With a range of nodes: how long to wait for more. Default: 30.")
@click.option("--grace", metavar="S", help="Seconds from being asked to stop to a kill. Default: 30.")
@click.option("--timeout", metavar="S", help="A rank has hung if it neither ends nor calls heartbeat() for so long.")
@click.option(
    "--stall-after", metavar="S", help="Log where the ranks stand after so long without progress. Default: 60."
)
@click.option("--hang-timeout", metavar="S", help="After so long without progress, fail the rank that is waited for.")
@click.option("--raw-output", is_flag=True, help="Leave the ranks' standard output on ours, unlabelled.")
@report_option
@log_format_option
@state_dir_option
def launch(report: str | None, log_format: str, state_dir: str | None, **options: Any) -> None:
    """Run the Python script SCRIPT in COUNT processes, with the environment that torchrun would give them.

    In place of SCRIPT, write -m MODULE for a module, or -- COMMAND for any other program. A command line of torchrun's
    works as it is.

    When one rank fails, all are stopped, and the failure that caused the others is shown first. SIGUSR1 and SIGUSR2
    are passed on to the ranks.

    With --etcd or --rdzv-backend c10d, run the same command on every node. A failure on one stops all, and all show
    the same report. For an https URL, set ETCDCTL_CACERT, ETCDCTL_CERT and ETCDCTL_KEY, as for etcdctl.

    Exit status: 0 completed, 1 a rank failed, 2 bad usage.
    """
    from supervisor._cli.commands.launch_ranks import launch_ranks
    from supervisor._cli.commands.torchrun import Arguments, nodes_of

    flags = {each.name: options.pop(each.name) for each in _torchrun_options if each.name}
    try:
        options["nodes"] = None if options["nodes"] is None else nodes_of("--nodes", options["nodes"])
    except (TypeError, ValueError) as error:
        raise click.UsageError(str(error)) from None
    is_module, is_command = options.pop("is_module"), options.pop("is_command")
    arguments = Arguments(kind="module" if is_module else "command" if is_command else "script", **options)
    path = None if report is None else Path(report).absolute()
    command = partial(launch_ranks, arguments=arguments, torchrun=flags, report_path=path, state_dir=state_dir)
    complete(command, "launch", as_json=log_format == "json")


_torchrun_options = [
    click.Option(flags.split(), metavar=value, is_flag=value is None, help=f"torchrun's. {meaning}")
    for flags, value, meaning in _OF_TORCHRUN
]
launch.params += _torchrun_options


def _id(spelled: str) -> int:
    if not spelled.isdecimal() or int(spelled) > _MOST_ID:
        raise ValueError(f"{spelled} is not an id")
    return int(spelled)


def _with_state(command: Callable[[Path], None], file: str, state_dir: str | None) -> None:
    from supervisor._cli.shell.blocking import carry_out
    from supervisor._config.locate import state_to_look_at

    gc.enable()
    carry_out(lambda: command(state_to_look_at(file, state_dir)), file)


def _with_one_state(command: Callable[[Path], None], file: str, state_dir: str | None) -> None:
    from supervisor._cli.commands import whole_job

    def act(folder: Path) -> None:
        whole_job.ask_for_one_share(file, folder)
        command(folder)

    _with_state(act, file, state_dir)


@commands.command(short_help="Show what a running daemon is doing.", epilog=_NOT_RUNNING)
@click.argument("file")
@click.option("--watch", is_flag=True, help="Show it again every second, until the daemon ends.")
@click.option("--json", "as_json", is_flag=True, help="As one line of JSON.")
@state_dir_option
def status(file: str, state_dir: str | None, watch: bool, as_json: bool) -> None:
    """Show the stages and processes of the daemon that runs FILE. Of a job in shares, show all shares."""
    from supervisor._cli.commands import remote, whole_job

    def show(folder: Path) -> None:
        if whole_job.is_of_one_share(folder) or not whole_job.status(file, folder, watch=watch, as_json=as_json):
            remote.status(folder, watch=watch, as_json=as_json)

    _with_state(show, file, state_dir)


@commands.command(short_help="Show where a running daemon's processes stand.", epilog=_NOT_RUNNING)
@click.argument("file")
@state_dir_option
def stacks(file: str, state_dir: str | None) -> None:
    """Show the Python stacks of every process of the daemon that runs FILE. They go on with their work.

    For a job of `supervisor launch`, FILE is its script. Ranks that stand in the same place are shown once, for all
    nodes, and with native frames if py-spy is installed.
    """
    from supervisor._cli.commands import remote

    _with_state(remote.stacks, file, state_dir)


@commands.command(short_help="Stop a running daemon.", epilog=_NOT_RUNNING)
@click.argument("file")
@state_dir_option
def stop(file: str, state_dir: str | None) -> None:
    """Stop the daemon that runs FILE, as SIGTERM does, and wait until it has ended."""
    from supervisor._cli.commands import remote

    _with_state(remote.stop, file, state_dir)


@commands.command(short_help="Give a running daemon fresh code and settings.")
@click.argument("file")
@state_dir_option
def reload(file: str, state_dir: str | None) -> None:
    """Replace the workers and the sink of the daemon that runs FILE, losing and repeating nothing.

    Services whose [[process]] has changed are restarted.

    Exit status: 0 done, 1 no daemon is running or the new code failed, 2 the file is invalid or needs a restart.
    """
    from supervisor._cli.commands import remote

    _with_state(remote.reload, file, state_dir)


@commands.command(short_help="Restart one process of a running daemon.")
@click.argument("file")
@click.argument("name")
@state_dir_option
def restart(file: str, state_dir: str | None, name: str) -> None:
    """Stop the [[process]] NAME of the daemon that runs FILE, start it again, and wait until it is ready.

    Exit status: 0 done, 1 no daemon is running or the process failed, 2 bad usage or no such name.
    """
    from supervisor._cli.commands import remote

    _with_state(partial(remote.restart, name=name), file, state_dir)


@commands.command(short_help="Show the last failure.")
@click.argument("file")
@state_dir_option
def report(file: str, state_dir: str | None) -> None:
    """Show the last run of FILE that failed or was lost. Of a job in shares, show its first cause."""
    from supervisor._cli.commands import past, whole_job

    def show(folder: Path) -> None:
        if whole_job.is_of_one_share(folder) or not whole_job.report(file, folder):
            past.report(folder)

    _with_state(show, file, state_dir)


@commands.command(short_help="List the runs.")
@click.argument("file")
@click.option("--csv", "as_csv", is_flag=True, help="As CSV that is safe to open in a spreadsheet.")
@state_dir_option
def history(file: str, state_dir: str | None, as_csv: bool) -> None:
    """List the runs of FILE, with their outcomes, counts and errors."""
    from supervisor._cli.commands import past

    _with_one_state(partial(past.history, as_csv=as_csv), file, state_dir)


@commands.command(short_help="Run the failed item again, in this process.")
@click.argument("file")
@click.option("--pdb", "debug", is_flag=True, help="Enter the debugger where it fails.")
@click.option("--id", "number", type=_id, metavar="ID", help="That skipped item, as `supervisor skipped` lists it.")
@state_dir_option
def replay(file: str, state_dir: str | None, debug: bool, number: int | None) -> None:
    """Call a stage of FILE with the item that it failed on, or else with the last that was skipped.

    Exit status: 0 it did not fail, 1 it did or there is no such item, 2 bad usage or configuration.
    """
    from supervisor._cli.commands import replay

    _with_one_state(partial(replay.replay, file, debug=debug, number=number), file, state_dir)


@commands.command(short_help="List, redo or forget the skipped items.")
@click.argument("file")
@click.argument("ids", nargs=-1, type=_id, metavar="[ID]...")
@click.option("--json", "as_json", is_flag=True, help="List them as one line of JSON.")
@click.option("--redo", is_flag=True, help="Send these, or all, through the stage that skipped them.")
@click.option("--forget", is_flag=True, help="Remove these from the list for good.")
@click.option("--cause", metavar="TEXT", help="In place of ids: those whose cause has this text.")
@state_dir_option
def skipped(
    file: str, state_dir: str | None, ids: tuple[int, ...], as_json: bool, redo: bool, forget: bool, cause: str | None
) -> None:
    """List the items of FILE that are still skipped, or act on them, whether or not its daemon is running.

    Of a job in shares, list those of all shares.

    Exit status: 0 done, 1 it could not be done, 2 bad usage or no such id.
    """
    if as_json + redo + forget > 1:
        raise click.UsageError("give only one of --json, --redo and --forget")
    if ids and cause is not None:
        raise click.UsageError("give ids or --cause, not both")
    if not redo and forget != bool(ids or (forget and cause)):
        raise click.UsageError("--forget needs ids" if forget else "ids go with --redo or --forget")
    from supervisor._cli.commands import skipped, whole_job

    def act(folder: Path) -> None:
        chosen = skipped.ids_with(folder, cause) if cause is not None and (redo or forget) else ids
        if redo:
            skipped.redo(
                folder, chosen, partial(run_file, file, state_dir=state_dir, only_skipped=True, only_ids=chosen)
            )
        elif forget:
            skipped.forget(folder, chosen)
        elif whole_job.is_of_one_share(folder) or not whole_job.skipped(file, folder, as_json=as_json, cause=cause):
            skipped.show(folder, as_json=as_json, cause=cause)

    (_with_one_state if redo or forget else _with_state)(act, file, state_dir)


@commands.command(short_help="Print the JSON Schema of the TOML file.")
def schema() -> None:
    """Print the JSON Schema of the TOML file. With it, an editor completes keys and marks mistakes."""
    from supervisor._cli.commands.init import SCHEMA

    click.echo(SCHEMA.read_bytes(), nl=False)
