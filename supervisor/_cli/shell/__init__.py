"""The command's own process: its signals and its exit status.

A command that starts children runs in the `foreground`, on an event loop. Any other is `blocking`.
"""
