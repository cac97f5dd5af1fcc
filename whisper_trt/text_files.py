"""Reads a file of text that a user has saved, in whatever encoding."""

import os
import re
from pathlib import Path

from whisper_trt.errors import OptionError

# They are most of a subtitle file, and the encoding is guessed from how much the text looks like a language.
_CUE_TIMES = re.compile(rb"[\d\s:,.]{0,24}-->[\d\s:,.]{0,16}")


def read_text(path: str | os.PathLike[str], most_bytes: int, option: str) -> str:
    try:
        with Path(path).open("rb") as file:
            return decoded(file.read(most_bytes + 1), str(path), most_bytes, option)
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.", option) from error


def decoded(data: bytes, name: str, most_bytes: int, option: str) -> str:
    import chardet

    if len(data) > most_bytes:
        raise OptionError(f"{name} is larger than the limit of {most_bytes} bytes.", option)
    if (encoding := chardet.detect(_CUE_TIMES.sub(b" ", data), max_bytes=most_bytes)["encoding"]) is None:
        raise OptionError(f"{name} is not plain text. Save it as UTF-8.", option)
    try:
        return data.decode(encoding)
    except UnicodeError as error:
        raise OptionError(f"In {name}: {error}", option) from error
