"""Speaks to a server from many clients at real time, and records what each one hears and when."""

import asyncio
import gc
import itertools
import math
import multiprocessing
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractAsyncContextManager, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from whisper_trt.audio.files.decoding import CHUNK_SAMPLES, read_chunks
from whisper_trt.audio.samples import Samples, to_samples
from whisper_trt.clients.connection import LiveConnection, open_connection, to_pcm
from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.errors import ServerError
from whisper_trt.clients.live_segments import LiveSegment

FRAME_SECONDS = 0.1
_FRAME_BYTES = 2 * to_samples(FRAME_SECONDS)
_SILENT_FRAME = bytes(_FRAME_BYTES)
_FRAMES_BETWEEN_CLIPS = 10
_SHORTEST_SHARE_SECONDS = 10
_STREAMS_A_PROCESS = 150
# Its multiples spread evenly for any count, and do not line the streams' frames up as equal steps would.
_GOLDEN_RATIO = (5**0.5 - 1) / 2

Interval = tuple[float, float]


@dataclass(frozen=True)
class Clip:
    audio: Samples
    speech: Sequence[Interval] = ()  # In seconds, in order.
    text: str = ""


@dataclass(frozen=True)
class Message:
    time: float
    segments: Sequence[LiveSegment]  # The newly completed ones, then any partial.


@dataclass
class StreamRecord:
    """Times are on the stream's own clock, on which each sample is spoken at its time in the audio."""

    speech: list[Interval] = field(default_factory=list)
    reference: str = ""
    admitted: bool = False
    error: str | None = None  # Why it was refused, or why it did not end normally.
    messages: list[Message] = field(default_factory=list)
    sent_at: list[float] = field(default_factory=list)  # For each frame.
    lateness: list[float] = field(default_factory=list)  # For each frame: the generator's fault, not the server's.

    @property
    def completed(self) -> list[LiveSegment]:
        return [segment for message in self.messages for segment in message.segments if segment.completed]

    @property
    def text(self) -> str:
        """With the last partial, if the server never completed it."""
        last = self.messages[-1].segments if self.messages else ()
        return "".join(s.text for s in (*self.completed, *(s for s in last if not s.completed))).strip()


