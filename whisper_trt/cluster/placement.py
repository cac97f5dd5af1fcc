"""How many copies of the model a Ray cluster runs, and what each one reserves."""

import logging
import math
from dataclasses import dataclass, replace

import ray

from whisper_trt.errors import OptionError, StartupError
from whisper_trt.options import EngineOptions

logger = logging.getLogger(__name__)

# Ray limits torch to the cores that a worker reserves, and past a few, a second copy makes better use of them.
_MOST_CORES = 4
_CORES_A_FRONT_END, _MOST_FRONT_ENDS, _STREAMS_A_FRONT_END = 2, 12, 130  # Ray's proxy needs cores too.
_RESOURCE_STEPS = 10_000  # Ray counts a resource to four decimal places.


@dataclass(frozen=True)
class Placement:
    copies: int
    resources: dict[str, int]  # Ray's options for each copy.
    engine: EngineOptions  # With `device` as cpu or cuda, so that a copy with a broken GPU fails and says so.

    def resources_of_one_in(self, replicas: int) -> dict[str, float]:
        """Rounded down, so that all of a copy's replicas fit."""
        return {name: whole * _RESOURCE_STEPS // replicas / _RESOURCE_STEPS for name, whole in self.resources.items()}


def place(engine: EngineOptions, copies: int | None = None) -> Placement:
    """One copy for each GPU or each few cores, unless `copies` is given. Ray must be connected."""
    if engine.device not in ("auto", "cpu", "cuda"):
        raise OptionError(f"Ray gives each worker its GPU, so device must be auto, cpu or cuda, not {engine.device}.")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    if engine.device == "cuda" or (engine.device == "auto" and gpus):
        if not (copies or gpus):
            raise StartupError("device is cuda, but the Ray cluster has no GPU.")
        return Placement(copies or gpus, {"num_gpus": 1, "num_cpus": 1}, replace(engine, device="cuda"))
    if engine.device == "auto":
        logger.warning("The Ray cluster has no GPU, so the model runs on its CPUs.")
    node_cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not (copies or node_cores):
        raise StartupError("The Ray cluster has no CPU for workers.")
    room = {cores: sum(total // cores for total in node_cores) for cores in range(1, _MOST_CORES + 1)}
    if copies:
        cores = max((cores for cores in room if room[cores] >= copies), default=1)
    else:
        cores = min(_MOST_CORES, *node_cores)
    return Placement(copies or room[cores], {"num_gpus": 0, "num_cpus": cores}, replace(engine, device="cpu"))


def usual_front_ends(placement: Placement, max_clients: int | None) -> int:
    """For each copy. Ray spreads fractions over every GPU that it has, so only a taker of all of them gets several."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    if placement.engine.device == "cpu" or not nodes or placement.copies < sum(node["GPU"] for node in nodes):
        return 1
    cores = min(int(node.get("CPU", 0) / node["GPU"]) for node in nodes)
    needed = math.ceil(max_clients / _STREAMS_A_FRONT_END) if max_clients else _MOST_FRONT_ENDS
    return max(min(cores // _CORES_A_FRONT_END, needed, _MOST_FRONT_ENDS), 1)
