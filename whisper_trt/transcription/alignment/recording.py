"""Times a script on one recording."""

import asyncio
import math
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np

from whisper_trt.audio.samples import Samples, sanitize, to_samples
from whisper_trt.engine.requests import Outcome, Request, Result, Searches
from whisper_trt.errors import DecodingError
from whisper_trt.model import scripts
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment, Transcript, describe_losses
from whisper_trt.script import Script
from whisper_trt.transcription.alignment.forcing import GREEDY, Forcer, together
from whisper_trt.transcription.alignment.parts import check_match, matched_parts, results_of
from whisper_trt.transcription.files.channels import Cut
from whisper_trt.transcription.files.recording import FileTranscription
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import with_words
from whisper_trt.transcription.window.ladder import Run
from whisper_trt.transcription.window.reading import read_words

_STORED = np.dtype(np.float16)
_SHORTEST_BLANK = to_samples(4)
_BLANK_WINDOW = to_samples(15)  # Whisper gives up on a window that is mostly music.
_QUIET = 0.1  # Times the power of the whole recording.


class _StoredAudio:
    """It waits on disk while it is transcribed, so that any stretch can be heard again without decoding the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._energy, self.samples = file, 0.0, 0

    def storing(self, chunks: Generator[Samples, None, None]) -> Generator[Samples, None, None]:
        with closing(chunks):
            for chunk in map(sanitize, chunks):
                self._file.write(chunk.astype(_STORED).data)
                self._file.flush()
                self._energy += float(np.square(chunk).sum())
                self.samples += len(chunk)
                yield chunk

    def read(self, span: Span) -> Samples:
        data = os.pread(self._file.fileno(), span.length * _STORED.itemsize, span.start * _STORED.itemsize)
        return np.frombuffer(data, _STORED).astype(np.float32)

    def is_loud(self, span: Span) -> bool:
        return bool(self.read(span).var() > _QUIET * self._energy / self.samples)


def options_for(script: Script, options: TranscriptionOptions, known: Iterable[str]) -> TranscriptionOptions:
    """Letters other than Latin narrow the language. Hindi that was heard as Urdu would have no word that matches."""
    written = scripts.of_text("".join(line.text for line in script.lines))
    possible = [code for code in known if scripts.of_language(code) & written]
    is_narrowed = not options.language and written & ~(scripts.LATIN | scripts.ICELANDIC)
    return replace(options, word_timestamps=True, language=",".join(possible) if is_narrowed else options.language)


class ScriptAlignment(FileTranscription):
    """Its `transcript` is the script's."""

    def __init__(self, script: Script, run: Run, tokenizer: Tokenizer, *transcription: Any) -> None:
        super().__init__(*transcription)
        self._script, self._run, self._tokenizer = script, run, tokenizer
        self._speech: list[Span] = []

    async def transcript(self, on_progress: Callable[[float], None] = lambda seconds: None) -> Transcript:
        try:
            with tempfile.TemporaryFile() as file:
                audio = _StoredAudio(file)
                self._chunks = audio.storing(self._chunks)
                return await self._aligned(await super().transcript(on_progress), audio)
        except OSError as error:
            raise DecodingError(f"The audio cannot be kept in the temporary folder: {error.strerror}.") from error

    async def _aligned(self, heard: Transcript, audio: _StoredAudio) -> Transcript:
        for failure in (loss for loss in heard.losses if loss.kind == "failed"):  # Its lines would pass for unspoken.
            raise DecodingError(failure.description)
        parts, language = await self._in_thread(matched_parts, self._script, heard), heard.language
        if not all(part.is_said for part in parts if part.size) and (missed := await self._hear_blanks(heard, audio)):
            segments = sorted([*heard.segments, *missed], key=lambda segment: segment.start)
            fuller = replace(heard, segments=tuple(segments), language=(language := language or missed[0].language))
            parts = await self._in_thread(matched_parts, self._script, fuller)
        whole = Window((Span(0, audio.samples),), tuple(self._speech))
        forcer = Forcer(self._run, self._tokenizer, audio.read, whole, self._shared.window_semaphore)
        await forcer.judge(parts)
        await self._in_thread(check_match, parts, heard)
        await forcer.time(parts)
        segments, losses = await self._in_thread(results_of, parts, self._script)
        warnings = *self._report.warnings, *describe_losses(losses)
        return replace(heard, segments=tuple(segments), language=language, warnings=warnings, losses=tuple(losses))

    async def _hear_blanks(self, heard: Transcript, audio: _StoredAudio) -> list[Segment]:
        """The VAD misses singing. What the model invents for mere music does no harm, since no line matches it."""

        async def hear(span: Span) -> list[Segment]:
            async with self._shared.window_semaphore:
                request = Request(
                    audio=audio.read(span), options=GREEDY, language=heard.language, timestamps=False, align=True
                )
                language, result = await self._run(partial(_search_once, request, self._tokenizer.multilingual))
            words = read_words(self._tokenizer, Window((span,), speech=()), result)
            return [with_words(Segment(0, 0, "", language=language), words)] if words else []

        loud: list[Span] = await self._in_thread(list, filter(audio.is_loud, _blanks(heard)))
        return [segment for segments in await together(map(hear, loud)) for segment in segments]

    async def _submit(self, cut: Cut) -> Any:
        known = self._speech[-1].end if self._speech else 0  # Windows overlap where speech had to be cut.
        self._speech += [span.after(known) for span in cut.window.speech if span.end > known]
        return await super()._submit(cut)

    async def _in_thread(self, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
        return await asyncio.wrap_future(self._shared.threads.submit(function, *arguments))


def _blanks(heard: Transcript) -> Iterator[Span]:
    """The long stretches that have no text, each cut evenly into windows."""
    starts = [0, *(to_samples(segment.end) for segment in heard.segments)]
    ends = [*(to_samples(segment.start) for segment in heard.segments), to_samples(heard.duration)]
    for blank in map(Span, starts, ends):
        if blank.length >= _SHORTEST_BLANK:
            edges = (
                np.linspace(blank.start, blank.end, math.ceil(blank.length / _BLANK_WINDOW) + 1).astype(int).tolist()
            )
            yield from map(Span, edges, edges[1:])


def _search_once(request: Request, is_multilingual: bool) -> Searches[tuple[str, Result]]:
    """A plan. The ladder would spend all its retries on music."""
    language = request.language or ("" if is_multilingual else "en")
    if not language:
        language = next(iter((yield replace(request, align=False)).languages))
    return language, (yield replace(request, language=language))
