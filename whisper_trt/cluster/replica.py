"""What Ray Serve runs: one front end. It shares an engine's process with other replicas of its node."""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

import ray
from ray.exceptions import RayActorError
from ray.serve._private.constants import RAY_SERVE_ENABLE_DIRECT_INGRESS
from starlette.types import ASGIApp

from whisper_trt.cluster.seat import Seat, take_seat
from whisper_trt.errors import EngineError
from whisper_trt.options import EngineOptions
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.server.log_format import LogSettings
from whisper_trt.server.settings import ServerSettings

logger = logging.getLogger(__name__)

_STREAMS_A_PROXY = 200  # As docs/ray.md has measured it.


class Replica:
    """The limits in `settings` are those of `front_ends` replicas together."""

    def __init__(self, engine: EngineOptions, settings: ServerSettings, front_ends: int) -> None:
        self._held = ExitStack()
        LogSettings().apply()
        if not settings.needs_key:
            logger.warning("Warning: anyone who can reach Ray's proxy can use this server. Set WHISPER_TRT_API_KEY.")
        with ExitStack() as stack:
            seat = take_seat(engine, settings, front_ends)
            stack.callback(_leave, seat)

            # These import torch, which takes a while, and meanwhile the engine loads.
            from whisper_trt.server.app import create_app
            from whisper_trt.transcription.runtime import Runtime

            engines = ray.get(seat.owner.wait_until_loaded.remote())
            runtime = stack.enter_context(closing(Runtime.connect(engines, seat.seats)))
            largest_upload = min(settings.max_upload_mb, settings.upload_disk_mb)
            disk = max(settings.upload_disk_mb / front_ends, largest_upload)
            self._app = create_app(runtime, replace(settings, max_upload_disk_mb=disk))
            self._held = stack.pop_all()
        streams, files = self._app.state.service.streams, self._app.state.service.files
        if seat.number == 0:
            _warn_of_proxy(streams.limit)
        # A limit that was measured is the engine's, and a config file may have put more replicas on it.
        for limit, is_set in ((streams, settings.max_clients), (files, settings.max_files)):
            limit._limit = partial(int, seat.part_of(limit.limit, front_ends if is_set else seat.seats))
        logger.info("Front end %d of %d is ready (limit on streams: %d)", seat.number + 1, seat.seats, streams.limit)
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


def _leave(seat: Seat) -> None:
    with suppress(RayActorError):
        ray.get(seat.owner.leave.remote(seat.number))


def _warn_of_proxy(streams_an_engine: int) -> None:
    context = ray.get_runtime_context()
    node = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == context.get_node_id())
    streams = streams_an_engine * (int(node["GPU"]) if context.get_assigned_resources().get("GPU") else 1)
    if streams > _STREAMS_A_PROXY and not RAY_SERVE_ENABLE_DIRECT_INGRESS:
        problem = f"This node's engines hold {streams} streams, but Ray's proxy carries about {_STREAMS_A_PROXY}."
        logger.warning("%s Start Ray with RAY_SERVE_ENABLE_HA_PROXY=1 for more.", problem)
