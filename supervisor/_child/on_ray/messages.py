"""What the supervisor, the driver and the actors tell each other, beyond `protocol`. This does not import Ray."""

from typing import Any, NamedTuple

# From the driver, on its lifeline.
PLACED = 30  # child id, host, Ray's id of the node
LOST = 31  # child id, kind of failure, what happened, whether its node may be the cause

# From an actor, whose memory the supervisor cannot read.
MEMORY = 32  # bytes
RECALL_NOTED = 33
STACKS = 34  # every thread's, whether it will say nothing after this
LOOP_HELD = 36  # 1 + the lane that is holding up the event loop, or 0
STEPS = 37  # from a host of parts: a copy of its worker's step page
DIED = 38  # from that: the kind of failure and what happened, if its worker's end is one
GUEST = 40  # from that: its worker's pid

# From the driver of such hosts, on its control socket.
ROOM = 39  # for how many actors the cluster has

# To an actor, in place of the status page.
RECALL = 35  # lane, recalled, abandoned


class RayTarget(NamedTuple):
    """Where a stage's Ray actors are to be, and what they ask for."""

    address: str
    namespace: str | None
    runtime_env: dict[str, Any] | None
    actor_options: dict[str, Any]
    start_timeout: float
    linger: float  # how long a busy actor may keep its results, to send them together
    actor: str = "supervisor._child.on_ray.actor:Worker"
    hosting: Any = None  # for hosts of parts, which wait for a place for as long as it takes
