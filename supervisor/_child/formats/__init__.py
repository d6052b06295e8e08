"""The built-in sources and sinks.

A source of rows is a pass of `reading` over each `input_file`, through `compression` and `decoding`, to `sources`,
`csv_reader` or `parquet`. It goes on after the `committed_files`. The `files` source is `listing`, `taking` and
`watching`, and the `call` source `resuming`. Any file may be in another `storage` than the disk.
"""
