"""The options that every entry point shares. Flags, keywords, protocols and the OpenAPI document all come from here."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.known_speakers import KnownSpeaker, checked_known_speakers
from whisper_trt.languages import LANGUAGE_NAMES, language_tags
from whisper_trt.schema import Schema, option, refusal
from whisper_trt.vocabulary import GivenReplacements, GivenTerms, Term, checked_replacements, checked_terms

MAX_BEAM_SIZE = 8
OLDEST_FP8_CAPABILITY = (8, 9)
MAX_BATCH_SIZE = 256
MOST_SPEAKERS = 64
_MOST_ENGINES = 64
_MOST_ADDED_MODELS = 32
_ALIASED = re.compile(r"([^/=]*)=(.*)", re.DOTALL)  # A folder may have = in its name, after a slash.
BACKENDS = ("auto", "tensorrt", "torch")
REDACTIONS = ("numbers", "aggressive_numbers", "pci")
_Path = str | os.PathLike[str]


def check_number(name: str, value: object, lowest: float, highest: float, *, whole: bool = False) -> None:
    """This and the next three are for a lone value that is not an option of a schema."""
    kinds = (int,) if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not lowest <= value <= highest:
        raise refusal(name, value, f"a {'whole ' if whole else ''}number from {lowest} to {highest}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise refusal(name, value, "one of " + ", ".join(choices))


def check_text(name: str, value: object) -> None:
    if value is not None and not isinstance(value, str):
        raise refusal(name, value, "text")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise refusal(name, value, "true or false")


def checked_language(given: str | Sequence[str]) -> str | None:
    if isinstance(given, str) and given in LANGUAGE_NAMES:  # Options are copied, and so checked, for every window.
        return given
    if not (isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)):
        check_text("language", given)
    return ",".join(language_tags(given)) or None


def _checked_hotwords(given: GivenTerms) -> GivenTerms | None:
    """A string stays one, since WhisperLive's own server takes no list."""
    terms = checked_terms(given)
    return given if isinstance(given, str) else terms or None


def checked_replace(given: GivenReplacements) -> GivenReplacements | None:
    return checked_replacements(given) or None


def checked_redact(given: str | Sequence[str]) -> tuple[str, ...] | None:
    """Deepgram's clients turn it off with false."""
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    kinds = [kind for kind in listed if kind not in (False, "false", "False")]
    for kind in kinds:
        check_choice("redact", kind, REDACTIONS)
    return tuple(dict.fromkeys(kinds)) or None


@dataclass(frozen=True, kw_only=True)
class TranscriptionOptions(Schema):
    """How to transcribe one file or stream. Requests with different options share a batch."""

    language: str | None = option(
        None, "such as en, zh-TW or English, or a choice such as en,de", clean=checked_language, changeable=True
    )
    task: str = option("transcribe", "translate gives English text", choices=("transcribe", "translate"))
    beam_size: int = option(5, "hypotheses in a search; a server has its own default", within=(1, MAX_BEAM_SIZE))
    patience: float = option(1.0, "a search ends once beam_size * patience hypotheses have ended", within=(0.1, 4))
    length_penalty: float = option(1.0, "hypotheses rank by log-probability / length ** this", within=(0, 4))
    temperature: float = option(0.0, "0 searches; above 0 it samples, unless there are terms", within=(0, 1))
    initial_prompt: str | None = option(None, "text to treat as coming before the audio; it sets style", "TEXT")
    hotwords: GivenTerms | None = option(
        None, "terms to listen for", "TERM,...", clean=_checked_hotwords, repeated=True, changeable=True
    )
    replace: GivenReplacements | None = option(
        None, "whole words to replace", "FROM=TO", clean=checked_replace, repeated=True, changeable=True
    )
    numerals: bool = option(False, "write numbers in digits, and dictated digits as one number", changeable=True)
    redact: str | Sequence[str] | None = option(
        None, "hide numbers, in digits or in words", choices=REDACTIONS, clean=checked_redact, repeated=True
    )
    word_timestamps: bool = option(False, "give each word's time and probability")
    vad_threshold: float = option(0.5, "of the speech detector; 0 takes every sound for speech", within=(0, 1))
    no_speech_threshold: float = option(0.6, "drop doubtful text whose no-speech probability is higher", within=(0, 1))
    track: int | None = option(None, "the file's audio track, if not the one that a player chooses", within=(1, 1000))
    split_channels: bool = option(False, "transcribe each channel apart, as a speaker of its own, and do not mix them")
    speakers: bool = option(False, "tell voices apart, and label the text with who spoke")
    max_speakers: int | None = option(None, "the most voices to find in a channel", within=(1, MOST_SPEAKERS))
    known_speakers: tuple[KnownSpeaker, ...] | None = option(
        None,
        "name this person, whose voice is in the file; it implies speakers",
        "NAME=FILE",
        clean=checked_known_speakers,
        repeated=True,
        flags=("--known-speaker",),
    )
    model: str | None = option(None, "one of those that are loaded, if not the default", "NAME")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.known_speakers:
            object.__setattr__(self, "speakers", True)
        if self.max_speakers is not None and not self.speakers:
            raise OptionError("max_speakers applies only with speakers.", "max_speakers")

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return checked_terms(self.hotwords)

    def without_samples(self) -> "TranscriptionOptions":
        """Every window takes its options to the engine, which may be in another process."""
        return replace(self, known_speakers=None) if self.known_speakers else self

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
class LiveOptions(Schema):
    """What a client may choose for a stream, beside how it is transcribed."""

    pause_seconds: float = option(0.5, "the silence that ends an utterance", "S", within=(0, 10), changeable=True)
    whole_sentences: bool = option(False, "complete text at a sentence's end, not at each pause", changeable=True)
    flush_after_seconds: float | None = option(
        None, "end the turn if no audio comes for so long", "S", within=(0.1, 60)
    )


