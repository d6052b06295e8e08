"""`supervisor check`."""

import pickle

from supervisor._cli.config import Config, load_config
from supervisor._cli.console import Console
from supervisor._cli.document import BadConfig
from supervisor._cli.foreground import BAD_USAGE, FAILED, Foreground, show_report
from supervisor._cli.paths import check_paths
from supervisor._cli.plan import plan
from supervisor._cli.terminal import counted
from supervisor._core.text import printable
from supervisor._daemon.state import find_state_folder
from supervisor._runtime.spec import Spec
from supervisor._runtime.team import Team
from supervisor._wire.named import load_all


async def check_file(file: str, state_dir: str | None) -> int:
    console = Console()
    try:
        config = load_config(file)
        check_paths(config)
        plan(config)
        status = await _import_callables(config, console)
        if status == 0:
            logs = find_state_folder(config.file, state_dir, config.state_dir) / "logs"
            console.say(printable(f"{file} is valid: {counted(len(config.stages), 'stage')}, logs in {logs}"))
        return status
    except BadConfig as error:
        console.refuse(file, str(error))
        return BAD_USAGE
    except OSError as error:
        console.refuse(file, f"cannot start a process: {error}")
        return FAILED
    finally:
        await console.close()


async def _import_callables(config: Config, console: Console) -> int:
    foreground = Foreground(config)
    team = Team(foreground.group)
    try:
        settings = pickle.dumps((load_all, [config.callables]))
        team.start(Spec(name="checking process", role="function", settings=settings))
    except OSError as error:
        foreground.fail(error)
    await team.finish()
    report = foreground.final_report()
    show_report(report, console)
    return foreground.exit_status(failed=report.outcome == "failed")
