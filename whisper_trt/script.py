"""A script: the known text of a recording, as plain lines or as the cues of an SRT or VTT file."""

import html
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from whisper_trt.errors import OptionError
from whisper_trt.text_files import read_text

# Of the transcription's. The rest shape a text, and a script's is given.
SCRIPT_OPTIONS = ("language", "model", "track", "vad_threshold", "beam_size")
MAX_SCRIPT_CHARS = 2_000_000
MAX_SCRIPT_BYTES = 4 * MAX_SCRIPT_CHARS

_TIME = r"-?\d+(?: ?[:.,] ?\d+){2,3}"
_CUE_TIMES = re.compile(rf"{_TIME}\s*(?:-+ ?>|[–—]>|→)\s*{_TIME}(?:\s.*)?")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>")
_SUBRIP_TAG = re.compile(r"</?(?:[bius]|font(?:\s[^<>]*)?)>|\{\\[^{}]*\}", re.IGNORECASE)
_WEBVTT_TAG = re.compile(r"<rt>[^<]*|</?(?:[biucv]|lang|ruby|rt|font)(?:[\s.][^<>]*)?>|<\d[\d:.]*>", re.IGNORECASE)
_LINE_BREAK = re.compile(r"<br ?/?>|\\N")
# The byte order marks of joined files, DOS's end of file, and what subtitle writers add to guide players.
_INVISIBLE = re.compile("[\ufeff\x1a\u2060\u202a-\u202e]")
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1b\x7f\ud800-\udfff]")


class Line(NamedTuple):
    number: int  # From 1: of the line in plain text, or of the cue.
    text: str  # A cue's may have line breaks.
    speaker: str | None = None


@dataclass(frozen=True)
class Script:
    kind: Literal["line", "cue"]
    lines: tuple[Line, ...]


def script_text(given: str | os.PathLike[str]) -> str:
    """A string is the text itself."""
    if isinstance(given, os.PathLike):
        return read_text(given, MAX_SCRIPT_BYTES, "text")
    if not isinstance(given, str):
        raise OptionError(f"text must be a string or a pathlib.Path, not {type(given).__name__}.", "text")
    if given.lower().endswith((".txt", ".srt", ".vtt")) and os.path.isfile(given):
        raise OptionError(f"A string is taken as the script itself. To read the file, give Path({given!r}).", "text")
    return given


def parse_script(text: str) -> Script:
    if len(text) > MAX_SCRIPT_CHARS:
        raise OptionError(f"The script has {len(text)} characters, and the limit is {MAX_SCRIPT_CHARS}.", "text")
    if _NOT_TEXT.search(text := _INVISIBLE.sub("", text)):
        raise OptionError("The script has control characters, so it is not plain text. Save it as UTF-8.", "text")
    if text.lstrip().startswith(("{\\rtf", "[Script Info]", "<?xml", "%PDF")):
        raise OptionError("The script must be plain text, SRT or VTT. Save it as one of those.", "text")
    rows = [row.strip() for row in text.replace("\r\r\n", "\n").splitlines()]
    if any(map(_CUE_TIMES.fullmatch, rows)):
        script = Script("cue", tuple(_cues(rows, is_webvtt=text.lstrip().startswith("WEBVTT"))))
    else:
        script = Script("line", tuple(Line(number, row) for number, row in enumerate(rows, start=1) if row))
    if not any(character.isalnum() for line in script.lines for character in line.text):
        raise OptionError("The script has no words.", "text")
    return script


def check_script_options(given: Mapping[str, Any]) -> None:
    for name in (name for name in given if name not in SCRIPT_OPTIONS):
        raise OptionError(f"{name} does not apply to a script. These do: {', '.join(SCRIPT_OPTIONS)}.", name)


def _cues(rows: list[str], *, is_webvtt: bool) -> Iterator[Line]:
    """Only their text counts, so times that no player would take, and blank lines in odd places, do no harm."""
    if all(not (row and after) for row, after in itertools.pairwise(rows)):  # Its line ends were doubled.
        rows = rows[::2] if any(rows[::2]) else rows[1::2]
    starts = [index for index, row in enumerate(rows) if _CUE_TIMES.fullmatch(row)]
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True), start=1):
        own = rows[start + 1 : end]
        if end and own and (own[-1].isdecimal() or (is_webvtt and own[-2:-1] == [""])):
            own.pop()  # The next cue's number or name.
        text, voices = _LINE_BREAK.sub("\n", "\n".join(own)), set()
        if is_webvtt:
            blocks = re.split("\n\n+", f"\n{text}")
            text = "\n".join([blocks[0], *(each for each in blocks[1:] if not re.match(r"(NOTE|WEBVTT)\b", each))])
            voices = {html.unescape(name).strip() for name in _VOICE.findall(text)}
        text = html.unescape(_WEBVTT_TAG.sub("", text)) if is_webvtt else _SUBRIP_TAG.sub("", text)
        if text := "\n".join(filter(None, map(str.strip, text.splitlines()))):
            yield Line(number, text, voices.pop() if len(voices) == 1 else None)
