"""Where a node's ranks stand in their job, and the environment that tells them so."""

from dataclasses import dataclass
from typing import Annotated

from supervisor._core import kinds
from supervisor._core.kinds import check_values, kinds_of
from supervisor._core.limits import MAX_WORKERS

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, kw_only=True)
class Placement:
    """`count` ranks on each of `nodes` nodes. They meet at `address` and `port`; no port means any free one."""

    count: Annotated[int, kinds.count(most=MAX_WORKERS)]
    nodes: int = 1
    node_rank: int = 0
    address: str = LOOPBACK
    port: int | None = None
    run_id: str = "none"
    role: str = "default"
    restarts: int = 0
    max_restarts: int = 0

    def __post_init__(self) -> None:
        check_values(kinds_of(Placement), vars(self))

    @property
    def world_size(self) -> int:
        return self.nodes * self.count

    @property
    def ranks(self) -> range:
        return range(self.node_rank * self.count, (self.node_rank + 1) * self.count)

    def environment(self, rank: int) -> dict[str, str | None]:
        """What torchrun would set. None removes a variable."""
        values = {
            "RANK": rank,
            "LOCAL_RANK": self.ranks.index(rank),
            "WORLD_SIZE": self.world_size,
            "LOCAL_WORLD_SIZE": self.count,
            "GROUP_RANK": self.node_rank,
            "GROUP_WORLD_SIZE": self.nodes,
            "ROLE_NAME": self.role,
            "ROLE_RANK": rank,
            "ROLE_WORLD_SIZE": self.world_size,
            "MASTER_ADDR": self.address,
            "MASTER_PORT": self.port,
            "TORCHELASTIC_RUN_ID": self.run_id,
            "TORCHELASTIC_RESTART_COUNT": self.restarts,
            "TORCHELASTIC_MAX_RESTARTS": self.max_restarts,
        }
        # With that set, rank 0 would wait for a store that only torchrun's agent serves.
        return {name: str(value) for name, value in values.items()} | {"TORCHELASTIC_USE_AGENT_STORE": None}
