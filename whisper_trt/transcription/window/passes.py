"""Gets the whole text of one window in one language, however many passes through the engine that takes."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from whisper_trt.audio.samples import Samples
from whisper_trt.engine.requests import Plan
from whisper_trt.kernels import fields
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import read_segments, without_loop
from whisper_trt.transcription.text.timing import place
from whisper_trt.transcription.window.fallback import RetryBudget
from whisper_trt.transcription.window.guards import Attempt, compression_ratio, is_invented
from whisper_trt.transcription.window.language import LanguageBelief, Utterance
from whisper_trt.transcription.window.lead_in import LeadIn
from whisper_trt.transcription.window.omissions import Stretch, make_room, omissions
from whisper_trt.transcription.window.searches import Searcher, middle_pause

Run = Callable[[Plan[Any]], Awaitable[Any]]  # Gives the plan's outcome.

_LEAST_PROGRESS_SECONDS = 1.0


class WindowPasses:
    """The first pass over one window, and any further passes over its parts. They share one budget."""

    def __init__(self, run: Run, searcher: Searcher) -> None:
        self._run, self._searcher, self._tokenizer = run, searcher, searcher.tokenizer
        self._budget = RetryBudget()

    async def listen(self, window: Window, audio: Samples, utterance: Utterance) -> Utterance:
        """Its language, when it is heard apart from the rest of the window."""
        part, its_audio = window.part(utterance.start, utterance.end, audio)
        searcher = replace(self._searcher, prompt=())  # Listening uses none, and a prompt would keep it from folding.
        (alone,) = await self._run(partial(searcher.languages, part, its_audio, [(0, part.seconds)]))
        return utterance._replace(probabilities=alone.probabilities)

    async def begin(self, window: Window, audio: Samples, belief: LanguageBelief) -> tuple[list[Utterance], Attempt]:
        """For a window whose language is not known. `complete` finishes it."""
        plan = partial(self._searcher.languages_and_text, window, audio, belief, self._budget.left)
        utterances, attempt, self._budget.left = await self._run(plan)
        return utterances, attempt

    async def transcribe(self, window: Window, audio: Samples, language: str) -> list[Segment]:
        plan = partial(self._searcher.text, window, audio, language, self._budget.left)
        attempt, self._budget.left = await self._run(plan)
        return await self.complete(window, attempt)

    async def transcribe_after(self, lead_in: LeadIn, window: Window, audio: Samples, language: str) -> list[Segment]:
        """For a window that is one phrase. If the lead-in confuses the model, the window is transcribed alone."""
        if lead_in.language != language:
            return await self.transcribe(window, audio, language)
        if window.doubtful:  # After speech, the model finds words in anything. So the sound is first judged alone.
            if not await self.transcribe(window, audio, language):
                return []
            window = replace(window, speech=tuple(span._replace(doubt=0.0) for span in window.speech))
        request = self._searcher.request(window, audio, language)
        led = await self._run(partial(self._searcher.once, lead_in.put_before(request)))
        # Text that does not begin as the lead-in's does, with a space or without, continues its last word.
        begins_anew = led.text[:1].isspace() == self._tokenizer.decode(lead_in.tokens)[:1].isspace()
        if begins_anew and led.acceptable and not led.silent and led.result.hypothesis.ending == fields.ENDED:
            return await self.complete(window, Attempt(request, lead_in.take_from(led.result), led.text))
        return await self.transcribe(window, audio, language)

    async def complete(self, window: Window, attempt: Attempt) -> list[Segment]:
        """The segments that an attempt leads to, in the recording's time."""
        if attempt.silent:
            return []
        if attempt.repetitive and (middle := middle_pause(window, self._budget.left)):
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
        self._searcher = replace(self._searcher, folds=False)  # A part is what the model has already found hard.
        return await self.transcribe(*window.part(*stretch, attempt.request.audio), attempt.request.language)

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
