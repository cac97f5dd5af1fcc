"""`whisper-trt bench`: one stream alone sets the standard, then many are held to it."""

import argparse
import json
import logging
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from whisper_trt.cli.arguments import add_connection_arguments, add_transcription_arguments, transcription_options
from whisper_trt.clients.endpoint import handshake_keys
from whisper_trt.clients.errors import ServerError
from whisper_trt.errors import AudioError, OptionError
from whisper_trt.options import check_number

if TYPE_CHECKING:
    from whisper_trt.clients.bench.scoring import LoadReport

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="speech like that which the server will get")
    add("--streams", type=int, required=True, metavar="N", help="clients speaking at once")
    add("--seconds", type=float, default=60.0, help="how long each one speaks (default: 60)")
    add("--stagger", type=float, default=5.0, metavar="SECONDS", help="spread the starts over this long (default: 5)")
    add("--handshake", default="{}", metavar="JSON", help="more handshake keys, such as '{\"use_vad\": false}'")
    add("--json", action="store_true", help="print the figures as JSON")
    add_connection_arguments(parser)
    add_transcription_arguments(parser, leaving_out=["track", "split_channels"])


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.clients.bench.load import FRAME_SECONDS

    check_number("--streams", arguments.streams, 1, 10_000, whole=True)
    check_number("--seconds", arguments.seconds, 1, 3600)
    check_number("--stagger", arguments.stagger, 0, 3600)
    solo, loaded = _measure(
        arguments, handshake_keys(transcription_options(arguments)) | _extra_keys(arguments.handshake)
    )
    if (late := loaded.generator_lateness_p99 or 0) > FRAME_SECONDS:
        logger.warning("This machine sent its audio up to %.2f s late, so the server may do better than shown.", late)

    failures = loaded.failures()
    if arguments.json:
        print(json.dumps({"holds": not failures, "failures": failures, "solo": asdict(solo), "loaded": asdict(loaded)}))
    else:
        _print_table(solo, loaded)
        verdict = "does not hold" if failures else "holds"
        print(f"The server {verdict} {_streams(loaded.streams)}.", *failures, sep="\n  ")
    return 1 if failures else 0


def _extra_keys(typed: str) -> dict[str, Any]:
    try:
        return {**json.loads(typed)}
    except (ValueError, TypeError) as error:
        raise OptionError(f"--handshake must be a JSON object ({error}).", "handshake") from error


def _measure(arguments: argparse.Namespace, handshake: dict[str, Any]) -> "tuple[LoadReport, LoadReport]":
    from whisper_trt.clients.bench.load import Clip, clip_from_files, run_load
    from whisper_trt.clients.bench.scoring import score, speech_spans

    seconds = arguments.seconds
    audio = clip_from_files(arguments.files, seconds).audio
    speak = partial(run_load, arguments.url, seconds=seconds, api_key=arguments.api_key)

    logger.info("Speaking for %g s from 1 stream, to learn the words and their times.", seconds)
    [solo] = speak([Clip(audio)], 1, handshake=handshake | {"word_timestamps": True})
    if solo.error:
        raise ServerError(solo.error)
    if not solo.completed:
        raise AudioError("The server completed no text for one stream alone. Give files that hold speech.")
    if not any(segment.words for segment in solo.completed):
        logger.warning("The server gave no word times, so speech is taken to fill each of its segments.")
    clip = Clip(audio, speech_spans(solo.completed), solo.text)

    logger.info("Speaking for %g s from %s.", seconds, _streams(arguments.streams))
    records = speak([clip], arguments.streams, handshake=handshake, stagger_seconds=arguments.stagger)
    for error, count in Counter(record.error for record in records if record.error).most_common(3):
        logger.warning("%s: %s", _streams(count), error)
    return score([replace(solo, speech=list(clip.speech))]), score(records)


def _print_table(solo: "LoadReport", loaded: "LoadReport") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from whisper_trt.clients.bench.scoring import LONGEST_FINAL_LATENCY, LONGEST_LAG, MOST_UNLIKE_WORDS

    rows = [
        ("Lag, p50 (s)", "lag_p50", None),
        ("Lag, p95 (s)", "lag_p95", LONGEST_LAG),
        ("Speech between updates, worst (s)", "update_gap_worst", None),
        ("Speech between updates, p95 (s)", "update_gap_p95", None),
        ("End of speech to final, p50 (s)", "final_latency_p50", None),
        ("End of speech to final, p95 (s)", "final_latency_p95", LONGEST_FINAL_LATENCY),
        ("Newest sample to partial, p95 (s)", "partial_latency_p95", None),
        ("Words unlike one stream's (%)", "wer", MOST_UNLIKE_WORDS),
        ("Words of partials that changed (%)", "partial_error", None),
        ("Streams refused", "refused", 0),
        ("Streams broken off", "broken", 0),
        ("Ends of speech never completed", "dropped", 0),
        ("This client's lateness, p99 (s)", "generator_lateness_p99", None),
    ]
    table = Table(
        "", *(Column(name, justify="right") for name in ("Alone", _streams(loaded.streams), "Limit")), box=None
    )
    for label, name, limit in rows:
        figures = (getattr(solo, name), getattr(loaded, name), limit)
        table.add_row(label, *("" if x is None else f"{x:.3f}" if isinstance(x, float) else str(x) for x in figures))
    Console().print(table)


def _streams(count: int) -> str:
    return f"{count} stream{'s' * (count != 1)}"
