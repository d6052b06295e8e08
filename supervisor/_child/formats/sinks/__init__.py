"""A file sink.

`writing` decides what goes to which `output_file` or `shards`. A format, such as `jsonl_writer`, makes the bytes.
For an object store, a shard is finished by `uploading` it.
"""
