"""A load's connection to Deepgram's route, as a voice agent makes it."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect

from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.live_segments import LiveSegment

_QUERY = {"encoding": "linear16", "sample_rate": 16000, "interim_results": "true"}


class DeepgramConnection:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket, self.send = socket, socket.send

    async def end_audio(self) -> None:
        await self._socket.send(json.dumps({"type": "CloseStream"}))

    async def updates(self) -> AsyncIterator[list[LiveSegment]]:
        async for frame in self._socket:
            if (message := json.loads(frame))["type"] == "Results":
                text, start = message["channel"]["alternatives"][0]["transcript"], message["start"]
                yield [LiveSegment(start, start + message["duration"], f" {text}", completed=message["is_final"])]


@asynccontextmanager
async def open_deepgram(endpoint: Endpoint, options: Mapping[str, Any]) -> AsyncIterator[DeepgramConnection]:
    url = f"{endpoint.name}/v1/listen?{urlencode(_QUERY | dict(options))}"
    async with connect(url, compression=None, proxy=None) as socket:
        yield DeepgramConnection(socket)
