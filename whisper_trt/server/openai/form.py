"""The fields of a transcription or translation request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import FormData, UploadFile

from whisper_trt.errors import OptionError
from whisper_trt.formats.writers import SUBTITLE_FORMATS
from whisper_trt.known_speakers import MOST_SAMPLE_BYTES, KnownSpeaker, check_count, checked_name, from_base64
from whisper_trt.options import TranscriptionOptions
from whisper_trt.schema import Schema, option, options_of
from whisper_trt.server.fields import from_texts, read_request
from whisper_trt.server.refusals import HOW_TO_GET_SPEAKERS
from whisper_trt.server.settings import ServerSettings
from whisper_trt.vocabulary import merged_terms
from whisper_trt.wire_names import OPENAI

_NAMES, _REFERENCES = "known_speaker_names", "known_speaker_references"


@dataclass(frozen=True)
class FormFields(Schema):
    """Those that only this protocol has."""

    response_format: str = option(
        "json", choices=("json", "text", "srt", "vtt", "ass", "md", "verbose_json", "diarized_json")
    )
    stream: bool = False
    timestamp_granularities: Sequence[str] = option((), choices=("word", "segment"), repeated=True)
    include: Sequence[str] = option((), choices=("logprobs", "progress"), repeated=True)
    languages: Sequence[str] = option((), "to choose among", repeated=True)
    keywords: Sequence[str] = option((), "the same as hotwords", repeated=True)
    known_speaker_names: Sequence[str] = option((), "one for each reference; they imply speakers", repeated=True)
    known_speaker_references: Sequence[str] = option((), "samples of voices, as data URLs in base64", repeated=True)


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

    @property
    def names(self) -> frozenset[str]:
        return frozenset(each.name for each in self.options.known_speakers or ())


def read_form(form: FormData, task: str, settings: ServerSettings, has_speakers: bool = False) -> FileRequest:
    # OpenAI's SDK ends the names of lists with brackets, and other clients do not.
    pairs = [(name.removesuffix("[]"), text) for name, text in form.multi_items() if text and isinstance(text, str)]
    if not has_speakers and "speakers" not in dict(pairs) and _NAMES in dict(pairs):
        raise OptionError(f"{_NAMES} cannot be used: this server has no diarization. {HOW_TO_GET_SPEAKERS}", _NAMES)
    known = _known_speakers(form)
    own, fields = FormFields(**from_texts(pairs, options_of(FormFields))), from_texts(pairs, OPENAI.options)
    response_format, words = own.response_format, "word" in own.timestamp_granularities
    if own.stream and response_format not in ("json", "text", "diarized_json"):
        raise OptionError("stream needs the response_format json, text or diarized_json.", "stream")
    if words and response_format in ("json", "text") and "progress" not in own.include:
        raise OptionError("Word times need the response_format verbose_json.", "timestamp_granularities")
    if (progress := "progress" in own.include) and not own.stream:
        raise OptionError("Progress needs stream=true.", "include")
    if (logprobs := "logprobs" in own.include) and not response_format.endswith("json"):
        raise OptionError("Log-probabilities need the response_format json or verbose_json.", "include")
    fields.setdefault("speakers", response_format == "diarized_json" and has_speakers)
    with (protocol := OPENAI if "hotwords" in fields else OPENAI.calling(hotwords="keywords")).naming_errors():
        terms = _terms(form)
    language = language_choice(fields.get("language"), own.languages)
    options, _ = read_request(
        protocol.calling(known_speakers=_REFERENCES),
        fields,
        settings,
        task=task,
        word_timestamps=words or response_format in SUBTITLE_FORMATS,
        language=language,
        hotwords=terms,
        known_speakers=known,
    )
    if options.speakers and not has_speakers:
        raise OptionError(f"speakers cannot be used on this server. {HOW_TO_GET_SPEAKERS}", "speakers")
    if response_format == "diarized_json" and not (options.speakers or options.split_channels):
        advice = "Leave out speakers=false." if has_speakers else HOW_TO_GET_SPEAKERS
        problem = f"The response_format diarized_json needs split_channels=true, or speakers. {advice}"
        raise OptionError(problem, "response_format")
    return FileRequest(options, response_format, own.stream, logprobs, progress)


def language_choice(language: Any, candidates: Sequence[str]) -> Any:
    if candidates and language:
        raise OptionError("Give language or languages, not both.", "languages")
    return candidates or language


def _known_speakers(form: FormData) -> list[KnownSpeaker]:
    names, samples = ([*form.getlist(name), *form.getlist(f"{name}[]")] for name in (_NAMES, _REFERENCES))
    if not any(names + samples):  # A form's unused fields are empty.
        return []
    with OPENAI.calling(known_speakers=_NAMES).naming_errors():
        check_count(names)
        checked = list(map(checked_name, names))
    if len(names) != len(samples):
        counts = f"There are {len(names)} {_NAMES} and {len(samples)} {_REFERENCES}"
        raise OptionError(f"{counts}. Give one of each for every speaker.", _REFERENCES)
    return list(map(_known_speaker, checked, samples))


def _known_speaker(name: str, sample: str | UploadFile) -> KnownSpeaker:
    """WhisperLive's server takes files in that field, and OpenAI's takes data URLs."""
    if isinstance(sample, UploadFile):
        return KnownSpeaker(name, sample.file.read(MOST_SAMPLE_BYTES + 1))
    head, _, data = sample.partition(";base64,")
    if not head.startswith("data:"):
        raise OptionError(f"The sample of {name} must be a data URL, such as data:audio/wav;base64,...", _REFERENCES)
    with OPENAI.calling(known_speakers=_REFERENCES).naming_errors():
        return from_base64(name, data)


def _terms(form: FormData) -> object:
    """A field with brackets is one term. Others are split at commas, and a lone `hotwords` with none at spaces."""
    keywords = "".join(f"{each}," for each in _exactly(form, "keywords"))
    listed = _exactly(form, "hotwords[]") + _exactly(form, "keywords[]")
    return merged_terms(",".join(_exactly(form, "hotwords")), keywords, listed)


def _exactly(form: FormData, name: str) -> list[str]:
    return [value for value in form.getlist(name) if value and isinstance(value, str)]
