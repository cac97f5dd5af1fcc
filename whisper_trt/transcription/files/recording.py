"""Transcribes one recording: its windows decode in parallel, and its segments come out in order."""

import asyncio
import itertools
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, replace
from typing import NamedTuple

from whisper_trt.audio.copies import CopiedChannels
from whisper_trt.audio.files.decoding import ReadingReport
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.audio.vad import SileroVad, VadState
from whisper_trt.engine.requests import FindVoices, Priority
from whisper_trt.errors import DecodingError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment, Transcript, describe_losses
from whisper_trt.speakers.naming import Enrol, KnownVoice
from whisper_trt.transcription.events import Lost, Text
from whisper_trt.transcription.files.channels import Cut, Excerpts, FileChannel, cut_channels
from whisper_trt.transcription.files.cutter import WindowCutter
from whisper_trt.transcription.files.speakers import ChannelSpeakers, label
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.seams import Stitcher, failure_of
from whisper_trt.transcription.window.finals import WindowText, WindowTranscriber

_MOST_WINDOWS_AHEAD = 256  # Of the reader of `events`.

_SPLIT_ADVICE = (
    'has different speech on its channels, which were mixed. If each is a speaker, turn on "split channels".'
)
_COPY_NOTE = "has the same sound on several channels or tracks. It was transcribed once, as one speaker."


class _Decoding(NamedTuple):
    channel: FileChannel
    window: Window
    text: "asyncio.Task[WindowText]"


_Queued = _Decoding | asyncio.Task[None] | float | Exception | None  # A task describes excerpts.


@dataclass(frozen=True)
class SharedByFiles:
    vad: SileroVad
    threads: Executor
    reader_semaphore: AbstractAsyncContextManager[None]  # A file holds it, and a child process, while it is read.
    window_semaphore: asyncio.Semaphore  # A window holds one, and up to 2 MB of audio, until it has been decoded.
    excerpts_semaphore: asyncio.Semaphore  # The excerpts of a chunk hold one until their voices have been found.
    find_voices: FindVoices
    enrol: Enrol


