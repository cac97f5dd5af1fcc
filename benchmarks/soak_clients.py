"""The clients of the soak test: a healthy one, and the ways in which others go wrong."""

import asyncio
import io
import json
import wave
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx
import numpy as np
from websockets.asyncio.client import ClientConnection, connect

from whisper_trt.audio.samples import SAMPLE_RATE, Samples

_FRAME = 4096
_PATIENCE = 120


@dataclass(frozen=True)
class Clients:
    """Each troublemaker raises AssertionError if the server does not answer it as documented."""

    url: str
    speech: Samples
    http: httpx.AsyncClient

    async def speak(self) -> str:
        async with self._stream() as websocket:
            for start in range(0, len(self.speech), _FRAME):
                await websocket.send(self.speech[start : start + _FRAME].tobytes())
                await asyncio.sleep(_FRAME / SAMPLE_RATE)
            await websocket.send(b"END_OF_AUDIO")
            segments = [segment async for message in websocket for segment in json.loads(message).get("segments", ())]
        return "".join({segment["start"]: segment["text"] for segment in segments if segment["completed"]}.values())

    async def connect_and_leave(self) -> None:
        async with self._connect() as websocket:
            websocket.transport.abort()

    async def abort_in_speech(self) -> None:
        async with self._stream() as websocket:
            await websocket.send(self.speech.tobytes())
            await asyncio.sleep(0.2)
            websocket.transport.abort()

    async def flood_and_never_read(self) -> None:
        async with self._stream() as websocket:
            websocket.transport.pause_reading()
            for _ in range(150 * SAMPLE_RATE // len(self.speech)):  # More than the server's buffer.
                await websocket.send(self.speech.tobytes())
            websocket.transport.abort()

    async def stall_before_handshake(self) -> None:
        async with self._connect() as websocket:
            await _expect(websocket, "timeout")

    async def stall_after_handshake(self) -> None:
        async with self._stream() as websocket:
            await _expect(websocket, "idle")

    async def send_bad_handshake(self) -> None:
        async with self._connect() as websocket:
            await websocket.send('{"uid": "soak", "language": "xx"}')
            await _expect(websocket, "invalid_request")

    async def send_bad_audio(self) -> None:
        async with self._stream() as websocket:
            await websocket.send(np.full(SAMPLE_RATE, np.nan, np.float32).tobytes() + b"\0")
            await websocket.send("not audio")
            await _expect(websocket, "invalid_request")

    async def send_bad_realtime_event(self) -> None:
        async with self._connect("/v1/realtime") as websocket:
            await websocket.recv()
            await websocket.send(json.dumps({"type": "input_audio_buffer.append", "audio": "AAAA" * 4000}))
            await websocket.send("{")
            assert json.loads(await websocket.recv())["error"]["code"] == "invalid_request"

    async def abort_in_a_container(self) -> None:
        async with self._connect("/v1/listen?vad_events=true") as websocket:
            await websocket.send(self._wav())
            assert json.loads(await websocket.recv())["type"] == "SpeechStarted"
            websocket.transport.abort()

    async def upload_nonsense(self) -> None:
        assert await self._upload(b"not audio" * 200_000) == 400

    async def upload_speech(self) -> None:
        assert await self._upload(self._wav()) == 200

    async def abandon_upload(self) -> None:
        uploading = asyncio.create_task(self._upload(self._wav()))
        await asyncio.wait([uploading], timeout=0.3)
        uploading.cancel()

    async def _upload(self, content: bytes) -> int:
        url = f"{self.url}/v1/audio/transcriptions"
        return (await self.http.post(url, files={"file": ("soak.wav", content)}, timeout=_PATIENCE)).status_code

    def _wav(self) -> bytes:
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            writer.writeframes((self.speech.clip(-1, 1) * 32767).astype("<i2").tobytes())
        return file.getvalue()

    def _connect(self, path: str = "/") -> connect:
        return connect("ws" + self.url.removeprefix("http") + path, max_queue=None, open_timeout=_PATIENCE, proxy=None)

    @asynccontextmanager
    async def _stream(self) -> AsyncIterator[ClientConnection]:
        async with asyncio.timeout(_PATIENCE), self._connect() as websocket:
            await websocket.send('{"uid": "soak", "language": "en"}')
            reply = json.loads(await websocket.recv())
            assert reply["message"] == "SERVER_READY", reply
            yield websocket


TROUBLES = (
    Clients.connect_and_leave,
    Clients.abort_in_speech,
    Clients.flood_and_never_read,
    Clients.stall_before_handshake,
    Clients.stall_after_handshake,
    Clients.send_bad_handshake,
    Clients.send_bad_audio,
    Clients.send_bad_realtime_event,
    Clients.abort_in_a_container,
    Clients.upload_nonsense,
    Clients.upload_speech,
    Clients.abandon_upload,
)


async def _expect(websocket: ClientConnection, code: str) -> None:
    reply = json.loads(await asyncio.wait_for(websocket.recv(), _PATIENCE))
    assert reply.get("code") == code, reply
