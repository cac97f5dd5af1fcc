"""One WebSocket connection in WhisperLive's protocol, from the client's side."""

import asyncio
import json
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from whisper_trt.audio.samples import Samples
from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.errors import ServerError, UnavailableError, UnusableServerError
from whisper_trt.clients.live_segments import LiveSegment, StreamReader
from whisper_trt.formats.subtitles import one_line

# WhisperLive needs each of these keys. A whisper-trt server passes over `model` if `default_model` is true.
_HANDSHAKE = {"language": None, "task": "transcribe", "model": "small", "use_vad": True}
_END_OF_AUDIO = b"END_OF_AUDIO"
_READY_SECONDS = 60  # WhisperLive may load a model first.


@dataclass(frozen=True)
class OptionChange:
    """New values for keys of the handshake. `answer` is the server's refusal, or None once it has agreed."""

    keys: Mapping[str, Any]
    answer: asyncio.Future[ServerError | None] = field(default_factory=asyncio.Future)

    @property
    def was_refused(self) -> bool:
        return self.answer.done() and self.answer.result() is not None


def to_pcm(samples: Samples) -> bytes:
    return (np.nan_to_num(samples, posinf=0, neginf=0) * 32768).round().clip(-32768, 32767).astype("<i2").tobytes()


class _WatchedConnection(ClientConnection):
    last_heard = 0.0

    def data_received(self, data: bytes) -> None:
        self.last_heard = time.monotonic()
        super().data_received(data)


@asynccontextmanager
async def open_connection(
    endpoint: Endpoint, options: Mapping[str, Any], reader: StreamReader | None = None
) -> AsyncIterator["LiveConnection"]:
    """Enters once the server is ready. `options` are keys of the handshake."""
    socket = await _connect(endpoint, "share" in options)
    try:
        connection = LiveConnection(socket, endpoint, reader or StreamReader(endpoint.name))
        await connection.begin(options)
        yield connection
    finally:
        # A closing handshake would queue behind audio that the server is holding back.
        socket.transport.abort()


async def _connect(endpoint: Endpoint, is_shared: bool) -> _WatchedConnection:
    try:
        # A server that holds the sender back reads no pings either, so an unanswered one proves nothing.
        # It still sends its own, and `_next_frame` listens for any sign of life.
        socket = await connect(
            endpoint.sharing_url if is_shared else endpoint.websocket_url,
            additional_headers=endpoint.headers,
            compression=None,
            ping_timeout=None,
            create_connection=_WatchedConnection,
        )
    except InvalidStatus as error:
        reason = bytes(error.response.body).decode(errors="replace") or error.response.reason_phrase
        raise endpoint.refusal(error.response.status_code, reason) from error
    except (OSError, InvalidHandshake) as error:
        raise endpoint.unreachable(error) from error
    assert isinstance(socket, _WatchedConnection)
    return socket


