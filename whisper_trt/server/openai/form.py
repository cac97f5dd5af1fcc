"""The fields of a transcription or translation request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import FormData

from whisper_trt.errors import OptionError
from whisper_trt.options import TranscriptionOptions, check_choice
from whisper_trt.server.fields import given, named
from whisper_trt.server.refusals import HOW_TO_GET_SPEAKERS
from whisper_trt.server.settings import ServerSettings
from whisper_trt.vocabulary import merged_terms

_FORMATS = ("json", "text", "srt", "vtt", "md", "verbose_json", "diarized_json")
_WIRE_NAMES = {"vad_threshold": "chunking_strategy[threshold]"}
_KNOWN_SPEAKERS = ("known_speaker_names", "known_speaker_references")


@dataclass(frozen=True)
class FileRequest:
    options: TranscriptionOptions
    response_format: str
    stream: bool
    logprobs: bool
    progress: bool

    @property
    def diarized(self) -> bool:
        """Whether JSON lists the segments with their speakers, as `diarized_json` does."""
        return self.response_format == "diarized_json" or self.options.speakers


def read_form(form: FormData, task: str, settings: ServerSettings, has_speakers: bool = False) -> FileRequest:
    for name in _KNOWN_SPEAKERS:
        if _texts(form, name):
            raise OptionError(f"{name} cannot be used: this server has no diarization by name, only by number.", name)
    response_format = _text(form, "response_format") or "json"
    check_choice("response_format", response_format, _FORMATS)
    speakers = _speakers(form, response_format == "diarized_json", has_speakers)
    if (stream := _flag(form, "stream")) and response_format not in ("json", "text", "diarized_json"):
        raise OptionError("stream needs the response_format json, text or diarized_json.", "stream")
    granularities = _texts(form, "timestamp_granularities")
    for granularity in granularities:
        check_choice("timestamp_granularities", granularity, ("word", "segment"))
    if "word" in granularities and response_format in ("json", "text"):
        raise OptionError("Word times need the response_format verbose_json.", "timestamp_granularities")
    for extra in (included := _texts(form, "include")):
        check_choice("include", extra, ("logprobs", "progress"))
    if "progress" in included and not stream:
        raise OptionError("Progress needs stream=true.", "include")
    if "logprobs" in included and not response_format.endswith("json"):
        raise OptionError("Log-probabilities need the response_format json or verbose_json.", "include")
    options = _options(form, task, "word" in granularities, speakers, settings)
    return FileRequest(options, response_format, stream, "logprobs" in included, "progress" in included)


def language_choice(language: Any, candidates: Sequence[str]) -> Any:
    if candidates and language:
        raise OptionError("Give language or languages, not both.", "languages")
    return candidates or language


def _speakers(form: FormData, diarized: bool, has_speakers: bool) -> bool:
    speakers = _flag(form, "speakers") if _text(form, "speakers") else diarized and has_speakers
    if speakers and not has_speakers:
        raise OptionError(f"speakers cannot be used on this server. {HOW_TO_GET_SPEAKERS}", "speakers")
    if diarized and not (speakers or _flag(form, "split_channels")):
        advice = "Leave out speakers=false." if has_speakers else HOW_TO_GET_SPEAKERS
        problem = f"The response_format diarized_json needs split_channels=true, or speakers. {advice}"
        raise OptionError(problem, "response_format")
    return speakers


def _options(form: FormData, task: str, words: bool, speakers: bool, settings: ServerSettings) -> TranscriptionOptions:
    settings.check_prompt("prompt", prompt := _text(form, "prompt"))
    numbers = {
        "temperature": _number(form, "temperature", float),
        "beam_size": _number(form, "beam_size", int),
        "track": _number(form, "track", int),
        "max_speakers": _number(form, "max_speakers", int),
        "vad_threshold": _number(form, "chunking_strategy[threshold]", float),
    }
    values: dict[str, Any] = {"beam_size": settings.beam_size} | given("numbers", numbers)
    values |= {"split_channels": _flag(form, "split_channels"), "speakers": speakers, "model": _text(form, "model")}
    language = settings.language_for(language_choice(_text(form, "language"), _texts(form, "languages")))
    with named(_WIRE_NAMES | {"hotwords": "hotwords" if _texts(form, "hotwords") else "keywords"}):
        values |= settings.vocabulary_for(_terms(form), _texts(form, "replace"))
        return TranscriptionOptions(
            language=language, task=task, initial_prompt=prompt, word_timestamps=words, **values
        )


def _terms(form: FormData) -> object:
    """A field with brackets is one term. Others are split at commas, and a lone `hotwords` with none at spaces."""
    keywords = "".join(f"{each}," for each in _exactly(form, "keywords"))
    listed = _exactly(form, "hotwords[]") + _exactly(form, "keywords[]")
    return merged_terms(",".join(_exactly(form, "hotwords")), keywords, listed)


def _exactly(form: FormData, name: str) -> list[str]:
    return [value for value in form.getlist(name) if value and isinstance(value, str)]


def _texts(form: FormData, name: str) -> list[str]:
    """OpenAI's SDK ends the names of lists with brackets, and other clients do not."""
    return _exactly(form, name) + _exactly(form, f"{name}[]")


def _text(form: FormData, name: str) -> str | None:
    return next(reversed(_texts(form, name)), None)


def _flag(form: FormData, name: str) -> bool:
    check_choice(name, value := (_text(form, name) or "false").lower(), ("true", "false"))
    return value == "true"


def _number(form: FormData, name: str, kind: type[float]) -> float | str | None:
    """Text that is no number is passed on, for the option's own check to refuse with its range."""
    text = _text(form, name)
    try:
        return None if text is None else kind(text)
    except ValueError:
        return text
