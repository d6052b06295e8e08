"""Stated limits. Each is far above real use, so that meeting one points at a mistake."""

KIB = 1024
MIB = 1024 * KIB

MAX_ITEM_BYTES = 2000 * MIB
MAX_INPUT_LINE = 256 * MIB  # characters
MAX_JSON_DEPTH = 450  # pickle gives up a little deeper
MAX_TOML_DEPTH = 100
MAX_WORKERS = 4096
MAX_WORKERS_ON_A_CLUSTER = 10_000  # of a job in parts
MAX_CONCURRENCY = 4096
MAX_LINE_BYTES = 64 * KIB
TAIL_LINES = 100
MAX_ERRORS_IN_HISTORY = 20  # distinct ones, of one run
MAX_UNWRITTEN_LOG_BYTES = 16 * MIB
MAX_STORE_BYTES = 512 * MIB  # that a launcher holds for the nodes of its job
MAX_TRACE_EVENTS = 250_000
MAX_ENDED_PROCESSES = 2 * MAX_WORKERS

# The most calls in one bundle, and the most results in one frame.
MAX_BUNDLE_CALLS = 16384
