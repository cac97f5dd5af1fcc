"""Telephone systems save audio with no header, so only a file's extension tells its codec and rate."""

from pathlib import PurePath
from typing import NamedTuple


class BareFormat(NamedTuple):
    demuxer: str  # FFmpeg's.
    rate: int | None = None  # None where the codec has only one.


# Asterisk's extensions. It also uses `pcm` and `raw`, but so do others, for samples of any kind.
BARE_FORMATS = {
    **dict.fromkeys(("ul", "ulaw", "ulw", "mu", "pcmu"), BareFormat("mulaw", 8000)),
    **dict.fromkeys(("al", "alaw", "alw", "pcma"), BareFormat("alaw", 8000)),
    **dict.fromkeys(("sln", "slin"), BareFormat("s16le", 8000)),
    **{f"sln{rate // 1000}": BareFormat("s16le", rate) for rate in (12000, 16000, 24000, 32000, 44100, 48000)},
    **{codec: BareFormat(codec) for codec in ("gsm", "g722", "g729")},
}


def bare_format(name: str) -> BareFormat | None:
    return BARE_FORMATS.get(PurePath(name).suffix[1:].lower())
