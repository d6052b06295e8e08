"""A job that runs in parts, as its children see it.

In the dispatching process, `planning` compares the source's files, cut by `splitting`, with the `part_records`.
In a `part_worker`, a `part` goes from `part_reading` through the `steps` to `part_writing`.
`finishing` is what remains once all parts are done.
"""
