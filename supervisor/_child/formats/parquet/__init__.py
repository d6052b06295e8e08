"""Parquet, with pyarrow.

`parquet_reader` is the source, and `parquet_writer` the sink. That turns rows into `parquet_columns` of the
`parquet_types` that they fit, and those into a `parquet_file`.
"""
