"""Worker processes that fail together, and say why."""

# Re-exports only, and lazy ones: every child imports this package, and must not pay for asyncio.
# No module of ours imports from here, because supervisord's package may have replaced this file.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from supervisor import read, write
    from supervisor._api.launch import launch, launch_async
    from supervisor._api.pipeline import Pipeline
    from supervisor._api.pool import Pool
    from supervisor._api.shared_pipeline import SharedPipeline
    from supervisor._api.supervisor import Supervisor
    from supervisor._child.context import Retry, announce_errors, count, current, heartbeat
    from supervisor._child.memory.unique import Unique
    from supervisor._child.stopping import Shutdown
    from supervisor._core.drop import DROP
    from supervisor._core.options import Stage
    from supervisor._core.report import Overloaded, ProcessFailed, Report
    from supervisor._wire.wrapper import ExceptionWrapper

__all__ = [
    "DROP",
    "ExceptionWrapper",
    "Overloaded",
    "Pipeline",
    "Pool",
    "ProcessFailed",
    "Report",
    "Retry",
    "SharedPipeline",
    "Shutdown",
    "Stage",
    "Supervisor",
    "Unique",
    "announce_errors",
    "count",
    "current",
    "heartbeat",
    "launch",
    "launch_async",
    "read",
    "write",
]

_HOMES = {
    **dict.fromkeys(["Retry", "announce_errors", "count", "current", "heartbeat"], "_child.context"),
    **dict.fromkeys(["Overloaded", "ProcessFailed", "Report"], "_core.report"),
    **dict.fromkeys(["launch", "launch_async"], "_api.launch"),
    "DROP": "_core.drop",
    "ExceptionWrapper": "_wire.wrapper",
    "Pipeline": "_api.pipeline",
    "Pool": "_api.pool",
    "SharedPipeline": "_api.shared_pipeline",
    "Shutdown": "_child.stopping",
    "Stage": "_core.options",
    "Supervisor": "_api.supervisor",
    "Unique": "_child.memory.unique",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("read", "write"):
            return __import__(f"supervisor.{name}", fromlist=[name])
        if name not in _HOMES:
            raise AttributeError(f"module 'supervisor' has no attribute {name!r}")
        globals()[name] = getattr(__import__(f"supervisor.{_HOMES[name]}", fromlist=[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
