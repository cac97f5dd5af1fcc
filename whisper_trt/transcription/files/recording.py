"""Transcribes one recording: its windows decode in parallel, and its segments come out in order."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Executor, Future
from contextlib import aclosing
from dataclasses import dataclass

import numpy as np

from whisper_trt.audio.decoding import ReadingReport
from whisper_trt.audio.samples import SAMPLE_RATE, Samples, sanitize
from whisper_trt.audio.vad import Frames, SileroVad, VadState
from whisper_trt.engine.requests import Priority
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment, Transcript
from whisper_trt.transcription.files.cutter import WindowCutter
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.seams import Stitcher
from whisper_trt.transcription.window.transcriber import WindowText, WindowTranscriber

_MOST_WINDOWS_AHEAD = 256  # Of the reader of `segments`.

_CHUNKS_JOINED = 3  # Every call into numpy or torch hands the interpreter's lock to another thread, which takes time.
_CHUNKS_AHEAD = 1  # Of the one that is being cut, beside those that are being read and described.

_Described = tuple[Samples, Frames, "Future[Samples]"]
_Decoded = tuple[Window, "asyncio.Task[WindowText]"]


@dataclass(frozen=True)
class SharedByFiles:
    vad: SileroVad
    threads: Executor
    reader_semaphore: asyncio.Semaphore  # A file holds one, and a child process, until it has been read to its end.
    window_semaphore: asyncio.Semaphore  # A window holds one, and up to 2 MB of audio, until it has been decoded.


class FileTranscription:
    """Nothing happens until `segments` or `transcript` is awaited. Cancelling either cancels the file's work."""

    def __init__(
        self,
        chunks: Generator[Samples, None, None],
        report: ReadingReport,
        options: TranscriptionOptions,
        transcriber: WindowTranscriber,
        shared: SharedByFiles,
    ) -> None:
        self._chunks, self._transcriber, self._shared = chunks, transcriber, shared
        self._report = report
        self._cutter = WindowCutter(options.vad_threshold)
        self._stitcher = Stitcher(options.word_timestamps)
        self._forced_language = options.forced_language
        self._seconds_by_language: defaultdict[str | None, float] = defaultdict(float)
        self._believed_seconds: defaultdict[str | None, float] = defaultdict(float)  # Each times its probability.
        self._decoding: set[asyncio.Task[WindowText]] = set()
        self.position = 0.0  # The seconds of the recording whose text has been given out.

    @property
    def languages(self) -> list[str | None]:
        """The one that has been spoken longest comes first."""
        seconds = self._seconds_by_language
        return sorted(seconds, key=seconds.__getitem__, reverse=True) or [self._forced_language]

    @property
    def language_probability(self) -> float | None:
        """Of the first of `languages`, averaged over the time in which it was spoken."""
        if seconds := self._seconds_by_language.get(language := self.languages[0]):
            return self._believed_seconds[language] / seconds
        return 1.0 if language else None

    @property
    def warnings(self) -> list[str]:
        """Complete once the segments have ended."""
        return self._report.warnings + ([] if self._seconds_by_language else self._report.if_no_speech)

    @property
    def duration(self) -> float:
        """Read so far, and so the whole length once the segments have ended."""
        return self._cutter.samples / SAMPLE_RATE

    async def transcript(self, on_progress: Callable[[float], None] = lambda seconds: None) -> Transcript:
        done = []
        async with aclosing(self.segments()) as segments:
            async for segment in segments:
                done.append(segment)
                on_progress(segment.end)
        return Transcript(
            tuple(done), self.languages[0], self.duration, tuple(self.warnings), self.language_probability
        )

    async def segments(self) -> AsyncGenerator[Segment, None]:
        """To stop early, close the generator: `contextlib.aclosing` does."""
        queue: asyncio.Queue[_Decoded | Exception | None] = asyncio.Queue(_MOST_WINDOWS_AHEAD)
        submitting = asyncio.create_task(self._submit_all(queue))
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                window, decoding = item
                text = await decoding
                self._decoding.discard(decoding)
                for segment in self._stitcher.add(window, text.segments):
                    seconds, probability = (
                        segment.end - segment.start,
                        text.language_probabilities[segment.language or ""],
                    )
                    self._seconds_by_language[segment.language] += seconds
                    self._believed_seconds[segment.language] += seconds * probability
                    yield segment
                self.position = window.end / SAMPLE_RATE
            self.position = self.duration
        finally:
            for task in (submitting, *self._decoding):
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Only the first failure is reported.

    async def _submit_all(self, queue: "asyncio.Queue[_Decoded | Exception | None]") -> None:
        try:
            async with self._shared.reader_semaphore, aclosing(self._windows()) as windows:
                async for window, audio in windows:
                    await queue.put((window, await self._submit(window, audio)))
        except Exception as error:  # Raised by `segments`, after the text that came before it.
            await queue.put(error)
        else:
            await queue.put(None)

    async def _submit(self, window: Window, audio: Samples) -> "asyncio.Task[WindowText]":
        await self._shared.window_semaphore.acquire()
        decoding = asyncio.create_task(self._transcriber.final(window, audio, Priority.FILE))
        decoding.add_done_callback(lambda _: self._shared.window_semaphore.release())
        self._decoding.add(decoding)
        return decoding

    async def _windows(self) -> AsyncGenerator[tuple[Window, Samples], None]:
        """One thread reads on, others describe the chunks that it has read, and one more judges and cuts them."""
        vad, threads, state = self._shared.vad, self._shared.threads, VadState()
        sizes = itertools.chain([1], itertools.repeat(_CHUNKS_JOINED))  # The first text should not wait.
        described: asyncio.Queue[_Described | None] = asyncio.Queue(_CHUNKS_AHEAD)

        def read_on() -> _Described | None:
            if not (parts := list(itertools.islice(self._chunks, next(sizes)))):
                return None
            frames = vad.prepare([(state, chunk := sanitize(np.concatenate(parts)))])
            return chunk, frames, threads.submit(vad.describe, frames)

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
                reading.add_done_callback(lambda _: self._chunks.close())  # A generator cannot be closed as it runs.
            await described.put(None)

        def cut(chunk: Samples, frames: Frames, features: Samples) -> list[tuple[Window, Samples]]:
            return self._cutter.push(chunk, vad.judge(frames, features)[0])

        reader = asyncio.create_task(read_all())
        try:
            while item := await described.get():
                cutting = threads.submit(cut, item[0], item[1], await asyncio.wrap_future(item[2]))
                for window in await asyncio.wrap_future(cutting):
                    yield window
            await reader
            for window in self._cutter.finish():
                yield window
        finally:
            if not reader.cancel() and not reader.cancelled():
                reader.exception()
