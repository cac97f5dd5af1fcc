"""Writes a transcript as text, subtitles, a table or JSON. In each, what was said is never read as markup."""

import html
import json
import re
from collections.abc import Callable
from typing import Any

from whisper_trt.formats.subtitles import Cue, cues, one_line
from whisper_trt.options import CueLayout, check_choice
from whisper_trt.results import Segment, Transcript

FORMATS = ("txt", "srt", "vtt", "tsv", "json")

# SubRip has no escapes, so an invisible word joiner breaks up what a player would take for a tag or a time line.
_SUBRIP_MARKUP = re.compile(r"--(?=>)|[<{\\]|&(?=#?\w+;)")
_WORD_JOINER = "\u2060"


def render(transcript: Transcript, format: str, layout: CueLayout | None = None) -> str:
    """`format` is one of `FORMATS`."""
    check_choice("format", format, FORMATS)
    return _SUBTITLES[format](cues(transcript, layout)) if format in _SUBTITLES else _OTHERS[format](transcript)


def _txt(transcript: Transcript) -> str:
    return "".join(f"{text}\n" for segment in transcript.segments if (text := one_line(segment.text)))


def _srt(shown: list[Cue]) -> str:
    return "".join(
        f"{number}\n" + _block(cue, ",", lambda line: _SUBRIP_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", line))
        for number, cue in enumerate(shown, start=1)
    )


def _vtt(shown: list[Cue]) -> str:
    blocks = (_block(cue, ".", lambda line: html.escape(line, quote=False)) for cue in shown)
    return "WEBVTT\n\n" + "".join(blocks)


def _tsv(transcript: Transcript) -> str:
    rows = (
        f"{round(segment.start * 1000)}\t{round(segment.end * 1000)}\t{one_line(segment.text)}\n"
        for segment in transcript.segments
    )
    return "start\tend\ttext\n" + "".join(rows)


def _json(transcript: Transcript) -> str:
    document = {
        "text": transcript.text,
        "language": transcript.language,
        "duration": round(transcript.duration, 3),
        "segments": [_segment_fields(segment) for segment in transcript.segments],
        "warnings": transcript.warnings,
    }
    # The encoder escapes only the first block of control characters, and terminals obey the second too.
    return re.sub("[\x7f-\x9f]", lambda c: f"\\u{ord(c[0]):04x}", json.dumps(document, ensure_ascii=False)) + "\n"


def _segment_fields(segment: Segment) -> dict[str, Any]:
    fields: dict[str, Any] = {"start": round(segment.start, 3), "end": round(segment.end, 3), "text": segment.text}
    fields["language"] = segment.language
    if segment.words is not None:
        fields["words"] = [
            {"start": round(w.start, 3), "end": round(w.end, 3), "word": w.word, "probability": round(w.probability, 4)}
            for w in segment.words
        ]
    return fields


def _block(cue: Cue, decimal_mark: str, escape: Callable[[str], str]) -> str:
    times = f"{_clock(cue.start, decimal_mark)} --> {_clock(cue.end, decimal_mark)}"
    return "\n".join([times, *map(escape, cue.lines)]) + "\n\n"


def _clock(milliseconds: int, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{milliseconds:03}"


_SUBTITLES = {"srt": _srt, "vtt": _vtt}
_OTHERS = {"txt": _txt, "tsv": _tsv, "json": _json}
