"""`supervisor run`."""

import asyncio
import signal
from collections.abc import Collection

from supervisor._cli.shell.foreground import exit_status, heed_signals
from supervisor._cli.shell.own_process import before_the_end
from supervisor._cli.show.console import Console
from supervisor._config.config import Config, load_config
from supervisor._config.document import BadConfig
from supervisor._config.paths import check_paths
from supervisor._daemon.run_flags import RunFlags
from supervisor._daemon.stop_requests import Urgency

_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)  # how a scheduler asks for a checkpoint


async def run_file(file: str, console: Console, flags: RunFlags) -> int:
    config = load_config(file)
    if flags.only_skipped and config.source is None:
        raise BadConfig("--only-skipped: this file has no pipeline, so nothing was skipped")
    if flags.trace_path and config.source is None:
        raise BadConfig("--trace: this file has no pipeline")
    if flags.share is not None:
        from supervisor._daemon.in_parts.other_shares import as_share

        config, flags = await as_share(config, flags)
    if flags.preview is not None:
        from supervisor._daemon.plan import for_preview

        if config.source is None:
            raise BadConfig("--preview: this file has no pipeline")
        config = for_preview(config)
    return await run_config(config, console, flags)


async def run_config(
    config: Config, console: Console, flags: RunFlags, ending_too: Collection[signal.Signals] = ()
) -> int:
    """`ending_too` are signals that are to end the job, beside the usual ones."""
    check_paths(config, flags.report_path, flags.trace_path, needs_input=not flags.only_skipped)
    async with heed_signals(config) as stops:
        # Only now, so that a mistake in the file is told without waiting for the engine's imports.
        from supervisor._daemon.daemon import Daemon
        from supervisor._daemon.runs import as_it_runs

        config = await as_it_runs(config, flags, stops.group)
        daemon = Daemon(config, flags, console, stops)
        before_the_end.append(daemon.close)  # last, as `supervisor stop` takes the lock's release for our end
        loop = asyncio.get_running_loop()

        def pass_on(number: signal.Signals) -> None:
            daemon.signal_ranks(number)
            if number in ending_too:
                loop.call_later(config.grace, stops.request, Urgency.FINISH, number.name)

        if any(each.placement for each in config.processes):
            for number in _PASSED_ON:
                loop.add_signal_handler(number, pass_on, number)
        if signal.SIGQUIT in ending_too and signal.getsignal(signal.SIGQUIT) != signal.SIG_IGN:
            loop.add_signal_handler(signal.SIGQUIT, stops.request, Urgency.FINISH, "SIGQUIT")
        ending = await daemon.serve()
    return exit_status(stops, failed=ending.has_failed) or (-signal.SIGPIPE if ending.reader_left else 0)