def _alias_and_name(model: str) -> tuple[str | None, str]:
    aliased = _ALIASED.fullmatch(model)
    return (aliased[1], aliased[2]) if aliased else (None, model)


def _checked_models(given: object) -> tuple[str, ...]:
    models = given if isinstance(given, list | tuple) else [given]
    if len(models) > _MOST_ADDED_MODELS or not all(isinstance(each, str | os.PathLike) for each in models):
        raise refusal("add_models", given, f"a list of up to {_MOST_ADDED_MODELS} models")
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
        raise refusal("device", given, f"auto, cpu, cuda or cuda:N, all, or {lists}")
    return ",".join([f"cuda:{int(number)}" for number in numbers] if on_gpus else names)


def _path(given: _Path) -> _Path:
    return given  # Whoever opens it says what is wrong with it.


@dataclass(frozen=True, kw_only=True)
class EngineOptions(Schema):
    """Which models to load, and how to run them."""

    model: _Path | None = option(
        None, "NAME[@REVISION] on the hub, a folder or a .pt file (default: turbo on a GPU, base on a CPU)", clean=_path
    )
    add_models: tuple[str, ...] = option(
        (), "load this model too", "[ALIAS=]NAME", clean=_checked_models, repeated=True, flags=("--add-model",)
    )
    backend: str = option("auto", "auto times both on this GPU and keeps the faster", choices=BACKENDS)
    device: str = option("auto", "cpu, cuda, cuda:N, all, or a list such as cuda:0,cuda:1", clean=_checked_devices)
    precision: str = option(
        "auto",
        "auto is float16, with partials in fp8 from compute capability 8.9; float32 is for a CPU",
        choices=("auto", "float32", "float16", "fp8"),
    )
    max_batch_size: int | None = option(None, "windows in the decoder at once", within=(1, MAX_BATCH_SIZE))
    gpu_memory_gb: float | None = option(None, "use no more GPU memory than this", "GB", within=(1, 4096))
    lora: _Path | None = option(None, "a PEFT adapter to merge into the weights", "DIR", clean=_path)
    engine_dir: _Path | None = option(None, "run the engines that `whisper-trt build` made", "DIR", clean=_path)
    full_windows: bool = option(False, "encode all 30 s of padding, which is slower")
    speakers: bool = option(False, "load the models that tell voices apart")
    speaker_models: _Path | None = option(None, "a folder that holds them (default: fetch)", "DIR", clean=_path)

    def __post_init__(self) -> None:
        super().__post_init__()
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


@dataclass(frozen=True)
class CueLayout(Schema):
    """The size of a subtitle. A Chinese, Japanese or Korean character is two columns wide."""

    max_line_width: int = option(
        42, "columns in a line", within=(4, 1000), flags=("--max-line-width", "--max_line_width")
    )
    max_line_count: int = option(2, "lines in a cue", within=(1, 10), flags=("--max-line-count", "--max_line_count"))


def downloads_folder() -> Path | None:
    """What `whisper-trt download` filled. If there is one, published models come only from there."""
    chosen = os.environ.get("WHISPER_TRT_DOWNLOADS")
    return Path(chosen).expanduser() if chosen else None


def cache_folder() -> Path:
    """Where engines and timing verdicts are kept. Everything in it can be made again."""
    if chosen := os.environ.get("WHISPER_TRT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whisper-trt"
