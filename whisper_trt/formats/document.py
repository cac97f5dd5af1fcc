"""Our JSON, which is how a transcript is stored."""

import json
import re
from dataclasses import replace
from typing import Any

from whisper_trt.results import Segment, Transcript, Word, loss_fields, speaker_fields

VERSION = 1


def as_stored(transcript: Transcript) -> Transcript:
    """As its JSON would give it back. Every format is written from this, so that it is the same when written again."""
    segments = tuple(map(_stored_segment, transcript.segments))
    return replace(transcript, segments=segments, duration=round(transcript.duration, 3))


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
    }
    # The encoder escapes only the first block of control characters, and terminals obey the second too.
    return re.sub("[\x7f-\x9f]", lambda c: f"\\u{ord(c[0]):04x}", json.dumps(document, ensure_ascii=False)) + "\n"


def _stored_segment(segment: Segment) -> Segment:
    words = segment.words and tuple(
        Word(round(w.start, 3), round(w.end, 3), w.word, round(w.probability, 4)) for w in segment.words
    )
    return replace(segment, start=round(segment.start, 3), end=round(segment.end, 3), words=words)


def _segment_fields(segment: Segment) -> dict[str, Any]:
    fields: dict[str, Any] = {"start": segment.start, "end": segment.end, "text": segment.text}
    fields |= {"language": segment.language, **speaker_fields(segment)}
    if segment.script:
        fields["script"] = segment.script
    if segment.words is not None:
        fields["words"] = [
            {"start": w.start, "end": w.end, "word": w.word, "probability": w.probability} for w in segment.words
        ]
    return fields
