"""Flags that several commands share. A flag that is left out keeps the default of its options class."""

import argparse
from dataclasses import fields
from typing import Any

from whisper_trt.options import BACKENDS, MAX_BEAM_SIZE, PRECISIONS, TASKS, EngineOptions, TranscriptionOptions


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model and device").add_argument
    add("--model", help="NAME[@REVISION] on the hub, a folder or a .pt file (default: turbo on a GPU, base on a CPU)")
    add("--backend", choices=BACKENDS, help="auto times both on this GPU and keeps the faster (default: auto)")
    add("--device", help="auto, cpu, cuda or cuda:N (default: auto)")
    add("--precision", choices=PRECISIONS, help="on a GPU; fp8 needs compute capability 8.9 (default: float16)")
    add("--max-batch-size", type=int, metavar="N", help="windows in the decoder at once (default: up to 64)")
    add("--gpu-memory-gb", type=float, metavar="GB", help="use no more GPU memory than this")
    add("--lora", metavar="DIR", help="a PEFT adapter to merge into the weights")
    add("--engine-dir", metavar="DIR", help="run the engines that `whisper-trt build --output DIR` made")


def add_transcription_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("transcription").add_argument
    add("--language", help="such as en, en-US or English (default: detect it)")
    add("--task", choices=TASKS, help="translate gives English text (default: transcribe)")
    add("--beam-size", type=int, metavar="N", help=f"1 to {MAX_BEAM_SIZE} (default: 5, or the server's)")
    add("--initial-prompt", metavar="TEXT", help="text to treat as coming before the audio; it sets style and spelling")
    add("--hotwords", metavar="TEXT", help="names and terms to expect")
    add("--word-timestamps", action="store_true", default=None, help="give each word's time and probability")


def engine_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for `EngineOptions` that the user gave."""
    return _given(arguments, EngineOptions)


def transcription_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for `TranscriptionOptions` that the user gave."""
    return _given(arguments, TranscriptionOptions)


def _given(arguments: argparse.Namespace, options: type) -> dict[str, Any]:
    values = {field.name: getattr(arguments, field.name, None) for field in fields(options)}
    return {name: value for name, value in values.items() if value is not None}