class FileTranscription:
    """Nothing happens until `events` or `transcript` is awaited. Cancelling either cancels the file's work."""

    def __init__(
        self,
        chunks: Generator[Samples, None, None],
        report: ReadingReport,
        name: str,
        options: TranscriptionOptions,
        new_transcriber: Callable[[], WindowTranscriber],
        shared: SharedByFiles,
    ) -> None:
        self._chunks, self._report, self._name = chunks, report, name
        self._options, self._new_transcriber, self._shared = options, new_transcriber, shared
        self._channels: list[FileChannel] = []
        self._copies = CopiedChannels()
        self._known: list[KnownVoice] = []
        self.losses: list[Loss] = []  # Those that have been given out.
        self._spoken: list[tuple[float, float]] = []
        self._forced_language = options.forced_language
        self._seconds_by_language: defaultdict[str | None, float] = defaultdict(float)
        self._believed_seconds: defaultdict[str | None, float] = defaultdict(float)  # Each times its probability.
        self._decoding: set[asyncio.Task[WindowText]] = set()
        self._describing: set[asyncio.Task[None]] = set()
        self.position = 0.0  # The seconds of the recording whose text has been given out, or waits only for speakers.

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
        """Complete once the events have ended."""
        advice = [f"{self._name} {_SPLIT_ADVICE}"] * bool(
            self._spoken and self._report.balance.takes_turns(self._spoken)
        )
        advice += [f"{self._name} {_COPY_NOTE}"] * self._copies.found
        about_file = self._report.warnings + (advice if self._spoken else self._report.if_no_speech)
        return about_file + describe_losses(self.losses)

    @property
    def channels(self) -> int:
        """That are transcribed apart."""
        return max(len(self._channels), 1)

    @property
    def duration(self) -> float:
        """Read so far, and so the whole length once the events have ended."""
        return self._channels[0].cutter.samples / SAMPLE_RATE if self._channels else 0.0

    @property
    def expected_duration(self) -> float:
        """Zero unless the file states its length."""
        return self._report.expected_seconds

    async def transcript(self, on_progress: Callable[[float], None] = lambda seconds: None) -> Transcript:
        async with aclosing(self.events(on_progress=on_progress)) as events:
            segments = tuple([event.segment async for event in events if isinstance(event, Text)])
        warnings, losses = tuple(self.warnings), tuple(self.losses)
        return Transcript(
            segments, self.languages[0], self.duration, warnings, self.language_probability, losses=losses
        )

    async def events(
        self, *, slow_start: bool = False, on_progress: Callable[[float], None] = lambda seconds: None
    ) -> AsyncGenerator[Text | Lost, None]:
        """To stop early, close the generator: `contextlib.aclosing` does. If failures leave no text, it raises.

        The windows of a batch finish together, which on a CPU may be after a minute. With `slow_start` the first goes
        alone, and more go at once as more are done, so that text keeps coming. With speakers, it all comes at the end,
        since a label depends on the whole recording. `position` and `on_progress` advance as usual.
        """
        unlabelled: list[Segment] = []
        failure, numbers = None, itertools.count()

        def event(result: Segment | Loss) -> Text | Lost:
            if isinstance(result, Segment):
                return Text(result, number=next(numbers), channel=result.channel or 0)
            self.losses.append(result)
            return Lost(result, number=next(numbers), channel=result.channel or 0)

        try:
            async with aclosing(self._in_order(slow_start)) as results:
                async for result in results:
                    on_progress(result.end)
                    if self._options.speakers and isinstance(result, Segment):
                        unlabelled.append(result)
                    else:
                        yield event(result)
        except Exception as error:  # It is raised after the text that came before it.
            failure = error
        if unlabelled:
            speakers = {channel.number: channel.speakers for channel in self._channels if channel.speakers}
            labelling = self._shared.threads.submit(
                label, unlabelled, speakers, self._known, self._options.word_timestamps
            )
            doubts = [loss for number, own in speakers.items() for loss in own.losses(number)]
            for labelled in (await asyncio.wrap_future(labelling), doubts):
                for result in labelled:
                    yield event(result)
        if failure:
            raise failure
        if not self._spoken and (failed := [loss for loss in self.losses if loss.kind == "failed"]):
            raise DecodingError(failed[0].reason)

    async def _in_order(self, slow_start: bool) -> AsyncGenerator[Segment | Loss, None]:
        queue: asyncio.Queue[_Queued] = asyncio.Queue(_MOST_WINDOWS_AHEAD)
        submitting = asyncio.create_task(self._submit_all(queue, slow_start))
        held: list[Segment | Loss] = []  # Another channel may still have text that starts before these.
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, asyncio.Task):
                    await item
                    self._describing.discard(item)
                    continue
                if isinstance(item, _Decoding):
                    held += await self._results_of(item)
                    if len(self._channels) > 1:
                        continue
                until = item if isinstance(item, float) else math.inf
                held.sort(key=lambda each: each.start)
                while held and held[0].start < until:
                    yield held.pop(0)
                if isinstance(item, Exception):
                    raise item
                reached = item.window.end / SAMPLE_RATE if isinstance(item, _Decoding) else item
                self.position = max(self.position, min(reached, self.duration))
        finally:
            for task in (submitting, *self._decoding, *self._describing):
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Only the first failure is reported.

    async def _results_of(self, decoding: _Decoding) -> list[Segment | Loss]:
        try:
            text = await decoding.text
        except DecodingError as error:
            text = WindowText((), {}, unheard=(failure_of(decoding.window, str(error)),))
        self._decoding.discard(decoding.text)
        segments, unheard = decoding.channel.stitcher.add(decoding.window, text.segments, text.unheard)
        for segment in segments:
            seconds, probability = segment.end - segment.start, text.language_probabilities[segment.language]
            self._seconds_by_language[segment.language] += seconds
            self._believed_seconds[segment.language] += seconds * probability
            self._spoken.append((segment.start, segment.end))
        number = decoding.channel.number
        results: list[Segment | Loss] = [*unheard, *segments]
        return results if number is None else [replace(each, channel=number) for each in results]

    async def _submit_all(self, queue: asyncio.Queue[_Queued], slow_start: bool) -> None:
        submitted, shared = 0, self._shared
        cuts = cut_channels(self._chunks, self._copies, self._channels, self._open_channel, shared.vad, shared.threads)
        try:
            async with shared.reader_semaphore, aclosing(cuts):
                self._known = await shared.enrol(self._options)
                async for cut in cuts:
                    if not isinstance(cut, Cut):
                        await queue.put(await self._describe(cut) if isinstance(cut, Excerpts) else cut)
                        continue
                    while slow_start and len(running := [t for t in self._decoding if not t.done()]) > submitted // 3:
                        await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    await queue.put(await self._submit(cut))
                    submitted += 1
        except Exception as error:  # Raised by `events`, after the text that came before it.
            await queue.put(error)
        else:
            await queue.put(None)

    async def _submit(self, cut: Cut) -> _Decoding:
        await self._shared.window_semaphore.acquire()
        text = asyncio.create_task(cut.channel.transcriber.final(cut.window, cut.audio, Priority.FILE))
        text.add_done_callback(lambda _: self._shared.window_semaphore.release())
        self._decoding.add(text)
        return _Decoding(cut.channel, cut.window, text)

    async def _describe(self, cut: Excerpts) -> asyncio.Task[None]:
        await self._shared.excerpts_semaphore.acquire()
        task = asyncio.create_task(cut.speakers.describe(cut.excerpts))
        task.add_done_callback(lambda _: self._shared.excerpts_semaphore.release())
        self._describing.add(task)
        return task

    def _open_channel(self, number: int) -> FileChannel:
        options = self._options
        transcriber = self._new_transcriber()
        cutter, stitcher = WindowCutter(options.vad_threshold), Stitcher(transcriber.tokenizer, options)
        speakers = ChannelSpeakers(options, self._shared.find_voices) if options.speakers else None
        return FileChannel(
            number if options.split_channels else None, VadState(), cutter, transcriber, stitcher, speakers
        )
