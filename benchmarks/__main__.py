"""Runs whisper-trt and its peers on the same device, prints tables, and writes the figures as JSON."""

import argparse
import importlib
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import (
    accuracy,
    align,
    channels,
    conversation,
    files,
    finalize,
    languages,
    long,
    partials,
    report,
    sentences,
    startup,
    streams,
    terms,
    turns,
    utterances,
    windows,
)
from benchmarks.setting import VARIANTS, Figures, Setting, gpu_name

_SCRIPTED = ("engines", "faults", "pauses", "readers")


def _import_and_measure(name: str, setting: Setting, function: str = "measure") -> Figures:
    """For sections that need packages which the others do not: the tests', for the scripted model, or pyannote."""
    return getattr(importlib.import_module(f"benchmarks.{name}"), function)(setting)


_SECTIONS: dict[str, Callable[[Setting], Figures]] = {
    "windows": windows.measure,
    "files": files.measure,
    "streams": streams.measure,
    "calls": streams.measure_calls,
    "finalize": finalize.measure,
    "turns": turns.measure,
    "utterances": utterances.measure,
    "clips": utterances.measure_one_at_a_time,
    "folding": utterances.measure_folding,
    "accuracy": accuracy.measure,
    "conversation": conversation.measure,
    "languages": languages.measure,
    "partials": partials.measure,
    "sentences": sentences.measure,
    "sentences-streams": streams.measure_with_whole_sentences,
    "terms": terms.measure,
    "terms-streams": streams.measure_with_terms,
    "channels": channels.measure,
    "align": align.measure,
    "speakers": partial(_import_and_measure, "speakers"),
    "speakers-file": partial(_import_and_measure, "speakers", function="measure_speed"),
    "speakers-names": partial(_import_and_measure, "speakers", function="measure_names"),
    "speakers-streams": streams.measure_with_speakers,
    "scaling": windows.measure_scaling,
    "overload": streams.measure_overload,
    "startup": startup.measure,
    "small-cards": startup.measure_small_cards,
    "long": long.measure,
    **{name: partial(_import_and_measure, name) for name in _SCRIPTED},
}
_HEADLINE = ["windows", "files", "streams"]
_STREAM_COUNTS = {"auto": (1200, 1400, 1600), "tensorrt": (500, 650, 800), streams.PEER: (1, 5, 10, 20, 40)}
_PACKAGES = {"torch", "triton", "tensorrt", "tensorrt-rtx-cu13", "ctranslate2", "faster-whisper", "whisper-live"}


def _counts(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, counts = text.partition("=")
    return name, tuple(map(int, counts.split(",")))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(_SECTIONS)} (default: the first three)")
    add("--model", default="turbo", help="the checkpoint with real weights (default: turbo)")
    add("--device", default="cuda", help="cpu, cuda or cuda:N (default: cuda)")
    add("--variants", nargs="+", choices=VARIANTS, help="default: auto, tensorrt and fp8, or torch on a CPU")
    add("--speech", type=Path, default=os.environ.get("WHISPER_TRT_SPEECH"), help="default: $WHISPER_TRT_SPEECH")
    add("--work", type=Path, default=Path(tempfile.gettempdir(), "whisper-trt-benchmarks"), help="takes about 15 GB")
    add("--speaker-models", type=Path, metavar="DIR", help="default: fetched from their hubs")
    add("--no-peers", action="store_true")
    add("--streams", nargs="+", type=_counts, default=[], metavar="NAME=N,N", help="such as auto=100,150")
    add("--seconds", type=float, default=60, help="that each stream speaks for (default: 60)")
    add("--peer-files", type=int, metavar="N", help="time faster-whisper on this many of the files (default: all)")
    add("--json", type=Path, metavar="FILE")
    add("--plot", type=Path, metavar="FILE", help="an image of latency against streams")
    arguments = parser.parse_args()
    arguments.sections = arguments.sections or _HEADLINE
    if unknown := set(arguments.sections) - _SECTIONS.keys():
        parser.error(f"unknown section: {', '.join(unknown)}")
    if set(arguments.sections) - {"windows", "scaling", "startup", *_SCRIPTED} and not arguments.speech:
        parser.error("these sections need recorded speech: give --speech (see docs/development.md)")
    return arguments


def main() -> int:
    arguments = _parse()
    arguments.work.mkdir(parents=True, exist_ok=True)
    setting = Setting(
        model=arguments.model,
        device=arguments.device,
        variants=tuple(arguments.variants or (["torch"] if arguments.device == "cpu" else ["auto", "tensorrt", "fp8"])),
        speech=arguments.speech,
        work=arguments.work,
        peers=not arguments.no_peers,
        streams=_STREAM_COUNTS | dict(arguments.streams),
        seconds=arguments.seconds,
        peer_files=arguments.peer_files,
        speaker_models=arguments.speaker_models,
    )
    versions = {name: each.version for each in distributions() if (name := each.name.replace("_", "-")) in _PACKAGES}
    figures: Figures = {
        "machine": {"gpu": gpu_name(setting), "cores": os.cpu_count(), "model": setting.model} | versions
    }
    report.print_table("machine", figures["machine"])
    failed = False
    for section in arguments.sections:
        try:
            figures[section] = _SECTIONS[section](setting)
            report.print_table(section, figures[section])
        except Exception:  # The other sections take minutes, and their figures still stand.
            traceback.print_exc()
            failed = True
        by_variant = {variant: report.ratios(figures, variant) for variant in setting.variants}
        figures |= {"ratios": by_variant[setting.variants[0]], "ratios_by_variant": by_variant}
        if arguments.json:
            arguments.json.write_text(json.dumps(figures, indent=1))
    if figures["ratios"]:
        report.print_table("times the peer", figures["ratios_by_variant"])
    if figures["ratios"].get("turbo_streams", 0) is None:
        print("WhisperLive held no stream within the limit on lag, so there is no ratio for turbo_streams.")
    if arguments.plot and "streams" in figures:
        report.plot_latency(figures["streams"], arguments.plot)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
