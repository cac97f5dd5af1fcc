"""Writes a transcript as text, minutes, subtitles, a table or JSON. In each, what was said is never read as markup."""

import csv
import html
import io
import re
from collections.abc import Callable
from functools import partial

from whisper_trt.formats.ass import as_ass
from whisper_trt.formats.document import as_json, as_stored
from whisper_trt.formats.paragraphs import paragraphs
from whisper_trt.formats.pieces import tidied
from whisper_trt.formats.subtitles import Cue, cues, one_line
from whisper_trt.options import CueLayout, check_choice
from whisper_trt.results import Segment, Transcript

FORMATS = ("txt", "srt", "vtt", "tsv", "json", "md", "ass")
SUBTITLE_FORMATS = ("srt", "vtt", "ass")  # Whoever transcribes for one of these asks for word times.

# SubRip has no escapes, so an invisible word joiner breaks up what a player would take for a tag or a time line.
_SUBRIP_MARKUP = re.compile(r"--(?=>)|[<{\\]|&(?=#?\w+;)")
_ASS_ESCAPE = re.compile(r"\\(?=[Nnh])")  # FFmpeg draws WebVTT as ASS, and lets these through.
_WORD_JOINER = "\u2060"
_FORMULA_START = re.compile(r"^(?=[-=+@])")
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
    transcript = as_stored(transcript)
    if format in _SUBTITLES:
        return _SUBTITLES[format](cues(transcript, layout, labelled=format == "srt"))
    return _OTHERS[format](transcript)


def labelled_line(segment: Segment) -> str:
    return _labelled(one_line(segment.text), segment)


def _labelled(text: str, segment: Segment) -> str:
    return f"{one_line(segment.speaker)}: {text}" if segment.speaker and text else text


def _txt(transcript: Transcript) -> str:
    texts = (_labelled(tidied(segment.text, segment).strip(), segment) for segment in transcript.segments)
    return "".join(f"{text}\n" for text in texts if text)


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
    def escape(text: str) -> str:
        return _ASS_ESCAPE.sub(rf"\g<0>{_WORD_JOINER}", html.escape(text, quote=False))

    blocks = (_block(cue, ".", f"<v {escape(cue.speaker)}>" if cue.speaker else "", escape) for cue in shown)
    return "WEBVTT\n\n" + "".join(blocks)


def _tsv(transcript: Transcript) -> str:
    columns = 4 if any(segment.speaker for segment in transcript.segments) else 3
    writer = csv.writer(table := io.StringIO(), csv.excel_tab, lineterminator="\n")
    writer.writerow(("start", "end", "text", "speaker")[:columns])
    for segment in transcript.segments:
        cells = (_FORMULA_START.sub("'", one_line(text)) for text in (segment.text, segment.speaker or ""))
        writer.writerow((round(segment.start * 1000), round(segment.end * 1000), *cells)[:columns])
    return table.getvalue()


def _block(cue: Cue, decimal_mark: str, tag: str, escape: Callable[[str], str]) -> str:
    times = f"{_clock(cue.start, decimal_mark)} --> {_clock(cue.end, decimal_mark)}"
    return f"{times}\n{tag}" + "\n".join(cue.directed(map(escape, cue.lines))) + "\n\n"


def _clock(milliseconds: int, decimal_mark: str) -> str:
    seconds, milliseconds = divmod(milliseconds, 1000)
    return f"{_whole_seconds(seconds)}{decimal_mark}{milliseconds:03}"


def _whole_seconds(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


_SUBTITLES: dict[str, Callable[[list[Cue]], str]] = {"srt": _srt, "vtt": _vtt, "ass": as_ass}
_OTHERS = {"txt": _txt, "md": _md, "tsv": _tsv, "json": as_json}
