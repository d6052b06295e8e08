"""The commands and their arguments. Each imports what it needs only when it runs."""

import gc
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

from supervisor._daemon.process import end

_state_dir = click.option(
    "--state-dir",
    metavar="FOLDER",
    help="Where logs are kept. Default: the file's state_dir, $STATE_DIRECTORY, or under $XDG_STATE_HOME.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="worker-supervisor", message="%(prog)s %(version)s")
def commands() -> None:
    """Run worker processes that fail together, and say why."""


@commands.command(short_help="Run the pipeline in a TOML file.")
@click.argument("file")
@click.option("--report", metavar="PATH", help="Write a JSON report of the run here, however it ends.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
@_state_dir
def run(file: str, report: str | None, log_format: str, state_dir: str | None) -> None:
    """Run the pipeline in the TOML file FILE, in the foreground.

    Results go to the file's sink, or to standard output. Logs, progress and failures go to standard error.

    Ctrl-C stops now, and a second one kills. SIGTERM first lets the items in flight finish.

    Exit status: 0 completed, 1 a process failed, 2 bad usage or configuration.
    """
    _import_structlog_alone()
    from supervisor._cli.run import run_file

    path = None if report is None else Path(report).absolute()
    _complete(partial(run_file, report_path=path, state_dir=state_dir), file, as_json=log_format == "json")


@commands.command(short_help="Find mistakes in a TOML file without running it.")
@click.argument("file")
@_state_dir
def check(file: str, state_dir: str | None) -> None:
    """Validate the TOML file FILE, and import its callables in a child. None is called, and no output is touched.

    Exit status: 0 valid, 1 an import failed, 2 bad usage or configuration.
    """
    _import_structlog_alone()
    from supervisor._cli.check import check_file

    _complete(partial(check_file, state_dir=state_dir), file)


def _complete(command: Callable[..., Awaitable[int]], file: str, *, as_json: bool = False) -> NoReturn:
    import uvloop

    from supervisor._cli.foreground import carry_out

    gc.freeze()
    gc.enable()
    # The loop is never closed: that would take our signal handlers away just before the end.
    end(uvloop.new_event_loop().run_until_complete(carry_out(command, file, as_json=as_json)))


def _import_structlog_alone() -> None:
    """Where rich is installed, structlog imports it for a renderer that we do not use. That takes 60 ms."""
    modules: dict[str, Any] = sys.modules
    if "rich" not in modules:
        modules["rich"] = None
        import structlog  # noqa: F401

        del modules["rich"]
