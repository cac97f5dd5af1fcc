"""Gives words their speaker by time, and splits a segment where the speaker changes."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace

from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.results import Segment, Word
from whisper_trt.sentence_ends import ends_in_stop
from whisper_trt.speakers.naming import NamedVoice
from whisper_trt.speakers.voices import Turn
from whisper_trt.transcription.speech.windows import PAUSE
from whisper_trt.transcription.text.segments import with_words

# What a change of speaker costs, in words that are wholly the new speaker's. So "Yes." can be a turn, a word within
# a sentence cannot, and a change that misses a sentence's end by one word is moved there.
_CHANGE_AT_BREAK, _CHANGE_IN_SENTENCE = 0.3, 1.5
_SHORTEST_WORD_SECONDS = 0.1


class VoiceNumbers:
    """Numbers the voices of all a recording's channels in the order in which they are first asked for."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int | None, int | None], int] = {}
        self._next = 0

    def restore(self, channel: int, voice: int, number: int) -> None:
        self._numbers[channel, voice], self._next = number, max(self._next, number + 1)

    def label(self, segment: Segment, channel: int | None, keep_words: bool) -> Segment:
        """Takes a segment from `Attributor.split`, whose voice is counted within its channel."""
        number = self._numbers.setdefault((channel, segment.voice), self._next)
        self._next = max(self._next, number + 1)
        return replace(segment, voice=number, words=segment.words if keep_words else None)


class Attributor:
    def __init__(
        self, turns: Sequence[Turn], otherwise: int = 0, named: Mapping[int, NamedVoice] | None = None
    ) -> None:
        """`turns` are in order of their starts. With none, everything is said by `otherwise`."""
        self._turns, self._otherwise, self._parts = turns, otherwise, named or {}
        self._starts = [turn.start for turn in turns]
        self._reaches = list(itertools.accumulate((turn.end for turn in turns), max))

    def split(self, segment: Segment) -> list[Segment]:
        """Each part has a voice, and together they have all the text."""
        return list(map(self._named, self._by_voice(segment)))

    def _named(self, part: Segment) -> Segment:
        if part.voice is None or part.voice not in self._parts:
            return part
        voice, name = self._parts[part.voice]
        # Words for which a voice was only the nearest do not get its name.
        return replace(part, voice=voice, name=name if part.voice in self._shares(part) else None)

    def _by_voice(self, segment: Segment) -> list[Segment]:
        words = segment.words or ()
        if "".join(word.word for word in words) != segment.text or not words:
            shares = self._shares(segment)
            return [replace(segment, voice=max(shares, key=shares.__getitem__) if shares else self._nearest(segment))]
        voices = self._likeliest_voices(words) or [self._nearest(segment)] * len(words)
        if len(set(voices)) == 1:
            return [replace(segment, voice=voices[0])]
        parts = [
            replace(with_words(segment, [word for word, _ in run]), voice=voice)
            for voice, run in itertools.groupby(zip(words, voices, strict=True), lambda pair: pair[1])
        ]
        return [replace(parts[0], start=segment.start), *parts[1:-1], replace(parts[-1], end=segment.end)]

    def _likeliest_voices(self, words: Sequence[Word]) -> list[int]:
        """By Viterbi's method. Empty if no turn touches the words."""
        shares = [self._shares(word) for word in words]
        paths: dict[int, tuple[float, list[int]]] = {voice: (0.0, []) for each in shares for voice in each}
        if not paths:
            return []
        for before, word, share in zip([words[0], *words], words, shares, strict=False):
            at_break = ends_in_stop(before.word) or word.start - before.end >= PAUSE / SAMPLE_RATE
            best, best_path = max(paths.values())
            changed = best - (_CHANGE_AT_BREAK if at_break else _CHANGE_IN_SENTENCE), best_path
            for voice, stayed in paths.items():
                score, path = changed if changed[0] > stayed[0] else stayed
                paths[voice] = score + share.get(voice, 0.0), [*path, voice]
        return max(paths.values())[1]

    def _shares(self, text: Word | Segment) -> dict[int, float]:
        """How much of it each voice was speaking for."""
        start, end = min(text.start, text.end - _SHORTEST_WORD_SECONDS), text.end
        shares: dict[int, float] = {}
        for turn in self._turns[bisect_right(self._reaches, start) : bisect_left(self._starts, end)]:
            if (overlap := min(turn.end, end) - max(turn.start, start)) > 0:
                shares[turn.voice] = shares.get(turn.voice, 0.0) + overlap / (end - start)
        return shares

    def _nearest(self, segment: Segment) -> int:
        after = bisect_left(self._starts, segment.start)
        before = bisect_left(self._reaches, self._reaches[after - 1]) if after else 0  # The last to end.
        near = [*self._turns[before : before + 1], *self._turns[after : after + 1]]
        distances = {turn.voice: max(turn.start - segment.end, segment.start - turn.end) for turn in near}
        return min(distances, key=distances.__getitem__, default=self._otherwise)
