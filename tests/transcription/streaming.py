"""Runs a live stream to its end, with no server."""

import asyncio

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.events import Text
from whisper_trt.transcription.live.commands import Audio, End
from whisper_trt.transcription.recognizer import Recognizer


def chunked(audio, seconds=0.25):
    return (audio[start : start + to_samples(seconds)] for start in range(0, len(audio), to_samples(seconds)))


def stream_events(model, chunks, speed=None, settings=None, **options):
    """`speed` is in times real time. None sends as fast as the stream takes it."""

    async def feed(stream):
        for chunk in chunks:
            await stream.send(Audio(chunk))
            await asyncio.sleep(len(chunk) / SAMPLE_RATE / speed if speed else 0)
        await stream.send(End())

    async def run():
        async with Recognizer(model).open_session(TranscriptionOptions(**options), settings) as stream:
            feeding = asyncio.create_task(feed(stream))
            events = [event async for event in stream.events()]
            await feeding
            return events

    return asyncio.run(run())


def completed(events):
    return [event.segment for event in events if isinstance(event, Text)]


def text_of(segments):
    return "".join(segment.text for segment in segments).strip()


def transcribe(model, audio, **options):
    async def run():
        return await Recognizer(model).open_file(audio, TranscriptionOptions(**options)).transcript()

    return asyncio.run(run())
