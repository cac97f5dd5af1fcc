"""Reads our JSON: as any release wrote it, as a person has edited it, or as a program has put it together."""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from whisper_trt.audio.samples import MOST_CHANNELS
from whisper_trt.errors import OptionError
from whisper_trt.formats.corrections import Found, corrected
from whisper_trt.formats.document import VERSION, Fingerprint
from whisper_trt.formats.retiming import TYPED
from whisper_trt.results import Loss, LossKind, Segment, Transcript, Word

logger = logging.getLogger(__name__)

_LATEST_SECONDS = 10**8
_NUMBERED_SPEAKER = re.compile(r"SPEAKER_(0[0-9]|[1-9][0-9]+)")
_Shape = TypeVar("_Shape")
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=_LATEST_SECONDS)]
_Channel = Annotated[int, msgspec.Meta(ge=0, lt=MOST_CHANNELS)]


class _Word(msgspec.Struct):
    word: str
    start: _Seconds | None = None  # A word that was added may have no times.
    end: _Seconds | None = None
    probability: float | None = None


class _Segment(msgspec.Struct):
    start: _Seconds
    end: _Seconds
    text: str
    language: str | None = None
    channel: _Channel | None = None
    speaker: Annotated[str, msgspec.Meta(max_length=100)] | None = None
    script: Literal["line", "cue"] | None = None
    words: list[_Word] | None = None
    fingerprint: str | None = None


class _Loss(msgspec.Struct):
    kind: LossKind
    start: _Seconds
    end: _Seconds
    channel: _Channel | None = None
    reason: str | None = None
    line: int | None = None


class _Versioned(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)] | None = None


class _Document(msgspec.Struct):
    segments: list[_Segment]
    text: str | None = None
    language: str | msgspec.UnsetType | None = msgspec.UNSET
    duration: _Seconds | None = None
    warnings: list[str] | None = None
    losses: list[_Loss] | None = None
    fingerprint: str | None = None


def load(path: Path) -> Transcript:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from error
    return read_and_warn(data, str(path))


def read_and_warn(data: bytes, name: str) -> Transcript:
    transcript, notes = read_document(data, name)
    for warning in (*transcript.warnings, *notes):
        logger.warning("%r", warning)
    return transcript


def read_document(data: bytes, name: str, *, open_ended: bool = False) -> tuple[Transcript, list[str]]:
    """Also gives notes on whatever may not have been read as it was meant. Errors call the document `name`.

    One with no `duration` ends with its last segment, unless it is `open_ended`, which leaves the last cue room.
    """
    text, notes = _decoded(data, name)
    fields = _parsed(text, f"{name} is not in UTF-8, and" if notes else name)
    if (version := _converted(fields, _Versioned, name).version) and version > VERSION:
        reason = f"has version {version} of the format, and this release reads up to {VERSION}. Upgrade whisper-trt."
        raise OptionError(f"{name} {reason}", "version")
    document = _converted(fields, _Document, name)
    _check_times(document, name)
    if version:  # Other programs add fields of their own, but in our file one is a slip of the hand.
        unknown = {key for each in fields["segments"] for key in each}.difference(_Segment.__struct_fields__)
        notes += [f"A segment has the unknown field {key[:80]!r}, which was ignored." for key in sorted(unknown)[:5]]

    numbers = [(_number(each.speaker), each.channel) for each in document.segments]
    by_voice = any(number not in (None, channel) for number, channel in numbers)
    found = [_found(each, by_voice) for each in document.segments]
    segments, doubts = corrected(found, document.text, document.fingerprint)
    language = _longest_spoken(segments) if document.language is msgspec.UNSET else document.language
    if (duration := document.duration) is None:
        duration = _LATEST_SECONDS if open_ended else max((segment.end for segment in segments), default=0)
    losses = tuple(Loss(e.kind, e.start, e.end, e.channel, e.reason or "", e.line) for e in document.losses or ())
    transcript = Transcript(tuple(segments), language, duration, tuple(document.warnings or ()), losses=losses)
    return transcript, notes + doubts


