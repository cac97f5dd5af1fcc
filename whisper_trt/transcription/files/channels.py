"""Reads a recording, detects its speech, and cuts each channel into the pieces that the engine takes."""

import asyncio
import itertools
import math
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whisper_trt.audio.copies import CopiedChannels
from whisper_trt.audio.samples import SAMPLE_RATE, Samples, each_channel, sanitize
from whisper_trt.audio.vad import Frames, SileroVad, VadState
from whisper_trt.transcription.files.cutter import WindowCutter
from whisper_trt.transcription.files.speakers import ChannelSpeakers, PlacedExcerpt
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.seams import Stitcher
from whisper_trt.transcription.window.finals import WindowTranscriber

_CHUNKS_JOINED = 3  # Every call into numpy or torch hands the interpreter's lock to another thread, which takes time.
_CHUNKS_AHEAD = 1  # Of the one that is being cut, beside those that are being read and described.

_Described = tuple[list[Samples], Frames, "Future[Samples]"]


@dataclass(frozen=True)
class FileChannel:
    number: int | None  # None for the mix of them all.
    vad_state: VadState
    cutter: WindowCutter
    transcriber: WindowTranscriber
    stitcher: Stitcher
    speakers: ChannelSpeakers | None


class Cut(NamedTuple):
    channel: FileChannel
    window: Window
    audio: Samples


class Excerpts(NamedTuple):
    speakers: ChannelSpeakers
    excerpts: list[PlacedExcerpt]


async def cut_channels(
    source: Generator[Samples, None, None],
    copies: CopiedChannels,
    channels: list[FileChannel],
    open_channel: Callable[[int], FileChannel],
    vad: SileroVad,
    threads: Executor,
) -> AsyncGenerator[Cut | Excerpts | float, None]:
    """Windows, and between them the time before which no later one starts. The first chunk fills `channels`.

    One thread reads on, others describe the chunks that it has read, and one more classifies and cuts them.
    """
    sizes = itertools.chain([1], itertools.repeat(_CHUNKS_JOINED))  # The first text should not wait.
    described: asyncio.Queue[_Described | None] = asyncio.Queue(_CHUNKS_AHEAD)

    def read_on() -> _Described | None:
        if not (parts := list(itertools.islice(source, next(sizes)))):
            return None
        chunks = each_channel(sanitize(np.concatenate([copies.silenced(part) for part in parts])))
        channels.extend(map(open_channel, range(len(channels), len(chunks))))
        frames = vad.prepare([(each.vad_state, chunk) for each, chunk in zip(channels, chunks, strict=True)])
        return chunks, frames, threads.submit(vad.describe, frames)

    async def read_all() -> None:
        reading = threads.submit(read_on)
        try:
            while item := await asyncio.wrap_future(reading):
                reading = threads.submit(read_on)
                await described.put(item)
        except Exception:
            await described.put(None)
            raise
        finally:
            reading.add_done_callback(lambda _: source.close())  # A generator cannot be closed as it runs.
        await described.put(None)

    def cut(chunks: list[Samples], frames: Frames, features: Samples) -> list[Cut | Excerpts]:
        cuts: list[Cut | Excerpts] = []
        for channel, chunk, speech in zip(channels, chunks, vad.classify(frames, features), strict=True):
            cuts += [Cut(channel, *each) for each in channel.cutter.push(chunk, speech)]
            if channel.speakers:
                cuts.append(Excerpts(channel.speakers, channel.speakers.push(chunk, speech)))
        return cuts

    reader = asyncio.create_task(read_all())
    try:
        while item := await described.get():
            cutting = threads.submit(cut, item[0], item[1], await asyncio.wrap_future(item[2]))
            for each in await asyncio.wrap_future(cutting):
                yield each
            yield min(channel.cutter.cut_until for channel in channels) / SAMPLE_RATE
        await reader
        for channel in channels:
            for window, audio in channel.cutter.finish():
                yield Cut(channel, window, audio)
            if channel.speakers:
                yield Excerpts(channel.speakers, channel.speakers.finish())
        yield math.inf
    finally:
        if not reader.cancel() and not reader.cancelled():
            reader.exception()
