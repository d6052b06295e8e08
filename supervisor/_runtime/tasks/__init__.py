"""Functions, commands and ranks, as the supervisor sees them.

A `task_set` has an `entry` for each `[[process]]` or `spawn`. At each start, that makes one `task`, or one for each
`rank`, and watches it with `probes`. The `hang_watch` follows each `rank_progress`. The children's
side is `_child/tasks`.
"""