def _decoded(data: bytes, name: str) -> tuple[str, list[str]]:
    """JSON's own encodings are exact, so only another is guessed, and from the strings that are not ASCII."""
    try:
        return data.decode(json.detect_encoding(data)), []
    except UnicodeDecodeError as error:
        import chardet

        sample = b" ".join(each for each in data.split(b'"') if not each.isascii())
        try:
            if encoding := chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB)["encoding"]:
                return data.decode(encoding), [f"{name} is not in UTF-8, and was read as {encoding}."]
        except UnicodeDecodeError:
            pass
        raise OptionError(f"{name} must be JSON in UTF-8: byte {error.start} is not.") from error


def _parsed(text: str, name: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and text[error.pos] == "{":
            reason = f"holds more than one transcript: another starts on line {error.lineno}. Give one at a time."
        else:  # The column alone is little help in a file of one line.
            place = f"line {error.lineno}, column {error.colno}, near {text[max(error.pos - 30, 0) : error.pos + 15]!r}"
            reason = f"is not valid JSON: {error.msg.removesuffix(' at')} at {place}."
        raise OptionError(f"{name} {reason}") from error
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{name} is not valid JSON: {error}.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The last would win, which need not be the one that a person added."""
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{key[:80]!r} occurs twice in the object that starts {str(members)[:80]}")
    return members


def _converted(fields: Any, shape: type[_Shape], name: str) -> _Shape:
    try:
        return msgspec.convert(fields, shape, strict=False)  # A number may have been typed in quotes.
    except (msgspec.ValidationError, UnicodeError) as error:
        reason, _, place = str(error).partition(" - at `$.")
        raise _fault(name, place.rstrip("`") or "the top level", reason[:200]) from error


def _fault(name: str, place: str, reason: str) -> OptionError:
    field = re.findall(r"[a-z]+", place)[-1]
    return OptionError(f"{name} has a fault at {place}: {reason}.", None if " " in place else field)


def _check_times(document: _Document, name: str) -> None:
    def check(listed: Sequence[_Word | _Segment | _Loss] | None, place: str) -> None:
        for index, each in enumerate(listed or ()):
            if (each.start is None) != (each.end is None):
                raise _fault(name, f"{place}[{index}]", "Expected both `start` and `end`, or neither")
            if (each.end or 0) < (each.start or 0):
                raise _fault(name, f"{place}[{index}].end", f"{each.end} is before the start, {each.start}")

    check(document.segments, "segments")
    check(document.losses, "losses")
    for number, segment in enumerate(document.segments):
        check(segment.words, place := f"segments[{number}].words")
        starts = [(index, word.start) for index, word in enumerate(segment.words or ()) if word.start is not None]
        for (_, before), (index, start) in pairwise(starts):
            if start < before:
                raise _fault(name, f"{place}[{index}].start", f"{start} is before the previous word's start, {before}")


def _number(speaker: str | None) -> int | None:
    return int(found[1]) if (found := _NUMBERED_SPEAKER.fullmatch(speaker or "")) else None


def _found(stored: _Segment, by_voice: bool) -> Found:
    """Unless `by_voice`, a numbered speaker is the channel."""
    words = tuple(
        Word(word.start, word.end, word.word, TYPED if word.probability is None else word.probability)
        for word in stored.words or ()
        if word.start is not None and word.end is not None
    )
    number = _number(stored.speaker)
    segment = Segment(
        stored.start,
        stored.end,
        stored.text,
        None if stored.words is None else words,
        language=stored.language,
        channel=stored.channel,
        voice=number if by_voice else None,
        name=stored.speaker if number is None and (stored.speaker or "").strip() else None,
        script=stored.script,
    )
    return Found(segment, [word.word for word in stored.words or ()], Fingerprint.read(stored.fingerprint))


def _longest_spoken(segments: Sequence[Segment]) -> str | None:
    seconds: defaultdict[str, float] = defaultdict(float)
    for segment in segments:
        if segment.language:
            seconds[segment.language] += segment.end - segment.start
    return max(seconds, key=seconds.__getitem__, default=None)
