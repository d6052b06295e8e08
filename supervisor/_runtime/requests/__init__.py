"""Independent requests: of a pool, a shared pipeline or a loader.

In the caller's thread, `packer` encodes one and a `runner` admits it. On the loop, the `router` takes it through the
stages, to one of the `futures` or to its place in an `open_stream`. `request_contexts` go along with it.
"""
