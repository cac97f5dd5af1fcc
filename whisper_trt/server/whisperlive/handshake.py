"""The first message of a WhisperLive client, and later changes to it. Null means the default."""

from dataclasses import dataclass
from typing import Any

from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import OptionError
from whisper_trt.options import TranscriptionOptions, check_choice, check_flag, check_number, check_text
from whisper_trt.server.fields import given, read_request
from whisper_trt.server.live.codec import StreamRequest
from whisper_trt.server.refusals import HOW_TO_GET_SPEAKERS
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.talks.speaker import Share, read_share
from whisper_trt.server.whisperlive.voices import read_known_speakers, read_voices
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.translation.settings import target_language
from whisper_trt.wire_names import WHISPERLIVE, merged_keys

_LONGEST_UID = 256
_MOST_REPEATED_SEGMENTS = 100
_FLAGS = ("use_vad", "clip_audio", "enable_translation", "enable_diarization", "default_model")
_VAD = "vad_parameters."


@dataclass(frozen=True)
class Handshake:
    request: StreamRequest
    repeated_segments: int
    heartbeat_seconds: float | None
    warnings: list[str]
    share: Share | None
    target_language: str | None  # If its text is to be translated.


def read_uid(message: dict[str, Any]) -> str:
    uid = message.get("uid")
    if not isinstance(uid, str) or len(uid) > _LONGEST_UID:
        raise OptionError(f"The handshake needs a uid: any text of up to {_LONGEST_UID} characters.", "uid")
    return uid


def read_handshake(message: dict[str, Any], settings: ServerSettings, has_speakers: bool = False) -> Handshake:
    """Unknown keys are ignored."""
    fields = given("The handshake", message)
    check_text("model", fields.get("model"))
    for name in _FLAGS:
        check_flag(name, fields.get(name, False))
    check_number("send_last_n_segments", repeated := fields.get("send_last_n_segments", 10), 0, 2**63, whole=True)
    if (heartbeat := fields.get("heartbeat_seconds")) is not None:
        check_number("heartbeat_seconds", heartbeat, 0.1, 60)
    pcm = PcmFormat(
        fields.get("audio_format", "int16" if settings.raw_pcm_input else "float32"),
        fields.get("sample_rate", SAMPLE_RATE),
        fields.get("channels", 1),
    )
    # A client that may be talking to WhisperLive has to name a model, even if it wants no particular one.
    particular: dict[str, Any] = {"model": None} if fields.get("default_model") else {}
    # WhisperLive's client sends max_speakers even with diarization off.
    speakers = has_speakers and _wants_speakers(fields)
    particular |= {"speakers": speakers, "max_speakers": fields.get("max_speakers") if speakers else None}
    particular["known_speakers"] = read_known_speakers(fields.get("known_speakers", [])) if speakers else None
    vad = given("vad_parameters", fields.get("vad_parameters"))
    options, asked = read_request(WHISPERLIVE, fields, settings, **particular)
    if speakers and "voices" in fields:
        asked["voices"] = read_voices(fields["voices"], pcm.channels if options.split_channels else 1)
    live = LiveSettings(
        **asked, holds="pause_seconds" not in asked, reports_progress=options.split_channels or bool(heartbeat)
    )
    request = StreamRequest(options, pcm, live)
    warnings, share = _warnings(fields, vad, options, settings), read_share(fields, settings.talks)
    translates = settings.translator and fields.get("enable_translation")
    target = target_language(fields.get("target_language", "fr"), "target_language") if translates else None
    return Handshake(request, min(repeated, _MOST_REPEATED_SEGMENTS), heartbeat, warnings, share, target)


def changed_handshake(handshake: dict[str, Any], configure: dict[str, Any]) -> dict[str, Any]:
    """The handshake that asks for the same as both messages. Only `read_handshake` checks its values."""
    changes = {key: value for key, value in configure.items() if key not in ("type", "uid")}
    for key in changes:
        check_choice("A key of configure", key, [name.partition(".")[0] for name in WHISPERLIVE.changeable])
    vad_keys = [name.removeprefix(_VAD) for name in WHISPERLIVE.changeable if name.startswith(_VAD)]
    if changes.get("vad_parameters", {}) is None:
        changes["vad_parameters"] = dict.fromkeys(vad_keys)
    for key in given("vad_parameters", changes.get("vad_parameters")):
        check_choice("A key of vad_parameters in configure", key, vad_keys)
    return merged_keys(handshake, changes)


def _wants_speakers(fields: dict[str, Any]) -> bool:
    return bool(fields.get("enable_diarization") or fields.get("known_speakers"))


def _warnings(
    fields: dict[str, Any], vad: dict[str, Any], options: TranscriptionOptions, settings: ServerSettings
) -> list[str]:
    """None is about `model` or `use_vad`: the Chrome extension sends those, and takes any first reply for Ready."""
    asked = {
        f"This server has diarization off, so segments will have no speaker. {HOW_TO_GET_SPEAKERS}": (
            _wants_speakers(fields) and not (options.speakers or options.split_channels)
        ),
        f"known_speakers are not recognised, so the channels have numbers for labels. {HOW_TO_GET_SPEAKERS}": (
            fields.get("known_speakers") and options.split_channels and not options.speakers
        ),
        "diarization_threshold has no effect. max_speakers limits the number of speakers.": (
            options.speakers and "diarization_threshold" in fields
        ),
        'This server was started with no --translator. The task "translate" gives English without one.': (
            fields.get("enable_translation") and not settings.translator
        ),
        "clip_audio has no effect: this server never drops audio.": fields.get("clip_audio"),
        "same_output_threshold has no effect: a pause completes a segment.": (
            fields.get("same_output_threshold", 10) != 10
        ),
        "Of vad_parameters, only threshold and min_silence_duration_ms have an effect.": (
            any(_VAD + key not in WHISPERLIVE.options for key in vad)
        ),
        f"send_last_n_segments is lowered to the limit of {_MOST_REPEATED_SEGMENTS}.": (
            fields.get("send_last_n_segments", 0) > _MOST_REPEATED_SEGMENTS
        ),
    }
    return [warning for warning, applies in asked.items() if applies]
