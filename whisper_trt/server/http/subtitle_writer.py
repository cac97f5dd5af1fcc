"""The child process that writes one request's subtitles. It is sent the body, and sends one answer."""

import html
import os
import signal
import socket
import sys
from collections import defaultdict
from contextlib import suppress
from typing import Any, get_args, get_type_hints

from whisper_trt.audio.samples import MOST_CHANNELS
from whisper_trt.errors import OptionError
from whisper_trt.formats.subtitles import one_line
from whisper_trt.options import check_choice, check_number, check_text
from whisper_trt.processes.channel import Receiver, frame
from whisper_trt.results import Loss, Segment, Transcript
from whisper_trt.server.fields import given, parse_object

_LATEST_SECONDS = 10**8
_LONGEST_NAME = 100
_KINDS_OF_LOSS = get_args(get_type_hints(Loss)["kind"])


def _serve(descriptor: int, format: str) -> None:
    """The answer is the subtitles' bytes, or the message and the option of a refusal."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals every process, and the parent drains.
    os.nice(10)  # Live streams come first.
    with socket.socket(fileno=descriptor) as parent, suppress(EOFError, ConnectionError):
        try:
            answer: Any = _read_transcript(Receiver(parent).receive(), format).render(format).encode(errors="replace")
        except OptionError as error:
            answer = (str(error), error.option)
        parent.sendall(frame(answer))


def _read_transcript(body: bytes, format: str) -> Transcript:
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise OptionError(f"The body must be JSON in UTF-8: byte {error.start} is not.") from error
    fields = given("The body", parse_object(text, "The body", most_values=len(text)))
    for name, listed in (("segments", fields.get("segments")), ("losses", fields.get("losses", []))):
        if not isinstance(listed, list):
            raise OptionError(f"{name} must be a list.", name)
    check_number("duration", duration := fields.get("duration", _LATEST_SECONDS), 0, _LATEST_SECONDS)
    warnings = fields.get("warnings", [])
    if not isinstance(warnings, list) or not all(isinstance(each, str) for each in warnings):
        raise OptionError("warnings must be a list of texts.", "warnings")
    segments = tuple(_read_segment(given("A segment", each), format) for each in fields["segments"])
    if format == "json" and "duration" not in fields:  # Cues only need a limit, but here it is stated.
        duration = max((segment.end for segment in segments), default=0)
    losses = tuple(_read_loss(given("A loss", each)) for each in fields.get("losses", ()))
    return Transcript(segments, _longest_spoken(segments), duration, tuple(warnings), losses=losses)


def _longest_spoken(segments: tuple[Segment, ...]) -> str | None:
    seconds: defaultdict[str, float] = defaultdict(float)
    for segment in segments:
        if segment.language:
            seconds[segment.language] += segment.end - segment.start
    return max(seconds, key=seconds.__getitem__, default=None)


def _check_stretch(fields: dict[str, Any]) -> None:
    check_number("start", fields.get("start"), 0, _LATEST_SECONDS)
    check_number("end", fields.get("end"), fields["start"], _LATEST_SECONDS)
    check_number("channel", fields.get("channel", 0), 0, MOST_CHANNELS - 1, whole=True)


def _read_loss(fields: dict[str, Any]) -> Loss:
    _check_stretch(fields)
    check_choice("kind", fields.get("kind"), _KINDS_OF_LOSS)
    check_text("reason", reason := fields.get("reason", ""))
    return Loss(fields["kind"], fields["start"], fields["end"], fields.get("channel"), reason)


def _read_segment(fields: dict[str, Any], format: str) -> Segment:
    _check_stretch(fields)
    if not isinstance(fields.get("text"), str):
        raise OptionError("Each segment needs a text.", "text")
    if not isinstance(name := fields.get("speaker", ""), str) or len(name) > _LONGEST_NAME:
        raise OptionError(f"speaker must be a text of up to {_LONGEST_NAME} characters.", "speaker")
    check_text("language", fields.get("language"))
    name = html.escape(one_line(name), quote=False) if format == "vtt" else one_line(name)  # There it is in a tag.
    language, channel = fields.get("language"), fields.get("channel")
    return Segment(fields["start"], fields["end"], fields["text"], language=language, channel=channel, name=name)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
