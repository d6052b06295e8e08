"""The entry point. It imports next to nothing, so that an early Ctrl-C finds a handler."""

from supervisor._daemon.process import settle_in


def main() -> None:
    settle_in()

    from supervisor._cli.commands import commands

    commands(prog_name="supervisor")
