"""The people whom a user names, each with a sample of their voice. Only `read_samples` ever takes text for a path."""

import base64
import io
import os
import re
import unicodedata
import wave
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from whisper_trt.errors import OptionError

MOST_SAMPLES = 32
MOST_SAMPLE_BYTES = 20 * 2**20  # Of them all. In base64 that fits a WebSocket's frame.
MOST_SAMPLE_CHARACTERS = MOST_SAMPLE_BYTES * 4 // 3 + 2**16  # In base64, with room for data URLs' heads.

_OPTION = "known_speakers"
_LONGEST_NAME = 100
_LABEL = re.compile(r"SPEAKER_\d+")
# Controls, halves of characters, line breaks, and the overrides that would turn round the words after a name.
_UNFIT_IN_NAME = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")
_ARRAY_RATE = 16_000


@dataclass(frozen=True)
class KnownSpeaker:
    """Several may have one name."""

    name: str
    sample: bytes = field(repr=False)  # An audio file.

    @property
    def sample_in_base64(self) -> str:
        return base64.b64encode(self.sample).decode()


def checked_known_speakers(given: object) -> tuple[KnownSpeaker, ...] | None:
    if not isinstance(given, list | tuple) or not all(isinstance(each, KnownSpeaker) for each in given):
        raise OptionError(f"{_OPTION} must give each name a sample of audio.", _OPTION)
    check_count(given)
    if sum(len(each.sample) for each in given) > MOST_SAMPLE_BYTES:
        limit = f"{MOST_SAMPLE_BYTES >> 20} MB"
        raise OptionError(f"The known speakers' samples are past the limit of {limit} in all. Shorten them.", _OPTION)
    return tuple(given) or None


def check_count(speakers: Sequence[object]) -> None:
    if len(speakers) > MOST_SAMPLES:
        raise OptionError(f"There are {len(speakers)} samples of voices, and the limit is {MOST_SAMPLES}.", _OPTION)


def checked_name(given: object) -> str:
    name = unicodedata.normalize("NFC", given[: 4 * _LONGEST_NAME].strip()) if isinstance(given, str) else ""
    if not 0 < len(name) <= _LONGEST_NAME or _UNFIT_IN_NAME.search(name):
        expected = f"text of 1 to {_LONGEST_NAME} characters on one line"
        raise OptionError(f"A known speaker's name must be {expected}, not {repr(given)[:60]}.", _OPTION)
    if _LABEL.fullmatch(name):
        raise OptionError(f"{name} cannot be a known speaker's name, since it may be a stranger's label.", _OPTION)
    return name


def from_base64(name: str, text: object) -> KnownSpeaker:
    """As a client sends one. Some encoders break the text into lines."""
    try:
        if isinstance(text, str):
            return KnownSpeaker(name, base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True))
    except ValueError:
        pass
    raise OptionError(f"The sample of {name} must be an audio file in base64.", _OPTION)


def read_samples(given: object) -> tuple[KnownSpeaker, ...] | None:
    """From the user's own program: a mapping or pairs of a name and a path, a binary file, its bytes, or an array."""
    pairs = list(given.items()) if isinstance(given, Mapping) else given
    if not isinstance(pairs, list | tuple):
        raise OptionError(f'{_OPTION} must be a mapping such as {{"Ann": "ann.wav"}}.', _OPTION)
    check_count(pairs)
    return checked_known_speakers([_read_pair(pair) for pair in pairs])


def _read_pair(pair: object) -> object:
    if not (isinstance(pair, list | tuple) and len(pair) == 2):
        return pair
    name, source = checked_name(pair[0]), pair[1]
    try:
        if isinstance(source, str | os.PathLike):
            with open(os.path.expanduser(source), "rb") as file:  # A shell leaves the ~ of NAME=~/FILE as it is.
                source = file.read(MOST_SAMPLE_BYTES + 1)
        elif hasattr(source, "read"):
            source = source.read(MOST_SAMPLE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        raise OptionError(f"The sample of {name} cannot be read ({reason}).", _OPTION) from error
    if getattr(source, "ndim", None) == 1 and (source.dtype.kind == "f" or source.dtype == "int16"):
        source = _as_wav(source)
    if not isinstance(source, bytes):
        expected = "a path, a binary file, its bytes, or an array of one channel at 16 kHz"
        raise OptionError(f"The sample of {name} must be {expected}.", _OPTION)
    return KnownSpeaker(name, source)


def _as_wav(samples: Any) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, _ARRAY_RATE, 0, "NONE", ""))
        writer.writeframes((samples.clip(-1, 1) * 32767 if samples.dtype.kind == "f" else samples).astype("<i2"))
    return file.getvalue()
