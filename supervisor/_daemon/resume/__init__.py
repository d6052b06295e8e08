"""A run and the state.

Before it, `start_point` decides where it starts, unless there are `changes`, and its `destination`. During it, the
`checkpointer` stores `positions` and `skips`. Later, `redo` sends the `kept_items` through again.
"""
