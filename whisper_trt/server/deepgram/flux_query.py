"""The query of a `/v2/listen` request, and the `Configure` messages that change it."""

from dataclasses import dataclass, replace
from typing import Any

from starlette.datastructures import QueryParams

from whisper_trt.errors import OptionError
from whisper_trt.options import check_choice, check_flag, check_number
from whisper_trt.schema import Schema, option, options_of
from whisper_trt.server.deepgram.query import Query, read_query
from whisper_trt.server.fields import from_texts, given, listed_texts
from whisper_trt.server.settings import ServerSettings
from whisper_trt.transcription.live.turn_ends import TurnLimits

ENGLISH_MODEL = "flux-general-en"
_AS_IN_V1 = (
    *("model", "encoding", "sample_rate", "keyterm", "replace", "language_hint", "numerals", "profanity_filter"),
    *("redact", "redact_usage", "mip_opt_out", "tag", "token"),
)
_LISTS, _FLAGS = {"keyterms": "keyterm", "language_hints": "language_hint"}, ("numerals", "profanity_filter")
_PAUSE_SECONDS = 0.25  # So that careful text is ready for an eager end. It ends nothing, so no scrap is heard alone.


@dataclass(frozen=True)
class Thresholds(Schema):
    eot_threshold: float = option(TurnLimits.threshold, within=(0.5, 1))
    eager_eot_threshold: float | None = option(None, within=(0.3, 0.9))
    eot_timeout_ms: float = option(round(1000 * TurnLimits.timeout_seconds), within=(500, 60_000))


def read_flux_query(query: QueryParams, settings: ServerSettings) -> tuple[Query, Thresholds]:
    own = options_of(Thresholds)
    for name in query:
        if name not in (*own, *_AS_IN_V1):
            raise OptionError(f"/v2/listen does not have the option {name[:40]!r}. Leave it out.", name[:40])
    thresholds = Thresholds(**from_texts(query.multi_items(), own))
    if (thresholds.eager_eot_threshold or 0) > thresholds.eot_threshold:
        raise OptionError("eager_eot_threshold must not be above eot_threshold.", "eager_eot_threshold")
    language = {ENGLISH_MODEL: "en", "flux-general-multi": "multi"}.get(query.get("model", ""))
    if language == "en" and query.get("language_hint"):
        raise OptionError(f"language_hint needs the model flux-general-multi, not {ENGLISH_MODEL}.", "language_hint")
    shared = [(name, value) for name, value in query.multi_items() if name not in own]
    read = read_query(QueryParams([*shared, *([("language", language)] if language else [])]), settings)
    limits = TurnLimits(thresholds.eot_threshold, thresholds.eot_timeout_ms / 1000)
    live = replace(read.live, pause_seconds=_PAUSE_SECONDS, turn_limits=limits, follows_turns=True, partials=True)
    return replace(read, live=replace(live, takes_commits=False)), thresholds


def changed_flux_query(query: QueryParams, message: dict[str, Any]) -> QueryParams:
    """A key that is left out changes nothing. One that is null goes back to its default, as Pipecat expects."""
    changes: dict[str, list[str]] = {}
    for key, value in message.items():
        check_choice("A key of Configure", key, ("type", "thresholds", *_LISTS, *_FLAGS))
        if key in _LISTS:
            changes[_LISTS[key]] = (
                [value] if isinstance(value, str) else listed_texts(key, [] if value is None else value)
            )
        elif key in _FLAGS:
            check_flag(key, value := False if value is None else value)
            changes[key] = [str(value).lower()]
    thresholds = given("thresholds", message.get("thresholds"))
    for key in message.get("thresholds") or ():
        check_choice("A key of thresholds", key, tuple(options_of(Thresholds)))
        check_number(key, thresholds.get(key, 0), 0, 60_000)
        changes[key] = [str(thresholds[key])] if key in thresholds else []
    kept = [(name, value) for name, value in query.multi_items() if name not in changes]
    return QueryParams([*kept, *((name, value) for name, values in changes.items() for value in values)])
