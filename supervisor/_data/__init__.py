"""`supervisor.data.DataLoader`, in the program's own process.

The `loader` makes an `epoch` at a time, a `map_epoch` or an `iterable_epoch`. That sends its requests to
`loader_workers`, which come from the loader's `processes`. The workers' side is `_child/loading`. Two
adapters fit it to frameworks.
"""
