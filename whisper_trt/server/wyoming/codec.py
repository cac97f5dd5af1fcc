"""One Wyoming connection is one command: options, audio, `audio-stop`, and then a transcript or an error."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.errors import AudioError, OptionError
from whisper_trt.options import check_number
from whisper_trt.server.fields import listed_texts, read_request
from whisper_trt.server.live.codec import Change, Codec, Decoded, Frame, Message, StreamRequest
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.visit import ChosenModel
from whisper_trt.transcription.events import Event, Lost, Text
from whisper_trt.transcription.live.commands import End
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.version import __version__
from whisper_trt.wire_names import WYOMING

_Asked = dict[str, Any]  # The data of `transcribe`, and the audio's format.

_USUAL_FORMAT = {"rate": 16000, "width": 2, "channels": 1}
# Text is decoded at each pause, so it is ready at `audio-stop`. A hesitation must not put a full stop in a command.
_LIVE = LiveSettings(partials=False, whole_sentences=True)


def info(languages_by_model: dict[str, list[str]]) -> dict[str, Any]:
    def artifact(name: str) -> dict[str, Any]:
        return {"name": name, "description": name, "attribution": {"name": name, "url": ""}, "installed": True}

    models = [artifact(name) | {"version": None, "languages": own} for name, own in languages_by_model.items()]
    return {"type": "info", "data": {"asr": [artifact("whisper-trt") | {"version": __version__, "models": models}]}}


def error_event(refusal: Refusal) -> dict[str, Any]:
    return {"type": "error", "data": {"text": str(refusal), "code": refusal.cause.code}}


class WyomingCodec(Codec[_Asked]):
    """Home Assistant acts on the first transcript that it gets, so a part of a command is never given as one."""

    changes_model = True

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._asked = settings, dict[str, Any]()
        self._texts: list[str] = []
        self._language: str | None = None
        self._is_whole = False
        self.owes_transcript = False

    def decode(self, frame: Frame) -> Decoded:
        self.owes_transcript = True
        if isinstance(frame, bytes):
            return _as_int16(frame, self._asked["width"])
        if (event := json.loads(frame))["type"] != "audio-stop":
            return Change(event["data"])
        if not self._asked:
            raise OptionError("audio-stop came before audio-start.")
        self._is_whole = True
        return End()

    def read(self, change: Change) -> tuple[_Asked, StreamRequest]:
        asked = _USUAL_FORMAT | self._asked | change.message
        check_number("width", asked["width"], 2, 4, whole=True)
        lists = ("transcript_names", "transcript_terms")
        terms = [term for name in lists for term in listed_texts(name, asked.get(name, []))]
        options, _ = read_request(WYOMING, asked, self._settings, hotwords=terms or None)
        return asked, StreamRequest(options, PcmFormat("int16", asked["rate"], asked["channels"]), _LIVE)

    def adopt(self, asked: _Asked, model: ChosenModel) -> Sequence[Message]:
        self._asked = asked
        return ()

    def encode(self, event: Event) -> Sequence[Message]:
        if isinstance(event, Text):
            self._texts.append(event.segment.text)
            self._language = event.segment.language
        elif isinstance(event, Lost) and event.loss.kind == "failed":
            raise Refusal(Cause.DECODING_FAILED, event.loss.description)
        return ()

    def finish(self, seconds: float) -> Sequence[Message]:
        if not self._is_whole:
            return ()
        self.owes_transcript = False
        data = {"text": "".join(self._texts).strip(), "language": self._language, "context": self._asked.get("context")}
        return [{"type": "transcript", "data": data}]

    def reject(self, refusal: Refusal, change: Change | None) -> Sequence[Message]:
        return ()

    def explain(self, refusal: Refusal) -> Sequence[Message]:
        return [error_event(refusal)]


def _as_int16(samples: bytes, width: int) -> bytes:
    """The two highest bytes of each."""
    if width == 2:
        return samples
    if len(samples) % width:
        raise AudioError(f"A chunk of {len(samples)} bytes does not hold whole samples of {width} bytes.")
    return np.frombuffer(samples, np.uint8).reshape(-1, width)[:, -2:].tobytes()
