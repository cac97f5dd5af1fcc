"""The configuration of a Realtime transcription session."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.errors import OptionError
from whisper_trt.options import LiveOptions, TranscriptionOptions, check_choice, check_number, check_text
from whisper_trt.server.fields import given, listed_texts, read_request
from whisper_trt.server.live.codec import StreamRequest
from whisper_trt.server.openai.form import language_choice
from whisper_trt.server.settings import ServerSettings
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.turn_ends import TurnLimits
from whisper_trt.wire_names import REALTIME

_INPUT = "session.audio.input"
_G711 = {"audio/pcmu": "mulaw", "audio/pcma": "alaw"}
_DEFAULT_RATE = 24_000
_DEFAULT_VAD: dict[str, Any] = {
    "type": "server_vad",
    "threshold": TranscriptionOptions.vad_threshold,
    "prefix_padding_ms": 300,
    "silence_duration_ms": round(1000 * LiveOptions.pause_seconds),
}
_EAGERNESS = {  # The timeouts are OpenAI's.
    "high": TurnLimits(0.5, 2.0),
    "medium": TurnLimits(0.7, 4.0),
    "auto": TurnLimits(0.7, 4.0),
    "low": TurnLimits(0.9, 8.0),
}
_MODELS_WITHOUT_VAD = ("gpt-live-transcribe", "gpt-realtime-whisper")  # Their clients commit by hand.
_LOGPROBS = "item.input_audio_transcription.logprobs"
_TRANSCRIPTION = f"{_INPUT}.transcription."
_TRANSCRIPTION_KEYS = [
    "languages",
    *(name.removeprefix(_TRANSCRIPTION) for name in REALTIME.options if name.startswith(_TRANSCRIPTION)),
]


@dataclass(frozen=True)
class RealtimeConfig:
    """The three dictionaries are in the protocol's form, and hold only what has an effect.

    `turn_detection` has only what the client has set, because one that sets its own pause is never kept waiting.
    """

    format: dict[str, Any]
    transcription: dict[str, Any]
    turn_detection: dict[str, Any] | None
    model: str  # The loaded one that the client's name means.
    logprobs: bool = False

    @classmethod
    def default(cls, asked_for: str, loaded_name: Callable[[str], str]) -> "RealtimeConfig":
        return cls(_format({}), {}, None if asked_for.startswith(_MODELS_WITHOUT_VAD) else {}, loaded_name(asked_for))

    @property
    def vad(self) -> dict[str, Any] | None:
        """`turn_detection` with its defaults."""
        return None if self.turn_detection is None else _DEFAULT_VAD | self.turn_detection

    def updated(self, session: object, loaded_name: Callable[[str], str]) -> "RealtimeConfig":
        """Keys that are left out keep their value."""
        if not isinstance(session, dict):
            raise OptionError("session must be an object.", "session")
        check_choice("session.type", session.get("type", "transcription"), ("transcription",))
        if session.get("include") not in (None, [], [_LOGPROBS]):
            raise OptionError(f"session.include may list only {_LOGPROBS}.", "session.include")
        audio = given("session.audio", session.get("audio")).get("input", {})
        changes = given(_INPUT, audio)
        transcription = _transcription(self.transcription, changes.get("transcription", {}))
        turn_detection, model = self.turn_detection, changes.get("transcription", {}).get("model") or ""
        if "turn_detection" in audio:
            turn_detection = _turn_detection(turn_detection or {}, audio["turn_detection"])
        elif model.startswith(_MODELS_WITHOUT_VAD):
            turn_detection = None
        return RealtimeConfig(
            _format(changes["format"]) if "format" in changes else self.format,
            transcription,
            turn_detection,
            loaded_name(model) if model else self.model,
            bool(session.get("include", self.logprobs)),
        )

    def describe(self, session_id: str, model_used: str) -> dict[str, Any]:
        is_semantic = "eagerness" in (self.turn_detection or {})
        audio = {
            "format": self.format,
            "transcription": {"model": model_used} | self.transcription,
            "turn_detection": self.turn_detection if is_semantic else self.vad,
            "noise_reduction": None,
        }
        kind = {"type": "transcription", "object": "realtime.transcription_session"}
        return {"id": session_id, **kind, "audio": {"input": audio}, "include": [_LOGPROBS] if self.logprobs else None}

    def stream_request(self, settings: ServerSettings) -> StreamRequest:
        """Raises OptionError for a value that cannot be used."""
        wanted, vad = self.transcription, self.vad or _DEFAULT_VAD
        protocol = REALTIME.calling(languages=f"{_TRANSCRIPTION}languages", sample_rate=f"{_INPUT}.format.rate")
        languages = listed_texts(f"{_TRANSCRIPTION}languages", wanted.get("languages", []))
        keywords = listed_texts(f"{_TRANSCRIPTION}keywords", wanted.get("keywords", []))
        with protocol.naming_errors():
            language = language_choice(wanted.get("language"), languages)
            pcm = PcmFormat(_G711.get(self.format["type"], "int16"), self.format.get("rate", 8000))
        fields = {"session": {"audio": {"input": {"transcription": wanted, "turn_detection": self.turn_detection}}}}
        options, asked = read_request(
            protocol, fields, settings, model=self.model, language=language, hotwords=keywords
        )
        live = LiveSettings(
            **asked,
            holds="pause_seconds" not in asked,
            turn_limits=_EAGERNESS[vad["eagerness"]] if "eagerness" in vad else None,
            partials=False,  # No event takes a delta back.
            separate_turns=True,
            takes_commits=True,
            detects_turns=self.turn_detection is not None,
        )
        return StreamRequest(options, pcm, live)


def _format(value: object) -> dict[str, Any]:
    fields = given(f"{_INPUT}.format", value)
    kind = fields.get("type", "audio/pcm")
    check_choice(f"{_INPUT}.format.type", kind, ("audio/pcm", *_G711))
    return {"type": kind} if kind in _G711 else {"type": kind, "rate": fields.get("rate", _DEFAULT_RATE)}


def _transcription(current: dict[str, Any], changes: Any) -> dict[str, Any]:
    check_text(f"{_INPUT}.transcription.model", given(f"{_INPUT}.transcription", changes).get("model"))
    if "language" in changes or "languages" in changes:  # Either replaces both.
        current = current | {"language": None, "languages": None}
    kept = {key: changes[key] for key in _TRANSCRIPTION_KEYS if key in changes and key != "model"}
    return given("transcription", current | kept)


def _turn_detection(current: dict[str, Any], value: object) -> dict[str, Any] | None:
    if value is None:
        return None
    name = f"{_INPUT}.turn_detection"
    fields = current | given(name, value)
    check_choice(f"{name}.type", kind := fields.pop("type", "server_vad"), ("server_vad", "semantic_vad"))
    if kind == "semantic_vad":
        check_choice(f"{name}.eagerness", eagerness := fields.get("eagerness", "auto"), tuple(_EAGERNESS))
        return {"type": kind, "eagerness": eagerness}
    for key in ("prefix_padding_ms", "silence_duration_ms"):
        check_number(f"{name}.{key}", fields.get(key, 0), 0, 10_000, whole=True)
    return {key: member for key, member in fields.items() if key in _DEFAULT_VAD}
