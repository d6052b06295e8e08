"""Where a rank stands, as a record that can go to another node, and how that is read from a stack."""

import re
from dataclasses import dataclass, field
from typing import Literal

from supervisor._core.text import lazy_pattern

State = Literal["running", "waiting", "holds_gil", "suspended", "ended"]

_FRAME = lazy_pattern(r'^  File "(.*)", line (\d+),? in (.*)$', re.MULTILINE)
_THREAD = lazy_pattern(r"^(?=(?:Current t|T)hread .*\(most recent call \w+\):$)", re.MULTILINE)
_STANDARD = lazy_pattern(r"^<frozen |/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)")
_INSTALLED = lazy_pattern(r"/(site|dist)-packages/")
_TORCHS_WAITS = lazy_pattern(r"/torch/distributed/(distributed_c10d|rendezvous)\.py$")
_START_OF_A_WORKER = lazy_pattern(r"/multiprocessing/process\.py$|/torch/utils/data/_utils/worker\.py$")


@dataclass(frozen=True, kw_only=True)
class Spot:
    """A main thread's stack. `function` and `line` are those of the user's innermost frame, if there is one."""

    stack: str = ""
    function: str = ""
    line: str = ""  # such as "train.py:88"
    torchs_wait: str = ""  # the function of `torch.distributed` that the user has called, if it stands in one


@dataclass(frozen=True, kw_only=True)
class Whereabouts:
    job: str
    rank: int
    host: str | None = None
    state: State = "running"
    has_waited: bool = False  # for longer than a healthy step does, as far as that can be told
    spot: Spot = Spot()
    collective: str = ""  # the first that has not ended, by torch's record
    group: str = ""  # the name of that one's process group
    groups: list[str] = field(default_factory=list)  # of which it is a member
    threads: str = ""  # the stacks of all, if they have been asked for
    workers: list[Spot] = field(default_factory=list)  # of those processes under it that are busy

    @property
    def wait(self) -> str:
        return self.spot.torchs_wait or self.collective or "a collective"


def spot_of(stacks: str) -> Spot:
    """From a traceback, or from the stacks of all threads in either of Python's formats."""
    return _spot(_main_frames(stacks))


def spot_of_worker(stacks: str) -> Spot | None:
    """None if it only waits for work. A fork's stack begins with where its parent stood, which is left out."""
    frames = _main_frames(stacks)
    start = max((at + 1 for at, (file, _, _) in enumerate(frames) if _START_OF_A_WORKER.search(file)), default=0)
    return _spot(frames[start:]) if not all(_STANDARD.search(file) for file, _, _ in frames[start:]) else None


def _main_frames(stacks: str) -> list[tuple[str, str, str]]:
    """The outermost first. `faulthandler` gives no names, and puts the main thread last."""
    threads = _THREAD.split(stacks)
    main = next((each for each in threads if each.startswith("Thread MainThread ")), threads[-1])
    frames: list[tuple[str, str, str]] = _FRAME.findall(main.rpartition("Traceback (most recent call last)")[2])
    return frames[::-1] if "(most recent call first)" in main else frames


def _spot(frames: list[tuple[str, str, str]]) -> Spot:
    if not frames:
        return Spot()
    beyond_standard = [at for at, (file, _, _) in enumerate(frames) if not _STANDARD.search(file)]
    users = [at for at in beyond_standard if not _INSTALLED.search(frames[at][0])]
    chosen = (users or beyond_standard or [len(frames) - 1])[-1]
    file, line, function = frames[chosen]
    waits = [name for path, _, name in frames[chosen:] if _TORCHS_WAITS.search(path)]
    is_in_wait = _TORCHS_WAITS.search(frames[-1][0]) and waits[0] not in ("<module>", "destroy_process_group")
    return Spot(
        stack="".join('  File "{}", line {}, in {}\n'.format(*each) for each in frames),
        function=function,
        line=f"{file.rpartition('/')[2]}:{line}",
        torchs_wait=waits[0] if is_in_wait else "",
    )
