"""The voices in a handshake: known speakers' samples, and the embeddings that a client carries between connections."""

import base64
from contextlib import suppress
from typing import Any

import numpy as np

from whisper_trt.audio.samples import MOST_CHANNELS
from whisper_trt.errors import OptionError
from whisper_trt.known_speakers import KnownSpeaker, check_count, checked_name, from_base64
from whisper_trt.options import MOST_SPEAKERS
from whisper_trt.speakers.voices import EMBEDDING_SIZE
from whisper_trt.transcription.events import VoiceHeard

_MOST_VOICES = MOST_CHANNELS * MOST_SPEAKERS
_LARGEST_VALUE = 1e9  # An embedding is weighted by seconds of speech.


def read_known_speakers(listed: object) -> list[KnownSpeaker]:
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise OptionError("known_speakers must be a list of objects with name and audio_base64.", "known_speakers")
    check_count(listed)
    return [from_base64(checked_name(each.get("name")), each.get("audio_base64")) for each in listed]


def voice_fields(heard: VoiceHeard) -> dict[str, Any]:
    return {"voice": heard.voice, "channel": heard.channel, "embedding": base64.b64encode(heard.embedding).decode()}


def read_voices(listed: object, channels: int) -> tuple[VoiceHeard, ...]:
    """What `voice_fields` wrote."""
    with suppress(KeyError, TypeError, ValueError):
        if isinstance(listed, list) and len(listed) <= _MOST_VOICES:
            voices = tuple(_read_voice(each, channels) for each in listed)
            if len({each.voice for each in voices}) == len(voices):
                return voices
    raise OptionError("voices must list the latest entry that the server sent for each voice, unchanged.", "voices")


def _read_voice(fields: Any, channels: int) -> VoiceHeard:
    voice, channel, embedding = fields["voice"], fields["channel"], base64.b64decode(fields["embedding"], validate=True)
    values = np.frombuffer(embedding, "<f4")
    is_placed = type(voice) is type(channel) is int and 0 <= voice < _MOST_VOICES and 0 <= channel < channels
    if not (is_placed and len(values) in (0, EMBEDDING_SIZE) and (abs(values) < _LARGEST_VALUE).all()):
        raise ValueError
    return VoiceHeard(voice, embedding, channel=channel)
