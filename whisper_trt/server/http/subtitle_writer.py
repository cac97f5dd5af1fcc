"""The child process that writes one request's subtitles. It is sent the body, and sends one answer."""

import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.formats.reading import read_document
from whisper_trt.formats.writers import render
from whisper_trt.options import CueLayout
from whisper_trt.processes.channel import Receiver, frame


def _serve(descriptor: int, format: str, layout: CueLayout) -> None:
    """The answer is the subtitles' bytes and the reader's notes, or the message and the option of a refusal."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals every process, and the parent drains.
    os.nice(10)  # Live streams come first.
    with socket.socket(fileno=descriptor) as parent, suppress(EOFError, ConnectionError):
        try:
            transcript, notes = read_document(Receiver(parent).receive(), "The body", open_ended=format != "json")
            answer: Any = (render(transcript, format, layout).encode(), notes)
        except OptionError as error:
            answer = (str(error), error.option)
        parent.sendall(frame(answer))


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2], CueLayout(*map(int, sys.argv[3:])))
