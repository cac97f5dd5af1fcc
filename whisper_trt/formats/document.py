"""Writes our JSON, which is how a transcript is stored.

It says some things twice: the whole text and each segment's, and a segment's text and times and its words'.
Fingerprints of what was written let the reader tell which of the two a person has edited since.
"""

import json
import re
import zlib
from dataclasses import replace
from typing import Any, NamedTuple, Self

from whisper_trt.formats.retiming import retimed
from whisper_trt.results import Segment, Transcript, Word, loss_fields, speaker_fields

VERSION = 1

_NOT_UNICODE = re.compile(r"[\ud800-\udfff]")  # As Python holds the bytes of a file name that is not in UTF-8.
_FINGERPRINT = re.compile(r"(\d{1,12})-(\d{1,12})-(\w{8})-(\w{8})")


class Fingerprint(NamedTuple):
    """Of a segment that has words."""

    start: int  # In milliseconds.
    end: int
    text: str
    word_times: str

    @classmethod
    def of(cls, segment: Segment) -> Self:
        times = [(round(word.start * 1000), round(word.end * 1000)) for word in segment.words or ()]
        return cls(round(segment.start * 1000), round(segment.end * 1000), checksum(segment.text), checksum(str(times)))

    @classmethod
    def read(cls, written: str | None) -> Self | None:
        found = _FINGERPRINT.fullmatch(written or "")
        return cls(int(found[1]), int(found[2]), found[3], found[4]) if found else None


def checksum(text: str) -> str:
    return f"{zlib.crc32(_unicode(text).encode()):08x}"


def as_stored(transcript: Transcript) -> Transcript:
    """As its JSON would give it back. Every format is written from this, so that it is the same when written again."""
    segments = tuple(map(_stored_segment, transcript.segments))
    losses = tuple(replace(loss, start=float(loss.start), end=float(loss.end)) for loss in transcript.losses)
    return replace(transcript, segments=segments, duration=_rounded(transcript.duration), losses=losses)


def as_json(transcript: Transcript) -> str:
    """On one line. `transcript` comes from `as_stored`."""
    document = {
        "version": VERSION,
        "text": transcript.text,
        "language": transcript.language,
        "duration": transcript.duration,
        "segments": [_segment_fields(segment) for segment in transcript.segments],
        "warnings": transcript.warnings,
        **loss_fields(transcript.losses),
        "fingerprint": checksum(transcript.text),
    }
    text = _unicode(json.dumps(document, ensure_ascii=False))
    # The encoder escapes only the first block of control characters, and terminals obey the second too.
    return re.sub("[\x7f-\x9f]", lambda c: f"\\u{ord(c[0]):04x}", text) + "\n"


def _stored_segment(segment: Segment) -> Segment:
    start, end, text = _rounded(segment.start), _rounded(segment.end), _unicode(segment.text)
    words = segment.words and tuple(
        Word(_rounded(w.start), _rounded(w.end), _unicode(w.word), _rounded(w.probability, 4)) for w in segment.words
    )
    if words and "".join(word.word for word in words) != text:  # A program has replaced the text.
        words = retimed(words, text, start, end)
    return replace(segment, start=start, end=end, text=text, words=words, name=segment.name and _unicode(segment.name))


def _unicode(text: str) -> str:
    return _NOT_UNICODE.sub("\N{REPLACEMENT CHARACTER}", text)


def _rounded(number: float, places: int = 3) -> float:
    return round(float(number), places)


def _segment_fields(segment: Segment) -> dict[str, Any]:
    fields: dict[str, Any] = {"start": segment.start, "end": segment.end, "text": segment.text}
    fields |= {"language": segment.language, **speaker_fields(segment)}
    if segment.script:
        fields["script"] = segment.script
    if segment.words is not None:
        fields["words"] = [
            {"start": w.start, "end": w.end, "word": w.word, "probability": w.probability} for w in segment.words
        ]
    if segment.words:
        fields["fingerprint"] = "-".join(map(str, Fingerprint.of(segment)))
    return fields