def clip_from_files(paths: Sequence[str], seconds: float) -> Clip:
    """`seconds` of audio, in which each file has at most an equal share. They repeat if they are too short."""
    share = to_samples(max(seconds / len(paths), _SHORTEST_SHARE_SECONDS))
    parts = []
    for path in paths:
        with closing(read_chunks(path)) as chunks:
            opening = np.concatenate([np.empty(0, np.float32), *itertools.islice(chunks, share // CHUNK_SAMPLES + 1)])
        parts += [opening[:share], np.zeros(to_samples(_FRAMES_BETWEEN_CLIPS * FRAME_SECONDS), np.float32)]
    return Clip(np.resize(np.concatenate(parts), to_samples(seconds)))


def run_load(url: str, clips: Sequence[Clip], streams: int, seconds: float, **settings: Any) -> list[StreamRecord]:
    """`run_streams`, in as many processes as it takes to keep time."""
    processes = min(math.ceil(streams / _STREAMS_A_PROCESS), os.cpu_count() or 1)
    shares = [range(first, streams, processes) for first in range(processes)]
    run = partial(_run_share, url, clips, seconds, settings)
    if processes == 1:
        return run(shares[0])
    with ProcessPoolExecutor(processes, mp_context=multiprocessing.get_context("spawn")) as pool:
        return [record for records in pool.map(run, shares) for record in records]


def _run_share(
    url: str, clips: Sequence[Clip], seconds: float, settings: dict[str, Any], share: range
) -> list[StreamRecord]:
    gc.disable()  # Walking the records would hold every stream up, and they are all kept anyway.
    try:
        return asyncio.run(run_streams(url, clips, share, seconds, **settings))
    finally:
        gc.enable()


async def run_streams(
    url: str,
    clips: Sequence[Clip],
    streams: int | range,
    seconds: float,
    *,
    api_key: str | None = None,
    handshake: Mapping[str, Any] | None = None,
    stagger_seconds: float = 5.0,
    trailing_seconds: float = 2.0,
    patience_seconds: float = 30.0,
    connect: Callable[[Endpoint, Mapping[str, Any]], AbstractAsyncContextManager[Any]] = open_connection,
) -> list[StreamRecord]:
    """Stream `n` speaks whole clips from clip `n` on, a second apart, for as near to `seconds` as they allow.

    The starts are spread over `stagger_seconds`. Each stream ends with `trailing_seconds` of silence, then the end
    marker, and is given up `patience_seconds` after that was due.
    """
    endpoint = Endpoint(url, api_key)
    framed = [(clip, _frames(clip.audio)) for clip in clips]

    async def run(index: int, record: StreamRecord, frames: list[bytes]) -> None:
        frames += [_SILENT_FRAME] * round(trailing_seconds / FRAME_SECONDS)
        await asyncio.sleep(index * _GOLDEN_RATIO % 1 * stagger_seconds)
        try:
            async with connect(endpoint, handshake or {}) as connection:
                record.admitted = True
                async with asyncio.timeout(len(frames) * FRAME_SECONDS + patience_seconds):
                    await _converse(connection, frames, record)
        except ServerError as error:
            record.error = str(error)
        except TimeoutError:
            record.error = f"The server had not finished {patience_seconds:g} s after the audio ended."

    scripts = {n: _script(framed, n, seconds) for n in (range(streams) if isinstance(streams, int) else streams)}
    await asyncio.gather(*(run(index, *script) for index, script in scripts.items()))
    return [record for record, _ in scripts.values()]


def _frames(audio: Samples) -> list[bytes]:
    pcm = to_pcm(audio)
    return [pcm[at : at + _FRAME_BYTES].ljust(_FRAME_BYTES, b"\0") for at in range(0, len(pcm), _FRAME_BYTES)]


def _script(framed: Sequence[tuple[Clip, list[bytes]]], first: int, seconds: float) -> tuple[StreamRecord, list[bytes]]:
    """The streams share each clip's frames, so that memory does not grow with their number."""
    record = StreamRecord()
    frames: list[bytes] = []
    for clip, own in itertools.islice(itertools.cycle(framed), first, None):
        if frames:
            if (len(frames) + (_FRAMES_BETWEEN_CLIPS + len(own)) / 2) * FRAME_SECONDS >= seconds:
                break
            frames += [_SILENT_FRAME] * _FRAMES_BETWEEN_CLIPS
        offset = len(frames) * FRAME_SECONDS
        record.speech += [(offset + start, offset + end) for start, end in clip.speech]
        record.reference = f"{record.reference} {clip.text}".strip()
        frames += own or [_SILENT_FRAME]
    return record, frames


async def _converse(connection: LiveConnection, frames: Sequence[bytes], record: StreamRecord) -> None:
    began = time.monotonic()
    speaking = asyncio.create_task(_speak(connection, frames, record, began))
    try:
        async for segments in connection.updates():
            record.messages.append(Message(time.monotonic() - began, segments))
    finally:
        speaking.cancel()


async def _speak(connection: LiveConnection, frames: Sequence[bytes], record: StreamRecord, began: float) -> None:
    now = held = 0.0
    for count, frame in enumerate(frames, start=1):
        due = count * FRAME_SECONDS  # A microphone gives a frame once its last sample has been spoken.
        await asyncio.sleep(due - now)
        sent = time.monotonic() - began
        record.sent_at.append(sent)
        record.lateness.append(max(sent - max(due, held), 0))
        await connection.send(frame)
        now = time.monotonic() - began
        if now - sent > FRAME_SECONDS:
            held = now
    await connection.end_audio()
