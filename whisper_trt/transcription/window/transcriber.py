"""Gets the whole text of one window, however many passes through the engine that takes."""

import itertools
from dataclasses import dataclass, replace

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.engine.requests import MAX_CONTEXT_TOKENS, USUAL_MAX_TOKENS, Priority, Request
from whisper_trt.kernels import fields
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import Reading, read_segments, slice_words, words_of
from whisper_trt.transcription.text.timing import place
from whisper_trt.transcription.text.words import comparable
from whisper_trt.transcription.window.fallback import Decode, decode_once, decode_with_fallback
from whisper_trt.transcription.window.guards import Attempt, is_invented

# This much speech after the last timestamp is decoded again: less if Whisper itself said that there was more.
_SPEECH_LEFT_SECONDS = 1.0
_PROMISED_SPEECH_LEFT_SECONDS = 0.2
_LEAST_PROGRESS_SECONDS = 1.0
_ALL_THE_ROOM = 448
_LONGEST_PHRASE = to_samples(12)
_SHORTEST_PAUSE = to_samples(0.5)


@dataclass(frozen=True)
class WindowText:
    segments: tuple[Segment, ...]  # In the recording's time.
    language: str
    language_probability: float


class WindowTranscriber:
    """For one file or stream."""

    def __init__(self, decode: Decode, tokenizer: Tokenizer, options: TranscriptionOptions) -> None:
        self._decode, self._tokenizer, self._options = decode, tokenizer, options
        self._context = prompt_tokens(tokenizer, options)

    async def final(self, window: Window, audio: Samples, language: str | None, priority: Priority) -> WindowText:
        has_seams = len(window.pieces) > 1 or window.starts_in_speech or window.ends_in_speech
        request = Request(
            audio=audio,
            options=replace(self._options, language=language),
            priority=priority,
            context=self._context,
            timestamps=not _is_one_phrase(window),
            align=self._options.word_timestamps or has_seams,
            max_tokens=_room_for(audio),
        )
        duration, offset = len(audio) / SAMPLE_RATE, 0.0
        segments: list[Segment] = []
        attempts: list[Attempt] = []
        while True:
            attempt, reading = await self._read(request, offset, duration)
            attempts.append(attempt)
            if attempt.silent or (segments and _only_repeats(attempt, segments[-1])):
                break
            segments += reading.closed
            resume = reading.closed[-1].end if reading.closed else offset
            progressed = resume - offset >= _LEAST_PROGRESS_SECONDS
            if reading.unclosed and (attempt.result.hypothesis.ending == fields.ENDED or not progressed):
                segments += _without_loop(self._tokenizer, reading.unclosed) if attempt.loops else [reading.unclosed]
                break
            speech_left = sum(map(window.speech_in, window.locate(resume, duration)))
            promised = reading.promises_more or reading.unclosed
            if not progressed or speech_left < (_PROMISED_SPEECH_LEFT_SECONDS if promised else _SPEECH_LEFT_SECONDS):
                break
            offset, rest = resume, audio[to_samples(resume) :]
            options = replace(request.options, language=attempt.result.language)
            request = replace(request, audio=rest, options=options)

        placed = place(window, [each for each in segments if each.text.strip() and not is_invented(window, each)])
        first = attempts[0].result
        return WindowText(tuple(placed), first.language, first.language_probability)

    async def partial(self, window: Window, audio: Samples, language: str | None, draft: tuple[int, ...]) -> WindowText:
        """One greedy pass and no retries: the next partial or the final will replace it."""
        request = Request(
            audio=audio,
            options=replace(self._options, language=language, beam_size=1, temperature=0.0),
            priority=Priority.PARTIAL,
            context=self._context,
            timestamps=False,
            draft=draft,
            max_tokens=_room_for(audio),
        )
        attempt = await decode_once(self._decode, self._tokenizer, request)
        times = window.speech[0].start / SAMPLE_RATE, window.end / SAMPLE_RATE
        segments = [Segment(*times, attempt.text, tokens=attempt.result.hypothesis.tokens)]
        if attempt.loops:
            segments = _without_loop(self._tokenizer, segments[0])
        result = attempt.result
        unsure = attempt.silent or all(span.doubtful for span in window.speech)
        return WindowText(() if unsure else tuple(segments), result.language, result.language_probability)

    async def _read(self, request: Request, start: float, end: float) -> tuple[Attempt, Reading]:
        attempt = await decode_with_fallback(self._decode, self._tokenizer, request)
        hypothesis = attempt.result.hypothesis
        template = Segment(
            *(start, end, ""),
            temperature=attempt.request.options.temperature,
            avg_logprob=attempt.avg_logprob,
            compression_ratio=attempt.compression_ratio,
            no_speech_prob=hypothesis.no_speech_prob,
        )
        reading = read_segments(self._tokenizer, attempt.result, template)
        if hypothesis.ending == fields.OUT_OF_ROOM and not reading.closed and request.max_tokens < _ALL_THE_ROOM:
            return await self._read(replace(request, context=(), max_tokens=_ALL_THE_ROOM), start, end)
        return attempt, reading


def prompt_tokens(tokenizer: Tokenizer, options: TranscriptionOptions) -> tuple[int, ...]:
    """Fits hotwords and the user's prompt into the part of Whisper's context that is kept for them.

    Earlier windows' text is never part of a prompt. It makes windows depend on each other, carries loops forward, and
    makes turbo skip words.
    """
    hotwords, prompt = (
        tokenizer.encode(" " + text.strip()) if text and text.strip() else []
        for text in (options.hotwords, options.initial_prompt)
    )
    # A list matters most at its start, and prose at its end. Each gets half if both are long.
    hotwords = hotwords[: max(MAX_CONTEXT_TOKENS // 2, MAX_CONTEXT_TOKENS - len(prompt))]
    return (*hotwords, *prompt[max(len(hotwords) + len(prompt) - MAX_CONTEXT_TOKENS, 0) :])


def _is_one_phrase(window: Window) -> bool:
    """It needs no timestamps, since the VAD knows where it is, and Whisper hears better without them."""
    gaps = (after.start - before.end for before, after in itertools.pairwise(window.speech))
    return window.end - window.start <= _LONGEST_PHRASE and all(gap < _SHORTEST_PAUSE for gap in gaps)


def _room_for(audio: Samples) -> int:
    """Short windows reserve less of the cache. Scripts that take a token for each byte reach 25 a second."""
    return min(32 + 25 * len(audio) // SAMPLE_RATE, USUAL_MAX_TOKENS)


def _only_repeats(attempt: Attempt, before: Segment) -> bool:
    """The timestamp came early, and the audio after it held the end of a sentence that was already written."""
    said, again = comparable(before.text), comparable(attempt.text)
    return said != again and said.endswith(again)


def _without_loop(tokenizer: Tokenizer, segment: Segment) -> list[Segment]:
    """Keeps one turn of the loop that the text ends in."""
    tokens = segment.tokens

    def end_of_first_turn(period: int) -> int:
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        return end

    kept = min(map(end_of_first_turn, range(1, len(tokens) // 2 + 1)), default=len(tokens))
    if not segment.words:
        return [replace(segment, text=tokenizer.decode(tokens[:kept]), tokens=tokens[:kept])]
    count = 0
    for word in words_of([segment]):
        count, kept = count + (kept > 0), kept - len(word.tokens)
    return slice_words([segment], 0, count)
