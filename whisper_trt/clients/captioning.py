"""Captions a live source: shows the text, keeps it in a file, and stops without losing the last words."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Protocol

from whisper_trt.clients.captions import Captions
from whisper_trt.clients.live_segments import LiveSegment
from whisper_trt.clients.streams import AsyncStream
from whisper_trt.errors import IncompleteError, WhisperTRTError
from whisper_trt.formats.saving import save
from whisper_trt.formats.writers import labelled_line
from whisper_trt.options import CueLayout
from whisper_trt.results import Transcript

logger = logging.getLogger(__name__)

_SAVE_INTERVAL_SECONDS = 10


class CaptionSource(Protocol):
    seconds: float  # Of audio so far.
    warnings: list[str]

    def stop(self) -> None: ...


async def caption(
    source: CaptionSource,
    segments: AsyncStream,
    output: Path | None,
    layout: CueLayout,
    level: Callable[[], float] | None = None,
) -> bool:
    """However it ends, `output` gets all the text that came, even a partial. True if a signal ended the audio."""
    captions = Captions(level)
    heard: list[LiveSegment] = []
    partials: dict[int | None, LiveSegment] = {}  # By channel.
    save_at, ending = 0.0, ["Not finished."]

    def transcript() -> Transcript:
        text = (*heard, *sorted(partials.values(), key=lambda partial: partial.start))
        warnings = (*source.warnings, *segments.warnings, *ending)
        return Transcript(text, text[-1].language if text else None, source.seconds, warnings, losses=segments.losses)

    try:
        with captions.shown(), _stopping_on_signals(source) as stopping:
            async with aclosing(segments):
                async for segment in segments:
                    partials.pop(segment.channel, None)
                    if segment.text and not segment.completed:
                        partials[segment.channel] = segment
                    elif segment.text and output:
                        heard.append(segment)
                    captions.add(segment)
                    if output and segment.completed and time.monotonic() >= save_at:
                        await asyncio.to_thread(save, transcript(), output, layout)
                        save_at = time.monotonic() + _SAVE_INTERVAL_SECONDS
        partials, ending = {}, []  # The server withdrew them.
    except IncompleteError:  # It comes after the last words.
        partials, ending = {}, []
        raise
    except WhisperTRTError as error:
        ending = [f"Not finished: {error}"]
        raise
    finally:
        source.stop()
        for partial in partials.values():  # It may be a long sentence, and the display has wiped it.
            logger.warning("Never completed, from %.1f s: %s", partial.start, labelled_line(partial))
        if output and source.seconds:  # A run that had no audio leaves an earlier file alone.
            save(transcript(), output, layout)
    return stopping.is_set()


@contextmanager
def _stopping_on_signals(source: CaptionSource) -> Iterator[asyncio.Event]:
    """The first signal ends the audio, so that the server completes the last words. The second stops waiting."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    stopping = asyncio.Event()

    def stop() -> None:
        if task and (stopping.is_set() or not source.seconds):
            task.cancel()
        else:
            stopping.set()
            source.stop()
            logger.info("Finishing the last words. Press Ctrl-C again to quit now.")

    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop)) for number in numbers]
    try:
        yield stopping
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
