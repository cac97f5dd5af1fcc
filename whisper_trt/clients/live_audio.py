"""Turns whatever a caller gives as live audio into short chunks at 16 kHz."""

import asyncio
import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from functools import partial

import anyio.to_thread
import av
import numpy as np

from whisper_trt.audio.files.decoding import read_chunks
from whisper_trt.audio.mislabelled import FloatCheck
from whisper_trt.audio.samples import MOST_CHANNELS, SAMPLE_RATE, Samples, mix_to_mono, sanitize, to_samples
from whisper_trt.errors import AudioError

LiveAudio = str | os.PathLike[str] | np.ndarray | Iterable[np.ndarray] | AsyncIterable[np.ndarray]

_PACED_FRAME = to_samples(0.1)


async def live_chunks(
    audio: LiveAudio, sample_rate: int = SAMPLE_RATE, track: int | None = None, split: bool = False
) -> AsyncIterator[Samples]:
    """`sample_rate` is that of arrays. A file states its own, and `track` is for a file."""
    if isinstance(audio, str | os.PathLike):
        audio, sample_rate = read_chunks(audio, track=track, split=split), SAMPLE_RATE
    elif isinstance(audio, np.ndarray):
        audio = [audio]
    resampler, floats, channels = av.AudioResampler(rate=SAMPLE_RATE), FloatCheck("The audio", sample_rate), 0

    def resample(frame: av.AudioFrame | None) -> Iterator[Samples]:
        for piece in resampler.resample(frame):
            yield piece.to_ndarray().astype(np.float32, copy=False).reshape((-1, channels) if split else -1)

    async for chunk in audio if isinstance(audio, AsyncIterable) else _without_blocking(audio):
        _check(chunk)
        for start in range(0, len(chunk), sample_rate):
            scaled = chunk[start : start + sample_rate].astype(np.float32)
            scaled /= 32768 if chunk.dtype == np.int16 else 1
            floats.check(scaled)
            samples = sanitize(scaled).reshape(len(scaled), -1)  # [samples, channels]
            samples = samples if split else mix_to_mono(samples.T)[:, None]
            if samples.shape[1] != (channels := channels or samples.shape[1]):
                raise AudioError(f"The audio cannot be split: it has {samples.shape[1]} channels, after {channels}.")
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples).reshape(1, -1), "flt", f"{channels}c")
            frame.sample_rate = sample_rate
            for resampled in resample(frame):
                yield resampled
    for resampled in resample(None):
        yield resampled


async def at_real_time(chunks: AsyncIterable[Samples]) -> AsyncIterator[Samples]:
    due = time.monotonic()
    async for chunk in chunks:
        for start in range(0, len(chunk), _PACED_FRAME):
            frame = chunk[start : start + _PACED_FRAME]
            due += len(frame) / SAMPLE_RATE
            await asyncio.sleep(due - time.monotonic())
            yield frame


async def _without_blocking(chunks: Iterable[np.ndarray]) -> AsyncIterator[np.ndarray]:
    """Closing the stream does not wait for a source that is blocked."""
    read, own_thread = partial(next, iter(chunks), end := np.empty(0)), anyio.CapacityLimiter(1)
    while (chunk := await anyio.to_thread.run_sync(read, abandon_on_cancel=True, limiter=own_thread)) is not end:
        yield chunk


def _check(chunk: object) -> None:
    expected = "Live audio comes in numpy arrays of floats or int16, shaped (samples,) or (samples, channels)"
    if not isinstance(chunk, np.ndarray):
        raise AudioError(f"{expected}, not as {type(chunk).__name__}.")
    shaped = chunk.ndim == 1 or (chunk.ndim == 2 and 0 < chunk.shape[1] <= MOST_CHANNELS)
    if not shaped or not (chunk.dtype.kind == "f" or chunk.dtype == np.int16):
        raise AudioError(f"{expected}. This one has the shape {chunk.shape} and the type {chunk.dtype}.")
