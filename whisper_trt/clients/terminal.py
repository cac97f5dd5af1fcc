"""What the commands share in writing to a terminal."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live

from whisper_trt.errors import OutputError


def printable(text: str) -> str:
    """With control characters, and the bytes of a file name that are not text, spelled out as escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_in_utf8() -> None:
    """A transcript may be in any script, whatever the locale's encoding can hold."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")


def write_output(text: str) -> None:
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would try again as it exits.
        if isinstance(error, BrokenPipeError):
            raise
        raise OutputError(f"Standard output cannot be written: {error.strerror}.") from error


@contextmanager
def showing(display: Live) -> Iterator[None]:
    """Log lines go above the display. Their handlers were made before it took over standard error."""
    handlers = [
        handler
        for handler in logging.getLogger().handlers
        if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr
    ]
    try:
        with display:
            for handler in handlers:
                handler.setStream(sys.stderr)
            yield
    finally:
        for handler in handlers:
            handler.setStream(sys.stderr)
