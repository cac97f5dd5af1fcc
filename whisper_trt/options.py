"""The options that every entry point shares. Each is checked once, here."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from whisper_trt.errors import OptionError
from whisper_trt.languages import language_tags
from whisper_trt.vocabulary import GivenReplacements, GivenTerms, Term, checked_replacements, checked_terms

MAX_BEAM_SIZE = 8
MAX_BATCH_SIZE = 256
MOST_SPEAKERS = 64
_MOST_ENGINES = 64
_MOST_ADDED_MODELS = 32
_ALIASED = re.compile(r"([^/=]*)=(.*)", re.DOTALL)  # A folder may have = in its name, after a slash.
BACKENDS = ("auto", "tensorrt", "torch")
PRECISIONS = ("float16", "fp8")
TASKS = ("transcribe", "translate")


def _refuse(name: str, value: object, expected: str) -> OptionError:
    return OptionError(f"{name} must be {expected}, not {repr(value)[:60]}.", name)


def check_number(name: str, value: object, lowest: float, highest: float, *, whole: bool = False) -> None:
    kinds = (int,) if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not lowest <= value <= highest:
        raise _refuse(name, value, f"a {'whole ' if whole else ''}number from {lowest} to {highest}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise _refuse(name, value, "one of " + ", ".join(choices))


def check_text(name: str, value: object) -> None:
    if value is not None and not isinstance(value, str):
        raise _refuse(name, value, "text")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise _refuse(name, value, "true or false")


@dataclass(frozen=True, kw_only=True)
class TranscriptionOptions:
    """How to transcribe one file or stream. Requests with different options share a batch."""

    language: str | None = None  # One forces it. Several, with commas or in a list, limit the choice. None detects it.
    task: str = "transcribe"
    beam_size: int = 5
    patience: float = 1.0  # A search ends once beam_size * patience hypotheses have finished.
    length_penalty: float = 1.0  # Hypotheses rank by log-probability / length ** length_penalty.
    temperature: float = 0.0  # 0 searches. Above 0 it samples one candidate, unless there are terms.
    initial_prompt: str | None = None
    hotwords: GivenTerms | None = None  # Terms to listen for. Read them as `terms`.
    replace: GivenReplacements | None = None  # Read them as `replacements`.
    word_timestamps: bool = False
    vad_threshold: float = 0.5  # 0 takes every sound for speech.
    no_speech_threshold: float = 0.6
    track: int | None = None  # Among a file's audio tracks, from 1. None is the one that a player would choose.
    split_channels: bool = False  # Transcribes each channel apart. Otherwise they are mixed.
    speakers: bool = False  # Tells voices apart, and labels each segment.
    max_speakers: int | None = None  # In each channel that is transcribed.
    model: str | None = None  # A name or an alias of one that is loaded. None is the default.

    def __post_init__(self) -> None:
        if not (isinstance(self.language, list | tuple) and all(isinstance(each, str) for each in self.language)):
            check_text("language", self.language)
        check_text("initial_prompt", self.initial_prompt)
        check_text("model", self.model)
        for name in ("temperature", "vad_threshold", "no_speech_threshold"):
            check_number(name, getattr(self, name), 0, 1)
        check_choice("task", self.task, TASKS)
        check_number("beam_size", self.beam_size, 1, MAX_BEAM_SIZE, whole=True)
        check_number("patience", self.patience, 0.1, 4)
        check_number("length_penalty", self.length_penalty, 0, 4)
        check_flag("word_timestamps", self.word_timestamps)
        check_flag("split_channels", self.split_channels)
        check_flag("speakers", self.speakers)
        if self.max_speakers is not None:
            check_number("max_speakers", self.max_speakers, 1, MOST_SPEAKERS, whole=True)
            if not self.speakers:
                raise OptionError("max_speakers applies only with speakers.", "max_speakers")
        if self.track is not None:
            check_number("track", self.track, 1, 1000, whole=True)
        object.__setattr__(self, "language", ",".join(language_tags(self.language)) or None)
        if self.hotwords is not None:
            terms = checked_terms(self.hotwords)
            if not isinstance(self.hotwords, str):
                object.__setattr__(self, "hotwords", terms or None)
        if self.replace is not None:
            object.__setattr__(self, "replace", checked_replacements(self.replace) or None)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return checked_terms(self.hotwords)

    @property
    def replacements(self) -> tuple[tuple[str, str], ...]:
        return checked_replacements(self.replace)

    @property
    def languages(self) -> list[str]:
        """The codes of those that may be spoken. With none, any may."""
        return list(dict.fromkeys(tag.partition("-")[0] for tag in (self.language or "").split(",") if tag))

    @property
    def forced_language(self) -> str | None:
        return self.languages[0] if len(self.languages) == 1 else None


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """Which models to load, and how to run them."""

    model: str | os.PathLike[str] | None = None  # None is turbo on a GPU and base on a CPU.
    add_models: tuple[str, ...] = ()  # More, each NAME or ALIAS=NAME, for the requests that name them.
    backend: str = "auto"
    device: str = "auto"  # auto, cpu, cuda, cuda:N or all. Several, with commas or in a list, get an engine each.
    precision: str = "float16"  # On a GPU. The CPU always computes in float32.
    max_batch_size: int | None = None  # Windows in the decoder at once. None sizes it from free memory.
    gpu_memory_gb: float | None = None
    lora: str | os.PathLike[str] | None = None
    engine_dir: str | os.PathLike[str] | None = None  # Engines from `whisper-trt build --output`.
    full_windows: bool = False  # Encode all the padding of every window, as Whisper was trained to.
    speakers: bool = False  # Load the models that tell voices apart.
    speaker_models: str | os.PathLike[str] | None = None  # A folder that holds them. None fetches them.

    def __post_init__(self) -> None:
        check_choice("backend", self.backend, BACKENDS)
        check_choice("precision", self.precision, PRECISIONS)
        check_flag("full_windows", self.full_windows)
        check_flag("speakers", self.speakers)
        object.__setattr__(self, "device", _checked_devices(self.device))
        object.__setattr__(self, "add_models", _checked_models(self.add_models))
        if self.max_batch_size is not None:
            check_number("max_batch_size", self.max_batch_size, 1, MAX_BATCH_SIZE, whole=True)
        if self.gpu_memory_gb is not None:
            check_number("gpu_memory_gb", self.gpu_memory_gb, 1, 4096)
        if self.engine_dir is not None:
            if self.backend == "torch":
                raise OptionError("engine_dir holds TensorRT engines, which backend torch cannot run.", "engine_dir")
            object.__setattr__(self, "backend", "tensorrt")

    @property
    def added_models(self) -> list[tuple[str | None, str]]:
        """The alias of each, if it has one, and its name."""
        return list(map(_alias_and_name, self.add_models))

    @property
    def devices(self) -> list[str]:
        return self.device.split(",")

    @property
    def has_several_devices(self) -> bool:
        """Or may have."""
        return self.device == "all" or len(self.devices) > 1


def _alias_and_name(model: str) -> tuple[str | None, str]:
    aliased = _ALIASED.fullmatch(model)
    return (aliased[1], aliased[2]) if aliased else (None, model)


def _checked_models(given: object) -> tuple[str, ...]:
    models = given if isinstance(given, list | tuple) else [given]
    if len(models) > _MOST_ADDED_MODELS or not all(isinstance(each, str | os.PathLike) for each in models):
        raise _refuse("add_models", given, f"a list of up to {_MOST_ADDED_MODELS} models")
    for model in (checked := tuple(map(str, models))):
        alias, name = _alias_and_name(model)
        if not name.strip() or not (alias is None or re.fullmatch(r"[\w.:-]+", alias)):
            expected = "NAME or ALIAS=NAME, where an alias has only letters, digits and . : _ -"
            raise OptionError(f"A model to add must be {expected}, not {model[:60]!r}.", "add_models")
    return checked


def _checked_devices(given: object) -> str:
    names = [str(each).strip() for each in (given if isinstance(given, list | tuple) else str(given).split(","))]
    if len(names) == 1 and names[0] in ("auto", "cuda", "all"):
        return names[0]
    numbers = ["0" if name == "cuda" else name.removeprefix("cuda:") for name in names]
    on_gpus = all(number.isascii() and number.isdecimal() for number in numbers)
    if not (0 < len(names) <= _MOST_ENGINES and (on_gpus or set(names) == {"cpu"})):
        lists = f"a list of up to {_MOST_ENGINES} that are all GPUs or all cpu"
        raise _refuse("device", given, f"auto, cpu, cuda or cuda:N, all, or {lists}")
    return ",".join([f"cuda:{int(number)}" for number in numbers] if on_gpus else names)


@dataclass(frozen=True)
class CueLayout:
    """The size of a subtitle. A Chinese, Japanese or Korean character is two columns wide."""

    max_line_width: int = 42
    max_line_count: int = 2

    def __post_init__(self) -> None:
        check_number("max_line_width", self.max_line_width, 4, 1000, whole=True)
        check_number("max_line_count", self.max_line_count, 1, 10, whole=True)


def downloads_folder() -> Path | None:
    """What `whisper-trt download` filled. If there is one, published models come only from there."""
    chosen = os.environ.get("WHISPER_TRT_DOWNLOADS")
    return Path(chosen).expanduser() if chosen else None


def cache_folder() -> Path:
    """Where engines and timing verdicts are kept. Everything in it can be made again."""
    if chosen := os.environ.get("WHISPER_TRT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whisper-trt"
