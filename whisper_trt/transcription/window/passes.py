"""Gets the whole text of one window in one language, however many passes through the engine that takes."""

import itertools
from dataclasses import replace

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.engine.requests import USUAL_MAX_TOKENS, Priority, Request
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Hypothesis
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import read_segments, without_loop
from whisper_trt.transcription.text.timing import place
from whisper_trt.transcription.window.fallback import (
    Decode,
    RetryBudget,
    Searches,
    run_searches,
    search_once,
    search_with_fallback,
)
from whisper_trt.transcription.window.guards import Attempt, compression_ratio, is_invented, is_repetitive
from whisper_trt.transcription.window.lead_in import LeadIn
from whisper_trt.transcription.window.omissions import Stretch, is_sparse, make_room, omissions
from whisper_trt.transcription.window.prompts import script_tokens

_LEAST_PROGRESS_SECONDS = 1.0
_SHORTEST_HALF_SECONDS = 2.0
_LONGEST_PHRASE = to_samples(12)
_SHORTEST_PAUSE = to_samples(0.5)


class WindowPasses:
    """The first pass over one window, and any further passes over its parts. They share one budget."""

    def __init__(
        self,
        decode: Decode,
        tokenizer: Tokenizer,
        options: TranscriptionOptions,
        prompt: tuple[int, ...],
        priority: Priority,
    ) -> None:
        self._decode, self._tokenizer, self._options = decode, tokenizer, options
        self._prompt, self._priority = prompt, priority
        self._budget = RetryBudget()

    def request(self, window: Window, audio: Samples, language: str | None) -> Request:
        def shows_trouble(hypothesis: Hypothesis) -> bool:
            repeats = hypothesis.ending == fields.LOOPING or is_repetitive(self._tokenizer.decode(hypothesis.tokens))
            return repeats or is_sparse(window, self._tokenizer, hypothesis.tokens)

        return Request(
            audio=audio,
            options=self._options,
            language=language,
            priority=self._priority,
            context=(*self._prompt, *script_tokens(self._tokenizer, self._options, language or "")),
            timestamps=not is_one_phrase(window),
            align=self._options.word_timestamps or len(window.pieces) > 1 or shows_trouble,
            # Short windows reserve less of the cache. Scripts that take a token for each byte reach 25 a second.
            max_tokens=min(32 + 25 * len(audio) // SAMPLE_RATE, USUAL_MAX_TOKENS),
        )

    def searches(self, window: Window, audio: Samples, language: str) -> Searches[Attempt]:
        """All that can be done with one encoding."""
        first = yield from search_once(self._tokenizer, self.request(window, audio, language))
        # Halves cure repetition better than sampling does, and sampling finds text for any noise in the end.
        if (first.repetitive and self._middle_pause(window)) or (window.doubtful and not self._prompt):
            return first
        bare_context = script_tokens(self._tokenizer, self._options, language)
        return (yield from search_with_fallback(self._tokenizer, first, bare_context, self._budget))

    async def transcribe(self, window: Window, audio: Samples, language: str) -> list[Segment]:
        return await self.complete(window, await run_searches(self._decode, self.searches(window, audio, language)))

    async def transcribe_after(self, lead_in: LeadIn, window: Window, audio: Samples, language: str) -> list[Segment]:
        """For a window that is one phrase. If the lead-in confuses the model, the window is transcribed alone."""
        if lead_in.language != language:
            return await self.transcribe(window, audio, language)
        if window.doubtful:  # After speech, the model finds words in anything. So the sound is first judged alone.
            if not await self.transcribe(window, audio, language):
                return []
            window = replace(window, speech=tuple(span._replace(doubt=0.0) for span in window.speech))
        request = self.request(window, audio, language)
        led = await run_searches(self._decode, search_once(self._tokenizer, lead_in.put_before(request)))
        # Text that does not begin as the lead-in's does, with a space or without, continues its last word.
        begins_anew = led.text[:1].isspace() == self._tokenizer.decode(lead_in.tokens)[:1].isspace()
        if begins_anew and led.acceptable and not led.silent and led.result.hypothesis.ending == fields.ENDED:
            return await self.complete(window, Attempt(request, lead_in.take_from(led.result), led.text))
        return await self.transcribe(window, audio, language)

    async def complete(self, window: Window, attempt: Attempt) -> list[Segment]:
        """The segments that an attempt leads to, in the recording's time."""
        if attempt.silent:
            return []
        if attempt.repetitive and (middle := self._middle_pause(window)):
            self._budget.spend(2)
            halves = (0, middle), (middle, window.seconds)
            return [segment for half in halves for segment in await self._transcribe_part(window, attempt, half)]
        segments, invented, promises_more = self._read(window, attempt)
        stretches = omissions(window, segments, promises_more=promises_more)
        segments = [each for each in segments if each.text.strip() and each not in invented]
        done: list[Segment] = []
        for start, end in stretches:
            if window.seconds - (end - start) < _LEAST_PROGRESS_SECONDS or not self._budget.spend():
                continue
            found = await self._transcribe_part(window, attempt, (start, end))
            if splice := make_room(segments, (start, end), found):
                before, segments = splice
                done += [*place(window, before), *found]
        return [*done, *place(window, segments)]

    async def _transcribe_part(self, window: Window, attempt: Attempt, stretch: Stretch) -> list[Segment]:
        assert attempt.request.language
        return await self.transcribe(*window.part(*stretch, attempt.request.audio), attempt.request.language)

    def _middle_pause(self, window: Window) -> float | None:
        """Where to divide a window, if it can be: at a long pause that is near its middle."""
        margins = [(time, length, min(time, window.seconds - time)) for time, length in window.pauses()]
        usable = [(length * margin, time) for time, length, margin in margins if margin >= _SHORTEST_HALF_SECONDS]
        return max(usable)[1] if usable and self._budget.left >= 2 else None

    def _read(self, window: Window, attempt: Attempt) -> tuple[list[Segment], list[Segment], bool]:
        """The segments in the window's own time, those of them that were invented, and whether more was promised."""
        hypothesis = attempt.result.hypothesis
        template = Segment(
            *(0.0, window.seconds, ""),
            temperature=attempt.request.options.temperature,
            avg_logprob=attempt.avg_logprob,
            compression_ratio=compression_ratio(attempt.text),
            no_speech_prob=hypothesis.no_speech_prob,
            language=attempt.request.language,
        )
        reading = read_segments(self._tokenizer, attempt.result, template)
        segments, unclosed = list(reading.closed), reading.unclosed
        # Text that was cut off is transcribed again from the last timestamp, if that is any way into the window.
        resumable = bool(segments) and segments[-1].end >= _LEAST_PROGRESS_SECONDS and self._budget.left > 0
        if unclosed and (hypothesis.ending == fields.ENDED or not resumable):
            runaway = attempt.repetitive and hypothesis.ending != fields.ENDED
            segments += without_loop(self._tokenizer, unclosed) if runaway else [unclosed]
        judged = zip(segments, reading.confidences, strict=False)
        invented = [segment for segment, confidence in judged if is_invented(window, segment, confidence)]
        return segments, invented, reading.promises_more or unclosed is not None


def is_one_phrase(window: Window) -> bool:
    """It needs no timestamps, since the VAD knows where it is, and Whisper hears better without them."""
    gaps = (after.start - before.end for before, after in itertools.pairwise(window.speech))
    return window.end - window.start <= _LONGEST_PHRASE and all(gap < _SHORTEST_PAUSE for gap in gaps)
