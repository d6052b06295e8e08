"""`/metrics` and `/healthz`. Both are worked out from the daemon's status when they are asked for."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from supervisor._core.text import printable

Status = dict[str, Any]

_HEALTHY = ("running", "reloading")
_REQUEST_SECONDS = 10.0
_MAX_CONNECTIONS = 64  # so that idle clients cannot take the descriptors that a new worker needs

# Name, kind, the key in the status, and the help text.
_OF_THE_DAEMON = (
    ("restarts", CounterMetricFamily, "restarts", "Runs started again after a failure."),
    ("committed_items", GaugeMetricFamily, "committed", "Items of the source that a resumed run would not repeat."),
    ("memory_bytes", GaugeMetricFamily, "memory", "Private resident memory of the supervisor itself."),
    ("stalls", CounterMetricFamily, "stalls", "Calls in this run that made no progress for stall_after."),
    (
        "stalled_items",
        GaugeMetricFamily,
        "stalled",
        "Calls that have made no progress for stall_after, and still make none.",
    ),
)
_OF_A_STAGE = (
    ("items_done", CounterMetricFamily, "done", "Items that the stage has finished in this run."),
    ("items_skipped", CounterMetricFamily, "skipped", "Items that the stage has skipped in this run."),
    ("items_dropped", CounterMetricFamily, "dropped", "Results of the stage that were DROP in this run."),
    ("items_queued", GaugeMetricFamily, "queued", "Items that no worker of the stage has yet."),
    ("calls_in_progress", GaugeMetricFamily, "busy", "Calls that the stage is making."),
    ("workers", GaugeMetricFamily, "workers", "Workers that the stage has, or is about to have."),
    ("waiting_seconds", GaugeMetricFamily, "waits_seconds", "For how long yet Retry or an outage holds the stage."),
    ("bottleneck", GaugeMetricFamily, "bottleneck", "1 for the stage whose workers are the busiest."),
)
_TOTALS = (  # with a label beside the stage
    ("job_dropped", CounterMetricFamily, "reasons", "reason", "Rows that the stage has dropped in the whole job."),
    ("job_count", GaugeMetricFamily, "counts", "name", "What the stage's calls have counted in the whole job."),
)
_OF_A_PROCESS = (
    ("memory_bytes", GaugeMetricFamily, "memory", "Private resident memory."),
    ("healthy", GaugeMetricFamily, "healthy", "1 if its last health check has succeeded."),
    ("restarts", CounterMetricFamily, "restarts", "Times that it has started again alone in this run."),
    ("last_failure_timestamp_seconds", GaugeMetricFamily, "last_failed_at", "When it last failed, in this run."),
)
_IS_HEALTHY = {"healthy": True, "unhealthy": False, "unknown": False}


def _health(status: Status) -> str:
    return "stuck" if status["is_stuck"] else str(status["state"])


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        ready = _health(status) in _HEALTHY
        yield GaugeMetricFamily("supervisor_ready", "1 while /healthz answers 200.", ready)
        for name, kind, key, meaning in _OF_THE_DAEMON:
            if status[key] is not None:
                yield kind(f"supervisor_{name}", meaning, status[key])
        for key, count in status.get("parts", {}).items():
            yield GaugeMetricFamily(f"supervisor_parts_{key}", f"Parts of the whole job: {key}.", count or 0)
        for name, kind, key, meaning in _OF_A_STAGE:
            family = kind(f"supervisor_{name}", meaning, labels=["stage"])
            for stage in status["stages"]:
                family.add_metric([printable(stage["name"])], stage[key])
            yield family
        for name, kind, key, label, meaning in _TOTALS:
            family = kind(f"supervisor_{name}", meaning, labels=["stage", label])
            for stage in status["stages"]:
                for what, total in stage[key].items():
                    family.add_metric([printable(stage["name"]), printable(what)], total)
            yield family
        processes = {each["name"]: each | {"healthy": _IS_HEALTHY.get(each["health"])} for each in status["processes"]}
        for name, kind, key, meaning in _OF_A_PROCESS:
            family = kind(f"supervisor_process_{name}", meaning, labels=["process"])
            for process, facts in processes.items():
                if facts[key] is not None:
                    family.add_metric([printable(process)], facts[key])
            yield family


class MetricsServer:
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status
        self._registry = CollectorRegistry()
        self._registry.register(_StatusCollector(status))
        self._connections = 0

    async def listen(self, host: str, port: int) -> int:
        """Returns the port, which the system picks if it is 0."""
        self._server = await asyncio.start_server(self._serve, host, port)
        return int(self._server.sockets[0].getsockname()[1])

    def close(self) -> None:
        self._server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections += 1
        try:
            if self._connections <= _MAX_CONNECTIONS:
                with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                    async with asyncio.timeout(_REQUEST_SECONDS):
                        writer.write(self._respond(await reader.readuntil(b"\r\n\r\n")))
                        writer.close()
                        await writer.wait_closed()
        finally:
            self._connections -= 1
            writer.transport.abort()

    def _respond(self, request: bytes) -> bytes:
        method, _, rest = request.partition(b" ")
        path = rest.partition(b" ")[0].partition(b"?")[0]
        kind = "text/plain; charset=utf-8"
        if method not in (b"GET", b"HEAD"):
            code, body = HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
        elif path == b"/metrics":
            code, body, kind = HTTPStatus.OK, generate_latest(self._registry), CONTENT_TYPE_LATEST
        elif path == b"/healthz":
            state = _health(self._status())
            code, body = HTTPStatus.OK if state in _HEALTHY else HTTPStatus.SERVICE_UNAVAILABLE, f"{state}\n".encode()
        else:
            code, body = HTTPStatus.NOT_FOUND, b"there are /metrics and /healthz\n"
        head = f"HTTP/1.1 {code.value} {code.phrase}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n"
        return f"{head}Connection: close\r\n\r\n".encode() + (b"" if method == b"HEAD" else body)
