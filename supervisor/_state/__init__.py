"""What outlasts a run: the state `folder` with its `lock`, its `database` and its files, and a `claim` on the output.

The `store` reads and writes `records`. A daemon calls it through `async_store`.
"""
