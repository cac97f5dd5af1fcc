"""Wyoming's transport. An event is a line of JSON, which gives the lengths of any more JSON and of a payload."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.options import check_number
from whisper_trt.server.access.tokens import ANONYMOUS
from whisper_trt.server.fields import given, parse_object
from whisper_trt.server.live.codec import Frame
from whisper_trt.server.live.runner import ClientLeft, Runner
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.request_log import RequestRecord, logged
from whisper_trt.server.service import Service
from whisper_trt.server.settings import MEGABYTE
from whisper_trt.server.visit import Visit
from whisper_trt.server.wyoming.codec import WyomingCodec, info

_LONGEST_JSON_BYTES = MEGABYTE


def wyoming_protocol(service: Service) -> asyncio.Protocol:
    """For one connection. Wyoming has no keys, so whoever listens first calls `ServerSettings.check_wyoming`."""
    return asyncio.StreamReaderProtocol(asyncio.StreamReader(_LONGEST_JSON_BYTES), partial(_serve, service))


async def _serve(service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), logged(RequestRecord("wyoming", ANONYMOUS)) as record:
        codec = WyomingCodec(service.settings)
        await Runner(_Transport(service, reader, writer), codec, Visit(service, record)).run()
        if record.outcome in ("client_closed", "client_left") and not codec.owes_transcript:
            record.outcome = "ok"
            if not record.model:  # Home Assistant's `describe` is a health check.
                record.protocol = "other"


class _Transport:
    """It answers `describe` and `ping` itself, so that they need no place among the streams."""

    def __init__(self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._service, self._reader, self._writer = service, reader, writer
        self._frames = self._read_frames()

    async def open(self, *, admitted: bool) -> None:
        pass

    async def receive(self) -> Frame:
        with _noticing_departure():
            return await anext(self._frames)

    async def send(self, frame: Frame) -> None:
        assert isinstance(frame, str)
        with _noticing_departure():
            self._writer.write(frame.encode() + b"\n")
            await self._writer.drain()

    async def close(self, refusal: Refusal | None) -> None:
        """To close with audio unread would reset the connection, and the client might never read the error."""
        with suppress(OSError, RuntimeError):
            self._writer.write_eof()
            while refusal and await self._reader.read(MEGABYTE):
                pass

    async def _read_frames(self) -> AsyncIterator[Frame]:
        """Audio is bytes, after a frame with its format if that is new."""
        last_format = None
        while True:
            kind, data, payload = await self._read_event()
            if kind in ("transcribe", "audio-stop"):
                yield json.dumps({"type": kind, "data": data})
            elif kind in ("audio-start", "audio-chunk"):
                if (audio_format := {name: data.get(name) for name in ("rate", "width", "channels")}) != last_format:
                    yield json.dumps({"type": kind, "data": (last_format := audio_format)})
                if payload:
                    yield payload
            elif kind == "ping":
                await self.send(json.dumps({"type": "pong", "data": {"text": data.get("text")}}))
            elif kind == "describe":
                engines = self._service.runtime.engines.items()
                await self.send(json.dumps(info({name: list(each.checkpoint.languages) for name, each in engines})))
            await asyncio.sleep(0)  # Reading what is already buffered gives no other client a turn.

    async def _read_event(self) -> tuple[object, dict[str, Any], bytes]:
        try:
            line = await self._reader.readuntil()
        except asyncio.LimitOverrunError:
            raise Refusal(Cause.TOO_LARGE, f"An event's header is past {_LONGEST_JSON_BYTES} bytes.") from None
        if "type" not in (header := _parsed(line, "An event's header")):
            raise OptionError("An event's header has no type.")
        more = await self._read_part(header, "data_length", _LONGEST_JSON_BYTES)
        data = given("data", header.get("data")) | (given("data", _parsed(more, "An event's data")) if more else {})
        most = int(self._service.settings.max_frame_mb * MEGABYTE)
        return header["type"], data, await self._read_part(header, "payload_length", most)

    async def _read_part(self, header: dict[str, Any], name: str, most: int) -> bytes:
        check_number(name, length := header.get(name) or 0, 0, most, whole=True)
        return await self._reader.readexactly(length)


def _parsed(text: bytes, name: str) -> dict[str, Any]:
    try:
        return parse_object(text.decode(), name)
    except UnicodeDecodeError:
        raise OptionError(f"{name} must be JSON, in UTF-8.") from None


@contextmanager
def _noticing_departure() -> Iterator[None]:
    try:
        yield
    except asyncio.IncompleteReadError as error:
        raise ClientLeft(said_goodbye=not error.partial) from None
    except (OSError, RuntimeError) as error:  # The second: uvloop has closed the socket.
        raise ClientLeft(said_goodbye=False) from error
