"""What passes between the supervisor and its children.

Messages are in `protocol` and `notes`, and travel as `frames`. The `page` and the `arena` are shared memory. Values go
through `items` and `shipping`, code that has no name `by_value`, and exceptions in a `wrapper`. What a fork of the
program has `inherited` is only referred to.
"""
