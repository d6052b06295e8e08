"""A run and the state.

Before it, `start_point` decides where it starts, unless there are `changes`, and the `destination` of its
`outputs`. During it, the `checkpointer` stores `positions`, `skips` and `committed_totals`. If stages have
`memories`, or there are `dropped_rows`, each commit takes a `standstill`. Later, `redo` sends the `kept_items` through
again.
"""
