"""The query of a `/v1/listen` request. An option that is not known here is refused, unless it is turned off."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import QueryParams

from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.audio.samples import MOST_CHANNELS
from whisper_trt.errors import OptionError
from whisper_trt.options import TranscriptionOptions, check_flag, check_number
from whisper_trt.schema import Schema, option, options_of
from whisper_trt.server.fields import from_texts, read_request
from whisper_trt.server.refusals import HOW_TO_GET_SPEAKERS
from whisper_trt.server.settings import ServerSettings
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.turn_ends import TurnLimits
from whisper_trt.vocabulary import MAX_BOOST, Term
from whisper_trt.wire_names import DEEPGRAM

_RAW_ENCODINGS = {"linear16": "int16", "linear32": "float32", "mulaw": "mulaw", "alaw": "alaw"}
_WITHOUT_EFFECT = ("version", "tier", "mip_opt_out", "token", "callback_method", "redact_usage")
# Frameworks turn these on by default, so they get a warning and not a refusal.
UP_TO_WHISPER = {
    "filler_words": "Whisper decides which filler words to write, and leaves most of them out.",
    "profanity_filter": "Profanity is not filtered: Whisper writes what it hears.",
}
# Deepgram's clients ask for as little as 10 ms. Whisper would then hear every few words apart, and mishear them.
_SHORTEST_PAUSE_MS = 300
_LONGEST_TIME_SLICE_SECONDS = 12  # A browser's recorder sends its audio in bursts, which may end between words.
_INTENSIFIER = re.compile(r":(-?(?:\d++(?:\.\d++)?|\.\d++))$")


@dataclass(frozen=True)
class FileParameters(Schema):
    """Those that only this protocol has."""

    encoding: str | None = option(None, choices=(*_RAW_ENCODINGS, "opus", "ogg-opus", "flac"))
    sample_rate: float | None = option(None, within=(0, 192_000))
    channels: float = option(1, within=(0, MOST_CHANNELS))
    detect_language: Sequence[str] = option((), repeated=True)
    language_hint: Sequence[str] = option((), repeated=True)
    keywords: Sequence[str] = option((), repeated=True)
    tag: Sequence[str] = option((), repeated=True)
    extra: Sequence[str] = option((), repeated=True)
    diarize_model: str = ""
    punctuate: bool = False
    smart_format: bool = False
    paragraphs: bool = False
    utterances: bool = False
    utt_split: float = option(0.8, within=(0, 60))


@dataclass(frozen=True)
class _Parameters(FileParameters):
    interim_results: bool = False
    vad_events: bool = False
    no_delay: bool = False
    utterance_end_ms: float = option(math.inf, within=(0, 60_000))
    filler_words: bool = False
    profanity_filter: bool = False


@dataclass(frozen=True)
class Query:
    options: TranscriptionOptions
    live: LiveSettings
    pcm: PcmFormat | None  # None for audio that says what it is.
    bare_opus: bool
    channels: int  # Of a live stream, that are transcribed apart.
    diarize: bool
    punctuate: bool
    endpointing: bool
    vad_events: bool
    utterance_pause: float | None  # For a file whose utterances are wanted.
    paragraphs: bool
    metadata: dict[str, object]  # Tags and extras to echo.
    warnings: dict[str, str]  # By parameter.


def read_query(query: QueryParams, settings: ServerSettings, has_speakers: bool = False) -> Query:
    known = {*options_of(_Parameters), *DEEPGRAM.options, *_WITHOUT_EFFECT}
    for name, value in (pairs := query.multi_items()):
        if name not in known and not _is_off(name, value):
            raise OptionError(f"This server does not have the option {name[:40]!r}. Leave it out.", name[:40])
    own, fields = _Parameters(**from_texts(pairs, options_of(_Parameters))), from_texts(pairs, DEEPGRAM.options)
    warnings = {name: message for name, message in UP_TO_WHISPER.items() if getattr(own, name)}
    endpointing, pause_seconds = (query.get("endpointing") or "true").lower(), None
    if endpointing not in ("true", "false"):
        check_number("endpointing", fields["endpointing"], 0, 10_000)
        pause_seconds = max(fields["endpointing"], _SHORTEST_PAUSE_MS) / 1000
        if fields["endpointing"] < _SHORTEST_PAUSE_MS:
            warnings["endpointing"] = f"The shortest pause that ends an utterance is {_SHORTEST_PAUSE_MS} ms."
    check_flag("diarize", diarize := fields.get("diarize", False))
    diarize |= (has_model := not _is_off("diarize_model", own.diarize_model))
    options, asked = read_request(
        DEEPGRAM if "keyterm" in query else DEEPGRAM.calling(hotwords="keywords"),
        fields,
        settings,
        language=_language(query.get("language"), own),
        hotwords=[*query.getlist("keyterm"), *filter(None, map(_boosted, own.keywords))],
        replace=[each.partition(":")[::2] for each in query.getlist("replace") if not _is_off("replace", each)],
        numerals=fields.get("numerals") or own.smart_format,
        word_timestamps=True,
        speakers=diarize and has_speakers,
        pause_seconds=pause_seconds,
    )
    if diarize and not (options.split_channels or has_speakers):
        name = "diarize_model" if has_model else "diarize"
        raise OptionError(f"{name} needs multichannel=true on this server. {HOW_TO_GET_SPEAKERS}", name)
    if not (pcm := _pcm(own)):
        asked.setdefault("flush_after_seconds", _LONGEST_TIME_SLICE_SECONDS)
    live = LiveSettings(
        **asked,
        holds=(holds := pause_seconds is None and not own.no_delay),
        turn_limits=TurnLimits(timeout_seconds=LiveSettings.hold_seconds) if holds else None,
        long_pause_seconds=own.utterance_end_ms / 1000,
        partials=own.interim_results,
        separate_turns=True,
        takes_commits=True,
    )
    echoed = {"tags": own.tag, "extra": dict(each.partition(":")[::2] for each in own.extra)}
    return Query(
        options,
        live,
        pcm,
        bare_opus=own.encoding == "opus",
        channels=int(own.channels) if options.split_channels else 1,
        diarize=diarize,
        punctuate=own.punctuate or own.smart_format or own.paragraphs,
        endpointing=endpointing != "false",
        vad_events=own.vad_events,
        utterance_pause=own.utt_split if own.utterances else None,
        paragraphs=own.paragraphs or own.smart_format,
        metadata={name: value for name, value in echoed.items() if value},
        warnings=warnings,
    )


def _is_off(name: str, value: str) -> bool:
    return value.lower() in ("", "false") or (name, value) == ("alternatives", "1")


def _language(language: str | None, own: _Parameters) -> str | None:
    if detect := [value for value in own.detect_language if value.lower() != "false"]:
        return ",".join(value for value in detect if value.lower() != "true") or "auto"
    if language in (None, "multi"):
        return ",".join(own.language_hint) or (language and "auto")
    return language


def _boosted(keyword: str) -> Term | None:
    """Deepgram's intensifiers are commonly 1 to 10, and a bonus ten times the usual would put the word everywhere."""
    if not (suffix := _INTENSIFIER.search(keyword)):
        return Term(keyword)
    if (intensifier := float(suffix[1])) < 0:
        raise OptionError("keywords cannot suppress a word here: leave out those with a negative boost.", "keywords")
    return Term(keyword[: suffix.start()], min(math.sqrt(intensifier), MAX_BOOST)) if intensifier else None


def _pcm(own: _Parameters) -> PcmFormat | None:
    if own.encoding not in _RAW_ENCODINGS:
        return None
    if own.sample_rate is None:
        raise OptionError(f"The encoding {own.encoding} needs a sample_rate.", "sample_rate")
    return PcmFormat(_RAW_ENCODINGS[own.encoding], int(own.sample_rate), int(own.channels))
