"""Writes cues as Advanced SubStation Alpha, in which each word lights up as it is said."""

import itertools
from collections.abc import Sequence

from whisper_trt.formats.subtitles import Cue

# A word has the secondary colour, white, until it is said. With the encoding -1, libass orders right-to-left words
# over the whole line, and not only between two tags.
_LOOK = "&H00FFFFFF,&H00000000,&H80000000,0,0,0,0,100,100,0,0,1,3,1,2,60,60,54,-1"
_HEAD = f"""\
[Script Info]
ScriptType: v4.00+
PlayResX: 1920
PlayResY: 1080
WrapStyle: 0
ScaledBorderAndShadow: yes

[V4+ Styles]
Format: Name, Fontname, Fontsize, PrimaryColour, SecondaryColour, OutlineColour, BackColour, Bold, Italic, Underline, \
StrikeOut, ScaleX, ScaleY, Spacing, Angle, BorderStyle, Outline, Shadow, Alignment, MarginL, MarginR, MarginV, Encoding
Style: Default,Arial,64,&H00FFFFFF,{_LOOK}
Style: Karaoke,Arial,64,&H0000FFFF,{_LOOK}

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
"""
# Only libass knows \{. To other players, the {} after it closes the comment that they take it to open.
_ESCAPES = str.maketrans({"\\": "\\\N{WORD JOINER}", "{": "\\{{}"})


def as_ass(shown: Sequence[Cue]) -> str:
    return _HEAD + "".join(map(_event, shown))


def _event(cue: Cue) -> str:
    start = cue.start // 10  # Its times are in hundredths of a second.
    end = max(cue.end // 10, start + 1)
    name = (cue.speaker or "").replace(",", "\N{SINGLE LOW-9 QUOTATION MARK}")  # A comma would end the field.
    if cue.timed:
        style, text = "Karaoke", _karaoke(cue, start, end)
    else:  # To light words at guessed times would mislead.
        style, text = "Default", "\n".join(cue.lines).translate(_ESCAPES)
    text = "\\N".join(cue.directed(text.split("\n")))
    return f"Dialogue: 0,{_clock(start)},{_clock(end)},{style},{name},0,0,0,,{text}\n"


def _karaoke(cue: Cue, start: int, end: int) -> str:
    """Each tag gives the time from its word's start to that of the next."""
    moments = [start, *(piece.start // 10 for piece in cue.timed), cue.timed[-1].end // 10]
    times = itertools.accumulate((min(moment, end) for moment in moments), max)
    wait, *lengths = (after - before for before, after in itertools.pairwise(times))
    parts = [f"{{\\k{wait}}}"] if wait else []
    for piece, length in zip(cue.timed, lengths, strict=True):
        bare = piece.text.lstrip()
        parts += [piece.text.removesuffix(bare), f"{{\\k{length}}}", bare.translate(_ESCAPES)]
    return "".join(parts)


def _clock(hundredths: int) -> str:
    seconds, hundredths = divmod(hundredths, 100)
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}.{hundredths:02}"
