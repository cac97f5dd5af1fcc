"""One sitting at a microphone: shows the text, keeps it in a file, and stops without losing the last words."""

import asyncio
import logging
import signal
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

from whisper_trt.clients.captions import Captions
from whisper_trt.clients.connection import LiveSegment
from whisper_trt.clients.microphone.device import Microphone
from whisper_trt.errors import WhisperTRTError
from whisper_trt.formats.saving import write_atomically
from whisper_trt.formats.writers import render
from whisper_trt.results import Transcript

logger = logging.getLogger(__name__)

_SAVE_INTERVAL_SECONDS = 10


async def dictate(microphone: Microphone, segments: AsyncGenerator[LiveSegment, None], output: Path | None) -> None:
    """However it ends, `output` gets all the text that came, with a partial that was never completed."""
    captions = Captions(lambda: microphone.level)
    heard: list[LiveSegment] = []
    save_at = 0.0
    try:
        with captions.shown(), _stopping_on_signals(microphone):
            async with aclosing(segments):
                async for segment in segments:
                    if heard and not heard[-1].completed:
                        heard.pop()
                    if segment.text:
                        heard.append(segment)
                    captions.add(segment)
                    if output and segment.completed and time.monotonic() >= save_at:
                        await asyncio.to_thread(_save, heard, microphone.seconds, output)
                        save_at = time.monotonic() + _SAVE_INTERVAL_SECONDS
        heard = [segment for segment in heard if segment.completed]  # The server withdrew any other.
    finally:
        microphone.stop()
        if output and microphone.seconds:  # A run that never recorded leaves an earlier file alone.
            _save(heard, microphone.seconds, output)


def _save(heard: list[LiveSegment], seconds: float, path: Path) -> None:
    transcript = Transcript(tuple(heard), heard[-1].language if heard else None, seconds)
    try:
        write_atomically(path, render(transcript, path.suffix[1:].lower()))
    except OSError as error:
        raise WhisperTRTError(f"{path} cannot be written: {error.strerror}.") from error


@contextmanager
def _stopping_on_signals(microphone: Microphone) -> Iterator[None]:
    """The first signal ends the recording, so that the server completes the last words. The second stops waiting."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    stopping = False

    def stop() -> None:
        nonlocal stopping
        if task and (stopping or not microphone.seconds):
            task.cancel()
        else:
            stopping = True
            microphone.stop()
            logger.info("Finishing the last words. Press Ctrl-C again to quit now.")

    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
