"""Turns whatever a caller gives as live audio into short chunks at 16 kHz."""

import asyncio
import itertools
import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator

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
    resamplers: list[av.AudioResampler] = []  # One for each channel that is kept.
    floats = FloatCheck("The audio", sample_rate)

    def resample(frames: Iterable[av.AudioFrame | None]) -> Iterator[Samples]:
        for pieces in zip(*map(av.AudioResampler.resample, resamplers, frames), strict=True):
            channels = [piece.to_ndarray()[0].astype(np.float32, copy=False) for piece in pieces]
            yield np.stack(channels, axis=1) if split else channels[0]

    async for chunk in audio if isinstance(audio, AsyncIterable) else _without_blocking(audio):
        _check(chunk)
        for start in range(0, len(chunk), sample_rate):
            planes = _planes(chunk[start : start + sample_rate], floats)
            planes = planes if split else mix_to_mono(planes)[None]
            resamplers = resamplers or [av.AudioResampler("flt", "mono", SAMPLE_RATE) for _ in planes]
            if len(planes) != len(resamplers):
                raise AudioError(f"The audio cannot be split: it has {len(planes)} channels, after {len(resamplers)}.")
            for samples in resample([_frame(plane, sample_rate) for plane in planes]):
                yield samples
    for samples in resample(itertools.repeat(None)):
        yield samples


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
    shaped = chunk.ndim == 1 or (chunk.ndim == 2 and 0 < chunk.shape[1] <= MOST_CHANNELS)
    if not shaped or not (chunk.dtype.kind == "f" or chunk.dtype == np.int16):
        raise AudioError(f"{expected}. This one has the shape {chunk.shape} and the type {chunk.dtype}.")


def _planes(chunk: np.ndarray, floats: FloatCheck) -> Samples:
    """[channels, samples]"""
    scaled = chunk.astype(np.float32) / np.float32(32768 if chunk.dtype == np.int16 else 1)
    floats.check(scaled)
    return sanitize(scaled).reshape(len(chunk), -1).T


def _frame(samples: Samples, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
    frame.sample_rate = sample_rate
    return frame
