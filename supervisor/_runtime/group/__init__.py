"""The one spawn path and the one stop path.

A `group` starts each `child_process` from a `spec`, through the keeper: `guard_start` starts that, `keeper_line` speaks
to it and `lifeline` listens. What goes wrong becomes `evidence`, and all of it the run's `findings`. For the blocking
API, a group runs in the `background`.
"""
