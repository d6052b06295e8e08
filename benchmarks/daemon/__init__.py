"""The daemon's promises, measured: `python -m benchmarks.daemon` and `python -m benchmarks.daemon.kills`."""
