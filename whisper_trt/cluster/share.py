"""A replica's part of its node, and the front ends and streams that follow from it."""

import logging
from dataclasses import dataclass

import ray
from ray.serve._private.constants import RAY_SERVE_ENABLE_DIRECT_INGRESS

logger = logging.getLogger(__name__)

_CORES_A_FRONT_END = 2
_MOST_FRONT_ENDS = 6  # More would wait for the replica, which passes every frame on.
# What one core carries, as docs/ray.md has measured it.
_STREAMS_A_PROXY, _STREAMS_A_DIRECT_REPLICA = 200, 450
_FEWEST_BEHIND_PROXY = 130  # One front end's. Clients may come through other nodes' proxies too.


@dataclass(frozen=True)
class Share:
    gpu: float = 1  # Of its card.
    node: float = 1  # Of its node's cards.
    cores: float = 0  # For its front ends. On a CPU, the engine needs them all.
    is_direct: bool = False  # Clients reach it through HAProxy, and not through Ray's own proxy.

    @classmethod
    def of_this_replica(cls) -> "Share":
        context = ray.get_runtime_context()
        if not (gpu := min(context.get_assigned_resources().get("GPU", 0), 1)):
            return cls(is_direct=RAY_SERVE_ENABLE_DIRECT_INGRESS)
        node = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == context.get_node_id())
        part = gpu / node["GPU"]
        return cls(gpu, part, node.get("CPU", 0) * part, RAY_SERVE_ENABLE_DIRECT_INGRESS)

    @property
    def front_ends(self) -> int:
        return min(max(int(self.cores) // _CORES_A_FRONT_END, 1), _MOST_FRONT_ENDS)

    def stream_limit(self, of_device: int, of_server: int) -> int:
        """From what the device would hold by itself, and what a server without Ray would admit."""
        held = min(max(int(self.gpu * of_device), 1), of_server)
        behind_proxy = max(int(self.node * _STREAMS_A_PROXY), _FEWEST_BEHIND_PROXY)
        carried = _STREAMS_A_DIRECT_REPLICA if self.is_direct else behind_proxy
        if carried < held:
            remedy = "Set max_clients" if self.is_direct else "Start Ray with RAY_SERVE_ENABLE_HA_PROXY=1"
            logger.warning("The engine holds %d streams, but Ray carries about %d. %s for more.", held, carried, remedy)
        return min(held, carried)
