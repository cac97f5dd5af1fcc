"""The first message of a WhisperLive client, and later changes to it. Null means the default."""

from dataclasses import dataclass
from typing import Any

from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import OptionError
from whisper_trt.options import TranscriptionOptions, check_choice, check_flag, check_number, check_text
from whisper_trt.server.fields import given, named
from whisper_trt.server.refusals import HOW_TO_GET_SPEAKERS
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.ws.session import StreamRequest
from whisper_trt.transcription.live.settings import LiveSettings

_LONGEST_UID = 256
_MOST_REPEATED_SEGMENTS = 100
_OPTIONS = ("language", "task", "beam_size", "initial_prompt", "word_timestamps", "split_channels")
_FLAGS = ("use_vad", "clip_audio", "enable_translation", "enable_diarization", "whole_sentences", "default_model")
_WIRE_NAMES = {"no_speech_threshold": "no_speech_thresh", "vad_threshold": "vad_parameters.threshold"}
_VAD_KEYS = {"threshold", "min_silence_duration_ms"}
_CHANGEABLE = ("hotwords", "replace", "language", "vad_parameters", "whole_sentences")


@dataclass(frozen=True)
class Handshake:
    request: StreamRequest
    repeated_segments: int
    heartbeat_seconds: float | None
    warnings: list[str]


def read_uid(message: dict[str, Any]) -> str:
    uid = message.get("uid")
    if not isinstance(uid, str) or len(uid) > _LONGEST_UID:
        raise OptionError(f"The handshake needs a uid: any text of up to {_LONGEST_UID} characters.", "uid")
    return uid


def read_handshake(message: dict[str, Any], settings: ServerSettings, has_speakers: bool = False) -> Handshake:
    """Unknown keys are ignored."""
    fields = given("The handshake", message)
    vad = given("vad_parameters", fields.get("vad_parameters"))
    check_text("model", fields.get("model"))
    for name in _FLAGS:
        check_flag(name, fields.get(name, False))
    repeated = fields.get("send_last_n_segments", 10)
    check_number("send_last_n_segments", repeated, 0, 2**63, whole=True)
    pause_ms = vad.get("min_silence_duration_ms", 1000 * LiveSettings.pause_seconds)
    check_number("vad_parameters.min_silence_duration_ms", pause_ms, 0, 10_000)
    pcm = PcmFormat(
        fields.get("audio_format", "int16" if settings.raw_pcm_input else "float32"),
        fields.get("sample_rate", SAMPLE_RATE),
        fields.get("channels", 1),
    )
    check_number("flush_after_seconds", idle := fields.get("flush_after_seconds", LiveSettings.idle_seconds), 0.1, 60)
    if (heartbeat := fields.get("heartbeat_seconds")) is not None:
        check_number("heartbeat_seconds", heartbeat, 0.1, 60)
    options = _options(fields, vad, settings, has_speakers)
    live = LiveSettings(
        pause_seconds=pause_ms / 1000,
        holds="min_silence_duration_ms" not in vad,
        whole_sentences=fields.get("whole_sentences", False),
        idle_seconds=idle,
        reports_progress=options.split_channels or bool(heartbeat),
    )
    request = StreamRequest(options, pcm, live)
    return Handshake(request, min(repeated, _MOST_REPEATED_SEGMENTS), heartbeat, _warnings(fields, vad, options))


def changed_handshake(handshake: dict[str, Any], configure: dict[str, Any]) -> dict[str, Any]:
    """The handshake that asks for the same as both messages. Only `read_handshake` checks its values."""
    changes = {key: value for key, value in configure.items() if key not in ("type", "uid")}
    for key in changes:
        check_choice("A key of configure", key, _CHANGEABLE)
    if "vad_parameters" in changes:
        vad = changes["vad_parameters"]
        for key in given("vad_parameters", vad):
            check_choice("A key of vad_parameters in configure", key, ("min_silence_duration_ms",))
        pause = {"min_silence_duration_ms": None} if vad is None else vad
        changes["vad_parameters"] = (handshake.get("vad_parameters") or {}) | pause
    return handshake | changes


def _options(
    fields: dict[str, Any], vad: dict[str, Any], settings: ServerSettings, has_speakers: bool
) -> TranscriptionOptions:
    settings.check_prompt("initial_prompt", fields.get("initial_prompt"))
    values = {name: fields[name] for name in _OPTIONS if name in fields}
    values.setdefault("beam_size", settings.beam_size)
    # A client that may be talking to WhisperLive has to name a model, even if it wants no particular one.
    values["model"] = None if fields.get("default_model") else fields.get("model")
    values["language"] = settings.language_for(values.get("language"))
    values |= settings.vocabulary_for(fields.get("hotwords"), fields.get("replace"))
    # WhisperLive's client sends max_speakers even with diarization off.
    if has_speakers and _wants_speakers(fields):
        values |= {"speakers": True, "max_speakers": fields.get("max_speakers")}
    thresholds = {"no_speech_threshold": fields.get("no_speech_thresh"), "vad_threshold": vad.get("threshold")}
    with named(_WIRE_NAMES):
        return TranscriptionOptions(**values, **given("thresholds", thresholds))


def _wants_speakers(fields: dict[str, Any]) -> bool:
    return bool(fields.get("enable_diarization") or fields.get("known_speakers"))


def _warnings(fields: dict[str, Any], vad: dict[str, Any], options: TranscriptionOptions) -> list[str]:
    """None is about `model` or `use_vad`: the Chrome extension sends those, and takes any first reply for Ready."""
    asked = {
        f"This server has diarization off, so segments will have no speaker. {HOW_TO_GET_SPEAKERS}": (
            _wants_speakers(fields) and not (options.speakers or options.split_channels)
        ),
        "known_speakers are not recognised: diarization here numbers the speakers, and gives no names.": (
            fields.get("known_speakers") and (options.speakers or options.split_channels)
        ),
        "diarization_threshold has no effect. max_speakers limits the number of speakers.": (
            options.speakers and "diarization_threshold" in fields
        ),
        'This server does not translate text. The task "translate" gives English.': fields.get("enable_translation"),
        "clip_audio has no effect: this server never drops audio.": fields.get("clip_audio"),
        "same_output_threshold has no effect: a pause completes a segment.": (
            fields.get("same_output_threshold", 10) != 10
        ),
        "Of vad_parameters, only threshold and min_silence_duration_ms have an effect.": vad.keys() - _VAD_KEYS,
        f"send_last_n_segments is lowered to the limit of {_MOST_REPEATED_SEGMENTS}.": (
            fields.get("send_last_n_segments", 0) > _MOST_REPEATED_SEGMENTS
        ),
    }
    return [warning for warning, applies in asked.items() if applies]
