"""Writing: a sink, its files and shards, and its text formats."""
