"""The supervisor's side of the processes, on an event loop.

Every child belongs to a `group`. It is one of its `tasks`, or one of its `workers`, which serve either the passes of a
`pipeline` or independent `requests`. `loop` is the plumbing below all these.
"""
