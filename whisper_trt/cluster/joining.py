"""How a replica becomes one of an engine's front ends: it finds that engine's owner, or makes it."""

import itertools
import logging
import os
import time
from typing import Any, NamedTuple

import ray
from ray import serve
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from whisper_trt.cluster.owner import EngineOwner
from whisper_trt.errors import StartupError
from whisper_trt.options import EngineOptions
from whisper_trt.server.settings import ServerSettings

logger = logging.getLogger(__name__)

_ATTEMPTS = 5
_PAUSE_SECONDS = 0.5
_SECONDS_TO_EXIT = 30  # For the replicas of an old version, beyond their drain.


class FrontEnd(NamedTuple):
    owner: Any  # The handle of an EngineOwner.
    number: int
    among: int


def join_engine(engine: EngineOptions, settings: ServerSettings, front_ends: int) -> FrontEnd:
    """That of the GPU that Ray gave this replica, or on a CPU, the first of its node's that has room."""
    context, replica = ray.get_runtime_context(), serve.get_replica_context()
    reserved, node = context.get_assigned_resources(), context.get_node_id()
    variables = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS") if name in os.environ}
    if gpu := reserved.get("GPU"):
        device, front_ends = f"GPU {context.get_accelerator_ids()['GPU'][0]}", max(int(round(1 / gpu, 6)), 1)
    else:
        device = "CPU"
        if front_ends > 1:  # The engine has the cores of all its replicas.
            variables["OMP_NUM_THREADS"] = str(max(round(reserved.get("CPU", 0) * front_ends), 1))
    on_device = f"whisper-trt engine:{replica.app_name}:{node}:{device}:"
    of_version = f"{on_device}{replica.code_version}:{front_ends}:"
    if gpu:
        _wait_for_old_engines(on_device, of_version, settings.finish_streams + settings.drain_timeout)

    owners = ray.remote(
        num_cpus=0,
        max_concurrency=2 * front_ends + 1,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
    )(EngineOwner)
    numbers, failures = itertools.count(), 0
    name = f"{of_version}{next(numbers)}"
    while True:
        # Detached, or it would die with the replica that happened to make it.
        named = owners.options(name=name, get_if_exists=True, lifetime="detached")
        owner = named.remote(engine, settings, front_ends, variables)
        try:
            if (number := ray.get(owner.join.remote(os.getpid()))) is not None:
                return FrontEnd(owner, number, front_ends)
            name = f"{of_version}{next(numbers)}"
        except RayActorError as error:  # Its last replica had just gone, as a rule.
            if (failures := failures + 1) == _ATTEMPTS:
                raise StartupError(f"The actor that owns the engine keeps dying. {error}") from error
            time.sleep(_PAUSE_SECONDS)


def _wait_for_old_engines(on_device: str, of_version: str, drain_seconds: float) -> None:
    """An engine plans its memory by what is free as it loads."""
    deadline = time.monotonic() + drain_seconds + _SECONDS_TO_EXIT
    while any(name.startswith(on_device) and not name.startswith(of_version) for name in ray.util.list_named_actors()):
        if time.monotonic() > deadline:
            logger.warning("An engine of the application's last version is still on this GPU, and keeps its memory.")
            return
        time.sleep(_PAUSE_SECONDS)
