"""Makes cues that can be read: a few short lines, on screen for long enough where the next cue leaves room."""

import itertools
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len

from whisper_trt.formats.cutting import BREATH_MS, LONGEST_CUE_MS, SHORTEST_CUE_MS, Cutter, passages
from whisper_trt.formats.pieces import SPACES_AND_CONTROLS, Piece
from whisper_trt.options import CueLayout
from whisper_trt.results import Segment, Transcript

_MS_TO_READ_A_CHARACTER = 50
_RIGHT_TO_LEFT_LANGUAGES = ("ar", "fa", "he", "ps", "sd", "ur", "yi")
_EMBED, _END_EMBEDDING = "\N{RIGHT-TO-LEFT EMBEDDING}", "\N{POP DIRECTIONAL FORMATTING}"


@dataclass(frozen=True)
class Cue:
    start: int  # In milliseconds, so that rounding cannot make two cues overlap.
    end: int
    lines: tuple[str, ...]
    speaker: str | None = None
    is_right_to_left: bool = False
    timed: tuple[Piece, ...] = ()  # Its text, if its words have times. A piece that starts a later line has "\n".

    def directed(self, lines: Iterable[str]) -> Iterable[str]:
        """Its `lines` in some format, marked if they run from right to left. Players assume that they do not.

        A mark at each end would place the punctuation, but not the words on either side of a Latin one.
        """
        if not self.is_right_to_left:
            return lines
        return (line if line.startswith(_EMBED) else _EMBED + line + _END_EMBEDDING for line in lines)


def one_line(text: str) -> str:
    """With a single space in place of each run of white space and control characters."""
    return SPACES_AND_CONTROLS.sub(" ", text).strip()


def cues(transcript: Transcript, layout: CueLayout | None = None, *, labelled: bool = False) -> list[Cue]:
    """In order, and never empty. They overlap only where segments do. If `labelled`, each starts with its speaker."""
    shown, layout = [], layout or CueLayout()
    turns = list(_turns(replace(each, language=each.language or transcript.language) for each in transcript.segments))
    starts = [_place(turn[0]) for turn in turns]
    for index, segments in enumerate(turns):
        channel, end = segments[-1].channel or 0, segments[-1].end
        following = bisect_left(starts, (channel, end - BREATH_MS / 1000), index + 1)
        gives_way = following < len(turns) and starts[following][0] == channel
        until = round(1000 * (starts[following][1] if gives_way else transcript.duration))
        speaker = one_line(segments[0].speaker or "") or None
        shown += _on_screen(_turn_cues(segments, layout, speaker, labelled, until), until)
    return sorted(shown, key=lambda cue: cue.start)


def _place(segment: Segment) -> tuple[int, float]:
    return segment.channel or 0, segment.start


def _turns(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    """Runs of one speaker's segments, in which each follows the one before it in time, with no other voice between."""
    turn: list[Segment] = []
    for segment in sorted(segments, key=_place):
        if turn and (segment.speaker != turn[-1].speaker or not _follows(turn[-1], segment)):
            yield turn
            turn = []
        turn.append(segment)
    if turn:
        yield turn


def _follows(before: Segment, after: Segment) -> bool:
    return before.channel == after.channel and 1000 * (before.end - after.start) <= BREATH_MS


def _turn_cues(
    segments: Sequence[Segment], layout: CueLayout, speaker: str | None, labelled: bool, until: int
) -> list[Cue]:
    """Each lasts only while it is spoken."""
    spoken, label = [], f"{speaker}: " if speaker and labelled else ""
    each_passage, later = itertools.tee(passages(segments, layout))
    limits = itertools.chain((each.pieces[0].start for each in itertools.islice(later, 1, None)), [until])
    for passage, limit in zip(each_passage, limits, strict=False):
        if (own := passage.script) and own.script == "cue":
            spoken.append(_cue(round(1000 * own.start), round(1000 * own.end), [passage.pieces], speaker, label))
            continue
        for lines in Cutter(passage, layout, label, limit).cues():
            start = lines[0][0].start
            spoken.append(_cue(start, min(lines[-1][-1].end, start + LONGEST_CUE_MS), lines, speaker, label))
    return spoken


def _cue(start: int, end: int, lines: Iterable[Sequence[Piece]], speaker: str | None, label: str) -> Cue:
    pieces: list[Piece] = []
    for first, *rest in lines:
        pieces += [first._replace(text="\n" * bool(pieces) + first.text.lstrip()), *rest]
    text = "".join(piece.text for piece in pieces)
    timed = tuple(pieces) if any(piece.is_timed for piece in pieces) else ()
    is_right_to_left = _is_right_to_left(text, pieces[0].language)
    return Cue(start, end, tuple((label + text).split("\n")), speaker, is_right_to_left, timed)


def _is_right_to_left(text: str, language: str | None) -> bool:
    kinds = list(map(unicodedata.bidirectional, text))
    letters = kinds.count("R") + kinds.count("AL")
    return letters > 0 and (letters >= kinds.count("L") or language in _RIGHT_TO_LEFT_LANGUAGES)


def _on_screen(spoken: Sequence[Cue], until: int) -> list[Cue]:
    limits = [*(cue.start for cue in spoken[1:]), until]
    shown: list[Cue] = []
    for cue, limit in zip(spoken, limits, strict=False):
        start, text = max(cue.start, shown[-1].end if shown else 0), " ".join(cue.lines)
        characters = sum(not unicodedata.combining(each) for each in text)
        reading = _MS_TO_READ_A_CHARACTER * max(characters, cell_len(text))  # A wide one says as much as two.
        end = min(start + min(max(reading, SHORTEST_CUE_MS), LONGEST_CUE_MS), limit)
        shown.append(replace(cue, start=start, end=max(cue.end, end, start + 1)))
    return shown
