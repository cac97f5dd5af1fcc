"""What Ray Serve runs: one front end. It shares an engine's process with other replicas of its node."""

import logging
import os
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import ray
from ray.exceptions import RayActorError
from ray.serve._private.constants import RAY_SERVE_ENABLE_DIRECT_INGRESS, RAY_SERVE_ENABLE_HA_PROXY
from ray.serve.context import _get_global_client
from starlette.types import ASGIApp

from whisper_trt.cluster.joining import FrontEnd, join_engine
from whisper_trt.errors import EngineError, StartupError
from whisper_trt.options import EngineOptions
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.processes.keeper import TICK_SECONDS
from whisper_trt.server.counters import Counts, Shared
from whisper_trt.server.log_format import LogSettings
from whisper_trt.server.settings import ServerSettings

logger = logging.getLogger(__name__)

HARD_STOP_VARIABLE, HARD_STOP_SECONDS = "RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S", 24 * 3600
_STREAMS_A_PROXY = 200  # Its one core takes about 5 ms for each second of a stream.


class Replica:
    """The limits in `settings` are those of all its engine's replicas together."""

    def __init__(self, engine: EngineOptions, settings: ServerSettings, front_ends: int) -> None:
        self._held = ExitStack()
        LogSettings().apply()
        _check_haproxy()
        if not settings.needs_key:
            logger.warning("Warning: anyone who can reach Ray's proxy can use this server. Set WHISPER_TRT_API_KEY.")
            settings = _behind_proxy(settings)
        with ExitStack() as stack:
            own = join_engine(engine, settings, front_ends)
            stack.callback(_leave, own)

            # These import torch, which takes a while, and meanwhile the engine loads.
            from whisper_trt.server.app import create_app
            from whisper_trt.transcription.runtime import Runtime

            engines = ray.get(own.owner.wait_until_loaded.remote())
            runtime = stack.enter_context(closing(Runtime.connect(engines, own.among)))
            with open(ray.get(own.owner.path_of_counts.remote()), "r+b") as counts:
                self._app = create_app(runtime, settings, Shared(Counts(counts.fileno(), own.among, own.number)))
            self._drain_when_removed()
            self._held = stack.pop_all()
        streams = self._app.state.service.streams.limit
        if own.number == 0:
            _warn_of_proxy(streams)
        logger.info("Front end %d of %d is ready (their limit on streams: %d)", own.number + 1, own.among, streams)
        share_interpreter()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._app

    async def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if fault := self._app.state.service.fault:
            raise EngineError(fault)

    def __del__(self) -> None:
        """Ray calls it after the drain, and gives the GPU to another only afterwards."""
        self._held.close()

    def _drain_when_removed(self) -> None:
        """Ray has no hook for that: it waits for the open requests to end, and then kills the replica."""
        worker = ray._private.worker.global_worker
        state = worker.actors[worker.actor_id]._replica_impl

        def watch(is_removed: bool) -> None:
            while not is_removed:
                time.sleep(TICK_SECONDS)
                is_removed = state._shutting_down
            self._app.state.service.drain()

        threading.Thread(target=watch, args=(state._shutting_down,), name="whisper-trt-removal", daemon=True).start()


def _check_haproxy() -> None:
    """Only the environment in which Ray was started reaches its proxy."""
    if RAY_SERVE_ENABLE_HA_PROXY and HARD_STOP_VARIABLE not in os.environ:
        raise StartupError(
            "Ray's HAProxy would end every stream 120 s after any replica starts or stops. "
            f"Set {HARD_STOP_VARIABLE}={HARD_STOP_SECONDS} on every node before `ray start`."
        )


def _behind_proxy(settings: ServerSettings) -> ServerSettings:
    """Ray's HAProxy reaches its own node's replicas on loopback, so every client would seem to be on this machine."""
    if RAY_SERVE_ENABLE_HA_PROXY and _get_global_client().http_config.host not in ("127.0.0.1", "::1", "localhost"):
        return replace(settings, allowed_hosts=settings.allowed_hosts or ("*",))
    return settings


def _leave(own: FrontEnd) -> None:
    with suppress(RayActorError):
        ray.get(own.owner.leave.remote(own.number))


def _warn_of_proxy(streams_an_engine: int) -> None:
    context = ray.get_runtime_context()
    node = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == context.get_node_id())
    streams = streams_an_engine * (int(node["GPU"]) if context.get_assigned_resources().get("GPU") else 1)
    if streams > _STREAMS_A_PROXY and not RAY_SERVE_ENABLE_DIRECT_INGRESS:
        problem = f"This node's engines hold {streams} streams, but Ray's proxy carries about {_STREAMS_A_PROXY}."
        logger.warning("%s For more, start Ray with RAY_SERVE_ENABLE_HA_PROXY=1.", problem)
