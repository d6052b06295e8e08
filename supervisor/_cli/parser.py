"""The commands and their arguments. Each imports what it needs only when it runs."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from supervisor._cli import operator_commands
from supervisor._cli.common_options import log_format_option, report_option, state_dir_option
from supervisor._cli.launch_command import launch
from supervisor._cli.starting import complete, run_file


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
@state_dir_option
def init(file: str, state_dir: str | None) -> None:
    """Write the TOML file FILE (job.toml), its code, and a systemd unit that runs it as you, with this Python.

    Nothing is overwritten. For a FILE that exists, only the unit is written.

    Exit status: 0 done, 1 a file could not be written, 2 bad usage or nothing left to write.
    """
    from supervisor._cli.commands import init
    from supervisor._cli.shell import blocking

    blocking.carry_out(partial(init.init, file, state_dir), file)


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
@state_dir_option
def run(file: str, report: str | None, trace: str | None, log_format: str, **flags: Any) -> None:
    """Run the pipeline and the processes in the TOML file FILE, in the foreground.

    Results go to the file's sink, or to standard output. Logs, progress and failures go to standard error.

    Ctrl-C stops now, and a second one kills. SIGTERM first lets the items in flight finish.

    Exit status: 0 completed, 1 a process failed, 2 bad usage or configuration.
    """
    if flags["preview"] and (flags["fresh"] or flags["only_skipped"]):
        raise click.UsageError("--preview leaves the state alone, so it goes with neither --fresh nor --only-skipped")
    if flags["fresh"] and flags["only_skipped"]:
        raise click.UsageError("--fresh would forget the items that --only-skipped is to redo; give one of them")
    path, as_json = None if report is None else Path(report).absolute(), log_format == "json"
    run_file(
        file, report_path=path, as_json=as_json, trace_path=None if trace is None else Path(trace).absolute(), **flags
    )


@commands.command(short_help="Find mistakes in a TOML file without running it.")
@click.argument("file")
@state_dir_option
def check(file: str, state_dir: str | None) -> None:
    """Validate the TOML file FILE, and import its callables in a child. None is called, and no output is touched.

    Exit status: 0 valid, 1 an import failed, 2 bad usage or configuration.
    """
    from supervisor._cli.commands.check import check_file

    complete(partial(check_file, state_dir=state_dir), file)


commands.add_command(launch)
for _command in operator_commands.COMMANDS:
    _command.params.insert(0, click.Argument(["file"]))
    commands.add_command(state_dir_option(_command))


@commands.command(short_help="Print the JSON Schema of the TOML file.")
def schema() -> None:
    """Print the JSON Schema of the TOML file. With it, an editor completes keys and marks mistakes."""
    from supervisor._cli.commands.init import SCHEMA

    click.echo(SCHEMA.read_bytes(), nl=False)
