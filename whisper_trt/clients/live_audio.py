"""Turns whatever a caller gives as live audio into short chunks of 16 kHz mono."""

import asyncio
import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable

import av
import numpy as np

from whisper_trt.audio.decoding import read_chunks
from whisper_trt.audio.mislabelled import FloatCheck
from whisper_trt.audio.samples import SAMPLE_RATE, Samples, mix_to_mono, sanitize, to_samples
from whisper_trt.errors import AudioError

LiveAudio = str | os.PathLike[str] | np.ndarray | Iterable[np.ndarray] | AsyncIterable[np.ndarray]

_MOST_CHANNELS = 8
_PACED_FRAME = to_samples(0.1)


async def live_chunks(
    audio: LiveAudio, sample_rate: int = SAMPLE_RATE, track: int | None = None
) -> AsyncIterator[Samples]:
    """`sample_rate` is that of arrays. A file states its own, and `track` is for a file."""
    if isinstance(audio, str | os.PathLike):
        audio, sample_rate = read_chunks(audio, track=track), SAMPLE_RATE
    elif isinstance(audio, np.ndarray):
        audio = [audio]
    resampler, floats = av.AudioResampler("flt", "mono", SAMPLE_RATE), FloatCheck("The audio", sample_rate)
    async for chunk in audio if isinstance(audio, AsyncIterable) else _without_blocking(audio):
        _check(chunk)
        for start in range(0, len(chunk), sample_rate):
            frame = av.AudioFrame.from_ndarray(_mono(chunk[start : start + sample_rate], floats)[None], "flt", "mono")
            frame.sample_rate = sample_rate
            for resampled in resampler.resample(frame):
                yield _samples(resampled)
    for resampled in resampler.resample(None):
        yield _samples(resampled)


async def at_real_time(chunks: AsyncIterable[Samples]) -> AsyncIterator[Samples]:
    due = time.monotonic()
    async for chunk in chunks:
        for start in range(0, len(chunk), _PACED_FRAME):
            frame = chunk[start : start + _PACED_FRAME]
            due += len(frame) / SAMPLE_RATE
            await asyncio.sleep(due - time.monotonic())
            yield frame


async def _without_blocking(chunks: Iterable[np.ndarray]) -> AsyncIterator[np.ndarray]:
    remaining, end = iter(chunks), np.empty(0)
    while (chunk := await asyncio.to_thread(next, remaining, end)) is not end:
        yield chunk


def _check(chunk: object) -> None:
    expected = "Live audio comes in numpy arrays of floats or int16, shaped (samples,) or (samples, channels)"
    if not isinstance(chunk, np.ndarray):
        raise AudioError(f"{expected}, not as {type(chunk).__name__}.")
    shaped = chunk.ndim == 1 or (chunk.ndim == 2 and 0 < chunk.shape[1] <= _MOST_CHANNELS)
    if not shaped or not (chunk.dtype.kind == "f" or chunk.dtype == np.int16):
        raise AudioError(f"{expected}. This one has the shape {chunk.shape} and the type {chunk.dtype}.")


def _mono(chunk: np.ndarray, floats: FloatCheck) -> Samples:
    scaled = chunk.astype(np.float32) / np.float32(32768 if chunk.dtype == np.int16 else 1)
    floats.check(scaled)
    return mix_to_mono(sanitize(scaled).reshape(len(chunk), -1).T)


def _samples(frame: av.AudioFrame) -> Samples:
    return frame.to_ndarray()[0].astype(np.float32, copy=False)
