"""The query of a `/v1/listen` request. An option that is not known here is refused, unless it is turned off."""

import math
import re
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import QueryParams

from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.audio.samples import MOST_CHANNELS
from whisper_trt.errors import OptionError
from whisper_trt.options import TranscriptionOptions, check_choice, check_number
from whisper_trt.server.fields import named
from whisper_trt.server.refusals import HOW_TO_GET_SPEAKERS
from whisper_trt.server.settings import ServerSettings
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.vocabulary import MAX_BOOST, Term, checked_terms

_RAW_ENCODINGS = {"linear16": "int16", "linear32": "float32", "mulaw": "mulaw", "alaw": "alaw"}
_OTHER_ENCODINGS = ("opus", "ogg-opus", "flac")
_HONOURED = (
    *("encoding", "sample_rate", "channels", "language", "detect_language", "language_hint", "keyterm", "keywords"),
    *("punctuate", "smart_format", "tag", "extra", "interim_results", "endpointing", "vad_events", "utterance_end_ms"),
    *("utterances", "utt_split", "paragraphs", "multichannel", "diarize", "diarize_model", "replace", "no_delay"),
    "model",
)
_WITHOUT_EFFECT = ("version", "tier", "mip_opt_out", "token", "callback_method", "redact_usage")
# Frameworks turn these on by default, so they get a warning and not a refusal.
UP_TO_WHISPER = {
    "filler_words": "Whisper decides which filler words to write, and leaves most of them out.",
    "numerals": "Whisper decides which numbers to write as digits.",
    "profanity_filter": "Profanity is not filtered: Whisper writes what it hears.",
}
# Deepgram's clients ask for as little as 10 ms. Whisper would then hear every few words apart, and mishear them.
_SHORTEST_PAUSE_MS = 300
_LONGEST_TIME_SLICE_SECONDS = 6  # A browser's recorder sends its audio in bursts.
_INTENSIFIER = re.compile(r":(-?(?:\d++(?:\.\d++)?|\.\d++))$")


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
    for name, value in query.multi_items():
        if name not in (*_HONOURED, *_WITHOUT_EFFECT, *UP_TO_WHISPER) and not _is_off(name, value):
            raise OptionError(f"This server does not have the option {name[:40]!r}. Leave it out.", name[:40])
    warnings = {name: message for name, message in UP_TO_WHISPER.items() if _flag(query, name)}
    pause_ms, endpointing = 1000 * LiveSettings.pause_seconds, query.get("endpointing", "true").lower()
    if (
        endpointing not in ("true", "false")
        and (pause_ms := _number(query, "endpointing", 10_000)) < _SHORTEST_PAUSE_MS
    ):
        pause_ms = _SHORTEST_PAUSE_MS
        warnings["endpointing"] = f"The shortest pause that ends an utterance is {_SHORTEST_PAUSE_MS} ms."
    live = LiveSettings(
        pause_seconds=pause_ms / 1000,
        holds=endpointing in ("true", "false") and not _flag(query, "no_delay"),
        holds_numbers=_flag(query, "smart_format") or _flag(query, "numerals"),
        long_pause_seconds=_number(query, "utterance_end_ms", 60_000, math.inf) / 1000,
        idle_seconds=LiveSettings.idle_seconds if (pcm := _pcm(query)) else _LONGEST_TIME_SLICE_SECONDS,
        partials=_flag(query, "interim_results"),
        separate_turns=True,
        takes_commits=True,
    )
    split, has_model = _flag(query, "multichannel"), not _is_off("diarize_model", query.get("diarize_model", ""))
    if (diarize := _flag(query, "diarize") or has_model) and not (split or has_speakers):
        name = "diarize_model" if has_model else "diarize"
        raise OptionError(f"{name} needs multichannel=true on this server. {HOW_TO_GET_SPEAKERS}", name)
    smart, paragraphs = _flag(query, "smart_format"), _flag(query, "paragraphs")
    echoed = {"tags": query.getlist("tag"), "extra": dict(each.partition(":")[::2] for each in query.getlist("extra"))}
    return Query(
        TranscriptionOptions(
            language=settings.language_for(_language(query)),
            model=query.get("model"),
            beam_size=settings.beam_size,
            word_timestamps=True,
            split_channels=split,
            speakers=diarize and has_speakers,
            **_vocabulary(query, settings),
        ),
        live,
        pcm,
        bare_opus=query.get("encoding") == "opus",
        channels=int(_number(query, "channels", MOST_CHANNELS, 1)) if split else 1,
        diarize=diarize,
        punctuate=_flag(query, "punctuate") or smart or paragraphs,
        endpointing=endpointing != "false",
        vad_events=_flag(query, "vad_events"),
        utterance_pause=_number(query, "utt_split", 60, 0.8) if _flag(query, "utterances") else None,
        paragraphs=paragraphs or smart,
        metadata={name: value for name, value in echoed.items() if value},
        warnings=warnings,
    )


def _is_off(name: str, value: str) -> bool:
    return value.lower() in ("", "false") or (name, value) == ("alternatives", "1")


def _flag(query: QueryParams, name: str) -> bool:
    check_choice(name, value := query.get(name, "false").lower(), ("true", "false"))
    return value == "true"


def _number(query: QueryParams, name: str, highest: float, default: float = 0) -> float:
    if (text := query.get(name)) is None:
        return default
    check_number(name, float(text) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text) else text, 0, highest)
    return int(text) if text.isdecimal() else float(text)


def _language(query: QueryParams) -> str | None:
    detect = [value for value in query.getlist("detect_language") if value.lower() != "false"]
    if detect:
        return ",".join(value for value in detect if value.lower() != "true") or "auto"
    if (language := query.get("language")) in (None, "multi"):
        return ",".join(query.getlist("language_hint")) or (language and "auto")
    return language


def _vocabulary(query: QueryParams, settings: ServerSettings) -> dict[str, Any]:
    terms = [*query.getlist("keyterm"), *filter(None, map(_boosted, query.getlist("keywords")))]
    pairs = [each.partition(":")[::2] for each in query.getlist("replace") if not _is_off("replace", each)]
    with named({"hotwords": "keyterm" if "keyterm" in query else "keywords"}):
        return settings.vocabulary_for(checked_terms(terms), pairs)


def _boosted(keyword: str) -> Term | None:
    """Deepgram's intensifiers are commonly 1 to 10, and a bonus ten times the usual would put the word everywhere."""
    if not (suffix := _INTENSIFIER.search(keyword)):
        return Term(keyword)
    if (intensifier := float(suffix[1])) < 0:
        raise OptionError("keywords cannot suppress a word here: leave out those with a negative boost.", "keywords")
    return Term(keyword[: suffix.start()], min(math.sqrt(intensifier), MAX_BOOST)) if intensifier else None


def _pcm(query: QueryParams) -> PcmFormat | None:
    if (encoding := query.get("encoding")) is not None:
        check_choice("encoding", encoding, (*_RAW_ENCODINGS, *_OTHER_ENCODINGS))
    if encoding not in _RAW_ENCODINGS:
        return None
    if "sample_rate" not in query:
        raise OptionError(f"The encoding {encoding} needs a sample_rate.", "sample_rate")
    rate, channels = int(_number(query, "sample_rate", 192_000)), int(_number(query, "channels", MOST_CHANNELS, 1))
    return PcmFormat(_RAW_ENCODINGS[encoding], rate, channels)
