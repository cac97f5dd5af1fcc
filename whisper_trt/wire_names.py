"""What each protocol calls the options. One that is not listed here has its own name in all of them."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.options import LiveOptions, TranscriptionOptions, check_number
from whisper_trt.schema import Option, options_of

_OPTIONS = options_of(TranscriptionOptions, LiveOptions)
_OF_SPEAKERS = ("speakers", "max_speakers", "known_speakers")
CHANGEABLE = [name for name, option in _OPTIONS.items() if option.changeable]


@dataclass(frozen=True)
class WireNames:
    """Dots in a name lead into nested objects. One that ends in `_ms` gives its seconds as milliseconds."""

    names: Mapping[str, str]

    @classmethod
    def of(cls, lacking: Collection[str], prefix: str = "", **renamed: str) -> "WireNames":
        return cls({name: renamed.get(name, prefix + name) for name in _OPTIONS if name not in lacking})

    def calling(self, **renamed: str) -> "WireNames":
        return replace(self, names={**self.names, **renamed})

    @cached_property
    def options(self) -> dict[str, Option]:
        return {wire: _OPTIONS[name] for name, wire in self.names.items() if name in _OPTIONS}

    @property
    def changeable(self) -> list[str]:
        return [wire for wire, option in self.options.items() if option.changeable]

    def read(self, fields: Mapping[str, Any], leaving_out: Collection[str]) -> dict[str, Any]:
        """The value of each option, which is None if it is not given."""
        values = {}
        for wire, option in self.options.items():
            value: Any = None if option.name in leaving_out else fields
            for key in wire.split("."):
                value = (value or {}).get(key)
            if wire.endswith("_ms") and option.within and value is not None:
                check_number(wire, value, *(round(1000 * limit) for limit in option.within))
                value /= 1000
            values[option.name] = value
        return values

    def write(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Leaves out the options that the protocol lacks."""
        fields: dict[str, Any] = {}
        for wire, option in self.options.items():
            if option.name in values:
                value = round(1000 * values[option.name]) if wire.endswith("_ms") else values[option.name]
                *parents, key = wire.split(".")
                inner = fields
                for parent in parents:
                    inner = inner.setdefault(parent, {})
                inner[key] = value
        return fields

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Makes errors call each option what the client called it."""
        try:
            yield
        except OptionError as error:
            if error.option is None or error.option not in self.names:
                raise
            name, message = self.names[error.option], str(error)
            if message.startswith(error.option):
                message = name + message.removeprefix(error.option)
            raise OptionError(message, name) from error


WHISPERLIVE = WireNames.of(
    lacking=["track"],
    speakers="enable_diarization",
    no_speech_threshold="no_speech_thresh",
    vad_threshold="vad_parameters.threshold",
    pause_seconds="vad_parameters.min_silence_duration_ms",
)
OPENAI = WireNames.of(
    # The first two go by route and by granularity, and the third in two lists.
    lacking=["task", "word_timestamps", "known_speakers", *options_of(LiveOptions)],
    initial_prompt="prompt",
    vad_threshold="chunking_strategy[threshold]",
)
REALTIME = WireNames.of(
    lacking=["track", "word_timestamps", "split_channels", *_OF_SPEAKERS],
    prefix="session.audio.input.transcription.",
    initial_prompt="session.audio.input.transcription.prompt",
    hotwords="session.audio.input.transcription.keywords",
    vad_threshold="session.audio.input.turn_detection.threshold",
    pause_seconds="session.audio.input.turn_detection.silence_duration_ms",
)
DEEPGRAM = WireNames.of(
    lacking=["track", "known_speakers", "word_timestamps"],  # Its words always have times.
    hotwords="keyterm",
    split_channels="multichannel",
    speakers="diarize",
    pause_seconds="endpointing",
)
ASR_WEBSERVICE = WireNames.of(lacking=["known_speakers", *options_of(LiveOptions)], speakers="diarize")
WHISPER_CPP = WireNames.of(
    # It has its own ways for the first three.
    lacking=["task", "word_timestamps", "split_channels", "known_speakers", *options_of(LiveOptions)],
    initial_prompt="prompt",
    no_speech_threshold="no_speech_thold",
)
WYOMING = WireNames.of(
    lacking=["track", "word_timestamps", "split_channels", *_OF_SPEAKERS, *options_of(LiveOptions)],
    hotwords="transcript_names",
    model="name",
)


def merged_keys(handshake: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A WhisperLive handshake with changes, each of which leaves the other `vad_parameters` as they are."""
    vad = (handshake.get("vad_parameters") or {}) | changes.get("vad_parameters", {})
    return {**handshake, **changes} | ({"vad_parameters": vad} if vad else {})
