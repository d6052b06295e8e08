"""The `supervisor` command.

`main` is the entry point, and `parser` has every command's arguments and help. So that it starts quickly, a command
imports its work from `commands` only when it runs. `shell` is its own process, and `show` what it prints.
"""
