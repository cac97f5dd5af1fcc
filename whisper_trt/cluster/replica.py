"""What Ray Serve runs for each GPU: an engine's process, and the front ends that share it.

They are the replica's children, so that Ray's count of replicas is still the count of engines, a replica's limits hold
for all of them together, and none outlives it.
"""

import logging
from contextlib import ExitStack, closing
from dataclasses import replace

from starlette.types import ASGIApp

from whisper_trt import transcriber
from whisper_trt.cluster.relay import Relay
from whisper_trt.cluster.share import Share
from whisper_trt.engine.process.group import EngineGroup
from whisper_trt.errors import EngineError
from whisper_trt.options import EngineOptions
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.server.log_format import LogSettings
from whisper_trt.server.settings import ServerSettings

logger = logging.getLogger(__name__)


class Replica:
    def __init__(self, engine: EngineOptions, settings: ServerSettings, front_ends: int | None) -> None:
        self._children = ExitStack()
        LogSettings().apply()
        if not settings.needs_key:
            logger.warning("Warning: anyone who can reach Ray's proxy can use this server. Set WHISPER_TRT_API_KEY.")
        share = Share.of_this_replica()
        front_ends = front_ends or share.front_ends
        with ExitStack() as stack:
            group = transcriber.start_engines(engine, settings.expected_streams, settings.engine_timeout)
            stack.callback(group.close)

            # These import torch, which takes a while, and meanwhile the engine loads.
            from whisper_trt.cluster.front_end import FrontEnds
            from whisper_trt.engine.capacity import stream_capacity
            from whisper_trt.server.app import create_app
            from whisper_trt.transcription.runtime import Runtime

            engines = group.wait_until_loaded()
            runtime = stack.enter_context(closing(Runtime.connect(engines, front_ends)))
            if not settings.max_clients:
                limit = share.stream_limit(stream_capacity(runtime.engine), runtime.stream_capacity)
                settings = replace(settings, max_clients=limit)
            self._watched: EngineGroup | FrontEnds = group
            if front_ends == 1:
                self._app: ASGIApp = create_app(runtime, settings)
            else:
                runtime.close()
                self._watched = stack.enter_context(closing(FrontEnds(group, engines, settings, front_ends)))
                self._watched.wait_until_ready()
                self._app = Relay(self._watched.address)
            self._children = stack.pop_all()
        logger.info("The replica is ready (front ends: %d, limit on streams: %d)", front_ends, settings.max_clients)
        share_interpreter()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return self._app

    async def check_health(self) -> None:
        """Ray replaces a replica for which this raises."""
        if fault := self._watched.fault:
            raise EngineError(str(fault))

    def __del__(self) -> None:
        """Ray calls it after the drain, and gives the GPU to another only afterwards."""
        self._children.close()