class LiveConnection:
    """One task may send while another reads `updates`, which is the one that reports a lost connection."""

    def __init__(self, socket: _WatchedConnection, endpoint: Endpoint, reader: StreamReader) -> None:
        self._socket, self._name, self._patience = socket, endpoint.name, endpoint.dead_after_seconds
        self._reader, self._endpoint = reader, endpoint
        self._unanswered: deque[OptionChange] = deque()
        self._ended = self.is_whisper_trt = False
        self.ready: dict[str, Any] = {}  # The server's answer to the handshake.

    async def begin(self, options: Mapping[str, Any]) -> None:
        self._reader.begin(options)
        usual: dict[str, Any] = {"uid": str(uuid.uuid4()), **_HANDSHAKE, "default_model": "model" not in options}
        if options.get("enable_diarization"):
            usual["voices"] = self._reader.voices
        await self.send(json.dumps({**usual, **options, "audio_format": "int16"}))
        try:
            async with asyncio.timeout(_READY_SECONDS):
                while (ready := await self._receive()).get("message") != "SERVER_READY":
                    pass
        except ConnectionClosed as error:
            raise UnavailableError(f"{self._name} closed the connection before it was ready ({error}).") from error
        except TimeoutError as error:
            raise UnavailableError(f"{self._name} was not ready after {_READY_SECONDS} s.") from error
        self.ready, self.is_whisper_trt = ready, "backends" in ready
        if not self.is_whisper_trt and (options.get("replace") or isinstance(options.get("hotwords"), list)):
            problem = "is not a whisper-trt server, so it takes no replacements, and hotwords only as a string"
            raise UnusableServerError(f"{self._name} {problem}.")
        if self.is_whisper_trt and options.get("enable_diarization") and not ready.get("speakers"):
            advice = "It must be started with `whisper-trt serve --speakers`."
            raise UnusableServerError(f"{self._name} does not tell voices apart. {advice}")
        if "model" in options and ready.get("model_substituted"):
            self._reader.warn(self._endpoint.substitution(options["model"], ready.get("model")))

    async def configure(self, change: OptionChange) -> None:
        """The answer is read by `updates`."""
        if self.is_whisper_trt:
            self._unanswered.append(change)
            await self.send(json.dumps({"type": "configure", **change.keys}))
        elif not change.answer.done():  # WhisperLive would take the frame for audio, and drop the connection.
            change.answer.set_result(ServerError(f"{self._name} is not a whisper-trt server, so it takes no changes."))

    async def send(self, frame: bytes | str) -> None:
        with suppress(ConnectionClosed):
            await self._socket.send(frame)

    async def end_audio(self) -> None:
        with suppress(ConnectionClosed):
            await self._socket.send(_END_OF_AUDIO)
            self._ended = True

    async def updates(self, on_progress: Callable[[float], None] | None = None) -> AsyncIterator[list[LiveSegment]]:
        """For each message of text, its newly completed segments and then its partial. Ends after the last words.

        `on_progress` is told the time in the stream before which no audio is needed again.
        """
        try:
            while True:
                message = await self._receive()
                self._reader.note_language(message)
                self._reader.note_voices(message.get("voices", []))
                if on_progress and isinstance(done_until := message.get("done_until"), int | float):
                    on_progress(self._reader.offset + done_until)
                if "segments" in message:
                    yield self._reader.news(message["segments"])
        except ConnectionClosed as error:
            if not (self._ended and error.rcvd and error.rcvd.code == 1000):
                raise UnavailableError(f"The connection to {self._name} was lost ({one_line(str(error))}).") from error

    async def _receive(self) -> dict[str, Any]:
        try:
            message = json.loads(await self._next_frame())
            status, detail = message.get("status"), one_line(str(message.get("message")))
        except (ValueError, AttributeError) as error:
            raise UnusableServerError(f"{self._name} does not speak WhisperLive's protocol.") from error
        reason = one_line(str(message.get("reason", "")))
        if status == "WAIT":
            raise UnavailableError(f"{self._name} has no room now, and answered WAIT. {reason}".strip())
        if status == "ERROR":
            kind = UnavailableError if message.get("code") == "engine_stopped" else ServerError  # It may be restarted.
            raise kind(f"{self._name} reported an error: {detail}")
        if "loss" in message:
            self._reader.note_loss(message["loss"])
        elif self._unanswered and detail == "CONFIGURED":
            self._answer(None)
        elif self._unanswered and status == "WARNING" and message.get("code") not in (None, "not_shared"):
            self._answer(ServerError(f"{self._name} refused the change: {detail}"))
        elif status == "WARNING":
            self._reader.warn(f"{self._name} warns: {detail}")
        if detail == "DISCONNECT":
            raise UnavailableError(f"{self._name} ended the stream. {reason}".strip())
        return message

    def _answer(self, refusal: ServerError | None) -> None:
        answer = self._unanswered.popleft().answer
        if not answer.done():
            answer.set_result(refusal)
        elif refusal:  # The caller was told that it holds, by the server before a reconnection.
            raise refusal

    async def _next_frame(self) -> str | bytes:
        began = time.monotonic()
        while (quiet := time.monotonic() - max(self._socket.last_heard, began)) < self._patience:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patience - quiet):
                    return await self._socket.recv()
        raise UnavailableError(f"Nothing has come from {self._name} for {self._patience:g} s, not even a ping.")
