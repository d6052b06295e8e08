"""A `SharedPipeline`'s metrics, for prometheus-client."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from supervisor._core.text import printable
from supervisor._runtime.requests.shared_runner import SharedRunner

# Name, kind, the field of the stats, and the help text.
_OF_A_STAGE = (
    ("workers_ready", GaugeMetricFamily, "ready", "Workers that have initialised."),
    ("calls_in_progress", GaugeMetricFamily, "busy", "Calls that the stage is making."),
    ("requests_queued", GaugeMetricFamily, "queued", "Requests that no worker of the stage has yet."),
    ("requests_done", CounterMetricFamily, "done", "Requests that the stage has finished."),
    ("requests_failed", CounterMetricFamily, "failed", "Requests that have failed in the stage."),
)
_BATCH_BOUNDS = [2**power for power in range(11)]


class SharedCollector(Collector):
    def __init__(self, prefix: str, find_runner: Callable[[], SharedRunner | None]) -> None:
        self._prefix = prefix
        self._find_runner = find_runner

    def collect(self) -> Iterator[Metric]:
        prefix, runner = self._prefix, self._find_runner()
        stages = {printable(name): stats for name, stats in runner.stats().items()} if runner else {}
        pending, refused = (len(runner.router.admitted), runner.refused) if runner else (0, 0)
        yield GaugeMetricFamily(f"{prefix}_requests_pending", "Requests that count against max_pending.", pending)
        yield CounterMetricFamily(f"{prefix}_requests_refused", "Requests that have raised Overloaded.", refused)
        for name, kind, field, meaning in _OF_A_STAGE:
            family = kind(f"{prefix}_{name}", meaning, labels=["stage"])
            for stage, stats in stages.items():
                family.add_metric([stage], getattr(stats, field))
            yield family
        sizes = HistogramMetricFamily(f"{prefix}_batch_size", "Requests in one call.", labels=["stage"])
        meaning = "From joining the stage's queue to its result, lately."
        latency = GaugeMetricFamily(f"{prefix}_latency_seconds", meaning, labels=["stage", "quantile"])
        for stage, stats in stages.items():
            calls = stats.batch_sizes
            buckets = [(str(bound), sum(calls[size] for size in calls if size <= bound)) for bound in _BATCH_BOUNDS]
            sizes.add_metric(
                [stage], [*buckets, ("+Inf", sum(calls.values()))], sum(each * calls[each] for each in calls)
            )
            for quantile, seconds in stats.latency.items():
                latency.add_metric([stage, str(quantile)], seconds)
        yield from (sizes, latency)
