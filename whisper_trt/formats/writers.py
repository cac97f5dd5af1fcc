"""Writes a transcript as text, minutes, subtitles, a table or JSON. In each, what was said is never read as markup."""

import csv
import html
import io
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from whisper_trt.formats.paragraphs import paragraphs
from whisper_trt.formats.subtitles import Cue, cues, one_line
from whisper_trt.options import CueLayout, check_choice
from whisper_trt.results import Segment, Transcript, loss_fields, speaker_fields

FORMATS = ("txt", "srt", "vtt", "tsv", "json", "md")

# SubRip has no escapes, so an invisible word joiner breaks up what a player would take for a tag or a time line.
_SUBRIP_MARKUP = re.compile(r"--(?=>)|[<{\\]|&(?=#?\w+;)")
_WORD_JOINER = "\u2060"
_FORMULA_START = re.compile(r"^(?=[-=+@])")
_NOT_UNICODE = re.compile(r"[\ud800-\udfff]")  # As Python holds the bytes of a file name that is not in UTF-8.
# A paragraph is one line that starts with its time, so only Markdown's inline markup can occur in what was said.
_MARKDOWN_MARKUP = re.compile(
    r"""[\\`*~]
    | (?<![^\W_])_ | _(?![^\W_])  # Inside a word it is no emphasis.
    | (?<=\])\(                   # Brackets alone, as in [Music], are no link.
    | <(?!\ ) | &(?=\#?\w+;)
    | :(?=//) | (?<=www)\.        # GitHub makes links of bare addresses.
    """,
    re.VERBOSE | re.IGNORECASE,
)


def render(transcript: Transcript, format: str, layout: CueLayout | None = None) -> str:
    """`format` is one of `FORMATS`."""
    check_choice("format", format, FORMATS)
    if format == "srt":
        text = _srt(cues(transcript, layout, labelled=True))
    else:
        text = _vtt(cues(transcript, layout)) if format == "vtt" else _OTHERS[format](transcript)
    return _NOT_UNICODE.sub("\N{REPLACEMENT CHARACTER}", text)


def labelled_line(segment: Segment) -> str:
    text = one_line(segment.text)
    return f"{segment.speaker}: {text}" if segment.speaker and text else text


def _txt(transcript: Transcript) -> str:
    return "".join(f"{text}\n" for segment in transcript.segments if (text := labelled_line(segment)))


def _md(transcript: Transcript) -> str:
    escape, lines = partial(_MARKDOWN_MARKUP.sub, r"\\\g<0>"), []
    for paragraph in paragraphs(transcript.segments):
        speaker = f" {escape(one_line(paragraph.speaker))}:" if paragraph.speaker else ""
        lines.append(f"**{_whole_seconds(int(paragraph.start))}{speaker}** {escape(paragraph.text)}\n")
    return "\n".join(lines)


def _srt(shown: list[Cue]) -> str:
    return "".join(
        f"{number}\n" + _block(cue, ",", "", lambda line: _SUBRIP_MARKUP.sub(rf"\g<0>{_WORD_JOINER}", line))
        for number, cue in enumerate(shown, start=1)
    )


def _vtt(shown: list[Cue]) -> str:
    escape = partial(html.escape, quote=False)
    blocks = (_block(cue, ".", f"<v {cue.speaker}>" if cue.speaker else "", escape) for cue in shown)
    return "WEBVTT\n\n" + "".join(blocks)


def _tsv(transcript: Transcript) -> str:
    columns = 4 if any(segment.speaker for segment in transcript.segments) else 3
    writer = csv.writer(table := io.StringIO(), csv.excel_tab, lineterminator="\n")
    writer.writerow(("start", "end", "text", "speaker")[:columns])
    for segment in transcript.segments:
        cells = (_FORMULA_START.sub("'", one_line(text)) for text in (segment.text, segment.speaker or ""))
        writer.writerow((round(segment.start * 1000), round(segment.end * 1000), *cells)[:columns])
    return table.getvalue()


def _json(transcript: Transcript) -> str:
    document = {
        "text": transcript.text,
        "language": transcript.language,
        "duration": round(transcript.duration, 3),
        "segments": [_segment_fields(segment) for segment in transcript.segments],
        "warnings": transcript.warnings,
        **loss_fields(transcript.losses),
    }
    # The encoder escapes only the first block of control characters, and terminals obey the second too.
    return re.sub("[\x7f-\x9f]", lambda c: f"\\u{ord(c[0]):04x}", json.dumps(document, ensure_ascii=False)) + "\n"


def _segment_fields(segment: Segment) -> dict[str, Any]:
    fields: dict[str, Any] = {"start": round(segment.start, 3), "end": round(segment.end, 3), "text": segment.text}
    fields |= {"language": segment.language, **speaker_fields(segment)}
    if segment.words is not None:
        fields["words"] = [
            {"start": round(w.start, 3), "end": round(w.end, 3), "word": w.word, "probability": round(w.probability, 4)}
            for w in segment.words
        ]
    return fields


def _block(cue: Cue, decimal_mark: str, tag: str, escape: Callable[[str], str]) -> str:
    times = f"{_clock(cue.start, decimal_mark)} --> {_clock(cue.end, decimal_mark)}"
    return f"{times}\n{tag}" + "\n".join(map(escape, cue.lines)) + "\n\n"


def _clock(milliseconds: int, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(milliseconds, 1000)
    return f"{_whole_seconds(seconds)}{decimal_mark}{milliseconds:03}"


def _whole_seconds(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


_OTHERS = {"txt": _txt, "md": _md, "tsv": _tsv, "json": _json}
