"""Plumbing for the event loop: the `reactor` with its callbacks and timers, a socket's `channel`, and the `log`.

`embedding` and `machine` say what we find around us.
"""
