"""A script's words, with the times that a transcript gives them, and then as segments."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import OptionError
from whisper_trt.results import Loss, Segment, Transcript, Word
from whisper_trt.script import Line, Script
from whisper_trt.sentence_ends import is_between_sentences
from whisper_trt.transcription.alignment.matching import agree, match
from whisper_trt.transcription.alignment.spelling import split_line, units_of
from whisper_trt.transcription.speech.windows import LONGEST_KEPT_GAP
from whisper_trt.transcription.text.words import is_unspaced

_SHORTEST_SENTENCE = 6  # In units. A shorter one is too easily misheard to be judged apart from its line.
_SURE_SHARE, _SURE_COUNT = 2 / 3, 8  # Of a part's units. With either many heard, it was said.
_LEAST_SHARE = 0.5  # Of the shorter text. Two calls to one firm, or episodes of a show, have some lines in common.
_SHORTEST_SEGMENT_SECONDS = 0.1
_QUOTED_CHARACTERS = 60


@dataclass(slots=True)
class ScriptWord:
    text: str  # As in a `Word`.
    said: str  # What the model is given for it.
    units: tuple[str, ...]  # Punctuation has none.
    times: tuple[float, float] | None = None
    probability: float = 0.0
    is_exact: bool = False  # The transcript has this very word, so its times need no more work.
    follows_extra: bool = False  # Speech that the script lacks comes just before it.


@dataclass(slots=True)
class Part:
    """What is either said or not: a cue, a line, or a sentence of a long line."""

    line: Line
    words: list[ScriptWord] = field(default_factory=list)
    is_said: bool = False
    language: str | None = None

    @property
    def voiced(self) -> list[ScriptWord]:
        return [word for word in self.words if word.units]

    @property
    def size(self) -> int:
        return sum(len(word.units) for word in self.words)

    @property
    def times(self) -> tuple[float, float] | None:
        times = [word.times for word in self.words if word.times]
        return (times[0][0], times[-1][1]) if times else None


class _Heard(NamedTuple):
    unit: str
    times: tuple[float, float]
    probability: float
    is_word: bool  # Otherwise it is a share of one, such as a number, and its times are a guess.
    language: str | None


def matched_parts(script: Script, transcript: Transcript) -> list[Part]:
    """Those that the transcript leaves in doubt are not marked as said, though some of their words may have times."""
    parts = [part for line in script.lines for part in _parts_of(line, script.kind == "line", transcript.language)]
    heard = list(_heard_units(transcript))
    units = [[unit for word in part.words for unit in word.units] for part in parts]
    pairs, last = iter(match(units, [each.unit for each in heard])), -1
    for part in parts:
        agreed, part.language = 0, transcript.language
        for word in part.voiced:
            paired = [(unit, index) for unit, index in zip(word.units, pairs, strict=False) if index is not None]
            if paired:
                own, alike = [heard[index] for _, index in paired], sum(agree(a, heard[b].unit) for a, b in paired)
                word.times, word.probability = (own[0].times[0], own[-1].times[1]), own[0].probability
                word.is_exact = word.units == tuple(each.unit for each in own if each.is_word)
                word.follows_extra = paired[0][1] > last + 2  # One more may be this word's, heard as two.
                agreed, last, part.language = agreed + alike, paired[-1][1], own[0].language
        part.is_said = agreed > 0 and agreed >= min(_SURE_SHARE * part.size, _SURE_COUNT)
        _drop_strays(part.words)
        _drop_strays(reversed(part.words))
    return parts


def check_match(parts: Sequence[Part], transcript: Transcript) -> None:
    """Refuses the script of another recording, once every part has been judged."""
    common, heard = sum(part.size for part in parts if part.is_said), sum(1 for _ in _heard_units(transcript))
    if not common or common < _LEAST_SHARE * min(heard, sum(part.size for part in parts)):
        found = f"Its speech begins: {_quoted(transcript.text)}" if heard else "No speech was heard in it."
        advice = "If the script is right, give its language, or use a larger model."
        raise OptionError(f"The script does not match the recording. {found} {advice}", "text")


def results_of(parts: Sequence[Part], script: Script) -> tuple[list[Segment], list[Loss]]:
    """Every voiced word of a part that was said must have its times by now."""
    segments, losses, time = [], [], 0.0
    for line, group in itertools.groupby(parts, lambda part: part.line):
        own, words = list(group), list[Word]()
        said = [part for part in own if part.is_said]
        for part in own if said else [Part(line)]:  # A line that is wholly missing is reported once.
            if not part.is_said:
                text, name = "".join(word.text for word in part.words), f"{script.kind} {line.number}"
                what = f"A sentence in {name}" if said else name.capitalize()
                reason = f"{what} of the script was not heard, and is left out: {_quoted(text or line.text)}"
                losses.append(Loss("unspoken", time, time, reason=reason, line=line.number))
                continue
            if not words and part.times:
                time = max(time, round(part.times[0], 3))  # For any punctuation before its first word.
            for word in part.words:
                start, end = (max(round(each, 3), time) for each in word.times or (time, time))
                words.append(Word(start, time := max(start, end), word.text, word.probability))
        if words:
            time = max(time, round(words[0].start + _SHORTEST_SEGMENT_SECONDS, 3))
            segment = Segment(words[0].start, time, "".join(word.word for word in words), tuple(words))
            segments.append(replace(segment, language=said[0].language, name=line.speaker, script=script.kind))
    return segments, losses


def _parts_of(line: Line, by_sentence: bool, language: str | None) -> list[Part]:
    parts, size = [Part(line)], 0
    for text, said in split_line(f" {line.text}"):
        units, before = units_of(said, language), "".join(word.text for word in parts[-1].words[-3:])
        if by_sentence and units and size >= _SHORTEST_SENTENCE and is_between_sentences(before, text, language):
            parts.append(Part(line))
            size = 0
        parts[-1].words.append(ScriptWord(text, said, units))
        size += len(units)
    if len(parts) > 1 and size < _SHORTEST_SENTENCE:
        last = parts.pop()
        parts[-1].words += last.words
    return parts


def _drop_strays(words: Iterable[ScriptWord]) -> None:
    """From one end of a part: a word that was paired with another one, a long way from the rest, has not been found."""
    for word, after in itertools.pairwise(each for each in words if each.times):
        assert word.times and after.times
        if word.is_exact:
            return
        if max(after.times[0] - word.times[1], word.times[0] - after.times[1]) > LONGEST_KEPT_GAP / SAMPLE_RATE:
            word.times = None


def _heard_units(transcript: Transcript) -> Iterator[_Heard]:
    for segment in transcript.segments:
        for word in segment.words or ():
            units = units_of(word.word, transcript.language)
            is_word = len(units) == 1 or any(map(is_unspaced, word.word))  # The model times no less than a token.
            for index, unit in enumerate(units):
                start, length = word.start, (word.end - word.start) / len(units)
                times = start + index * length, start + (index + 1) * length
                yield _Heard(unit, times, word.probability, is_word, segment.language)


def _quoted(text: str) -> str:
    text = " ".join(text.split())
    return f'"{text[:_QUOTED_CHARACTERS]}{"…" * (len(text) > _QUOTED_CHARACTERS)}"'
