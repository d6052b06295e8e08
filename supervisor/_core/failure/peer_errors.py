"""The words in which an error says that a peer went away, or never came."""

import re

from supervisor._core.text import lazy_pattern

_TYPES = {"BrokenBarrierError", "BrokenPipeError", "ConnectionAbortedError", "ConnectionResetError"}
_ANYONES = lazy_pattern(
    r"connection (reset|closed) by (remote )?(peer|server|host)|server closed the connection|broken pipe", re.IGNORECASE
)
# The rank's own trouble, whatever is wrapped around it.
_OWN = lazy_pattern(
    r"server socket has failed|address already in use|too many open files|unable to find (address|interface)"
    r"|op\.preamble|(cuda|hip) (error|failure)|ncclUnhandledCudaError|ncclInvalid|Assertion `|in DataLoader worker",
    re.IGNORECASE,
)
# NCCL's monitor ends a rank whether or not that was waiting.
_HEARSAY = lazy_pattern(
    r"watchdog got stuck|Heartbeat monitor timed out|Terminating the process after attempting to dump"
    r"|signal from another rank|collective timeout from +rank"
)
_TORCHS = lazy_pattern(
    r"collective operation timeout|timed out in (blocking wait|monitoredBarrier)|has inconsistent 0 params"
    r"|(failed to pass|successfully reached) monitoredBarrier|Connection closed by peer|Connection was likely closed"
    r"|Application timeout caused pair closure|Timed out waiting \d+ms for (send|recv)|ncclRemoteError"
    r"|Socket Timeout|wait timeout after \d|Timeout waiting for key|Wait timeout for key|seconds waiting for clients"
    r"|Timed out initializing process group|client socket has timed out|[Ff]ailed to (recv, got|send, sent) 0 bytes"
)
# These words tell of a peer only when one of torch's transports says them.
_TRANSPORT = lazy_pattern(
    r"gloo[/:]|Gloo |NCCL (error|communicator|timeout)|nccl[A-Z]\w{1,20}Error|Dist(Network|Store)Error"
)
_LOSS = lazy_pattern(
    r"connection (reset|closed|refused|abort)|broken pipe|no route to host|timed out|(read|write|connect|nccl) timeout"
    r"|(read|write) error|socket (unexpectedly )?closed|socket recv failed|connectFullMesh failed|ping failed"
    r"|remote process exited|communicator was aborted|got completion from peer",
    re.IGNORECASE,
)
_TIMEOUT = lazy_pattern(r"timed out|timeout|monitoredBarrier", re.IGNORECASE)
_LATE_RANKS = lazy_pattern(r"Ranks? (\d{1,9}(?:, \d{1,9})*) failed to pass monitoredBarrier")
_SEARCHED_CHARACTERS = 2000


def is_own(message: str) -> bool:
    return _OWN.search(message[:_SEARCHED_CHARACTERS]) is not None


def is_peer_error(type: str | None, message: str) -> bool:
    in_general = type in _TYPES or _ANYONES.search(message[:_SEARCHED_CHARACTERS]) is not None
    return (in_general and not is_own(message)) or is_torchs(type, message)


def is_torchs(type: str | None, message: str) -> bool:
    """The peer is certainly a rank, and no database or web server."""
    text = f"{type}: {message[:_SEARCHED_CHARACTERS]}"
    found = _TORCHS.search(text) or _HEARSAY.search(text) or (_TRANSPORT.search(text) and _LOSS.search(text))
    return found is not None and not is_own(message)


def is_hearsay(message: str) -> bool:
    """The job is stuck, and this rank may be why."""
    return _HEARSAY.search(message[:_SEARCHED_CHARACTERS]) is not None


def is_timeout(message: str) -> bool:
    """Of an error that tells of a peer: that one did not go away, but never came."""
    return _TIMEOUT.search(message[:_SEARCHED_CHARACTERS]) is not None


def late_ranks(message: str) -> set[int]:
    found = _LATE_RANKS.search(message[:_SEARCHED_CHARACTERS])
    return set(map(int, found[1].split(", "))) if found else set()
