"""Reads a Whisper checkpoint: its sizes, its tokenizer and its weights."""

import hashlib
import json
import os
import pickle
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from whisper_trt.errors import StartupError
from whisper_trt.model import openai_format
from whisper_trt.model.hub import download, find_checkpoint, is_distilled_for_english, weight_files
from whisper_trt.model.lora import merge_lora
from whisper_trt.model.tokenizer import Tokenizer

_Contents = tuple[dict[str, Any], dict[str, int], dict[str, Tensor]]  # The config, the vocabulary and the weights.


@dataclass(frozen=True)
class Traits:
    """All that is done differently by a model's size."""

    pads_with_zeros: bool  # It hears short audio better if the spectrogram ends in zeros, and not in silence.
    light_partials: bool  # They do as well with less padding, in pairs and in FP8. Otherwise they stop early.
    lead_in_seconds: float  # It gains nothing from a lead-in that makes a window longer than this.
    hides_languages: bool  # An utterance in a second language leaves only a trace among those of its window.
    guesses_icelandic: bool  # For poor audio, and then it spells any language in that way.
    term_bonus: float  # In natural logarithms, for each token of a key term. A surer model needs more to be swayed.


_TINY_AND_BASE = Traits(
    pads_with_zeros=True,
    light_partials=False,
    lead_in_seconds=30,
    hides_languages=False,
    guesses_icelandic=False,
    term_bonus=3,
)
_LARGER = Traits(
    pads_with_zeros=False,
    light_partials=True,
    lead_in_seconds=12,
    hides_languages=True,
    guesses_icelandic=True,
    term_bonus=5,
)


@dataclass(frozen=True)
class Dimensions:
    mel_bins: int
    width: int
    encoder_layers: int
    encoder_heads: int
    decoder_layers: int
    decoder_heads: int
    audio_positions: int
    text_positions: int
    vocabulary: int

    @property
    def traits(self) -> Traits:
        return _TINY_AND_BASE if self.width <= 512 else _LARGER


@dataclass(frozen=True)
class Checkpoint:
    name: str
    dimensions: Dimensions
    tokenizer: Tokenizer
    alignment_heads: tuple[tuple[int, int], ...]  # (layer, head): the cross-attention heads that follow the audio.
    weights: dict[str, Tensor]  # Mapped from disk, so they take memory only while they are read.
    english_only: bool
    aliases: tuple[str, ...] = ()  # Its other names, by which a request may choose it.

    @property
    def translates(self) -> bool:
        # Turbo and the distilled models had their decoders cut down, then trained again on transcription alone.
        return not self.english_only and self.dimensions.decoder_layers >= self.dimensions.encoder_layers

    @property
    def languages(self) -> list[str]:
        return ["en"] if self.english_only else list(self.tokenizer.languages)

    @cached_property
    def weights_hash(self) -> str:
        def digest(name: str) -> bytes:
            data = self.weights[name].contiguous().view(torch.uint8).numpy().data
            return name.encode() + hashlib.sha256(data).digest()

        with ThreadPoolExecutor() as pool:
            return hashlib.sha256(b"".join(pool.map(digest, sorted(self.weights)))).hexdigest()


def load_checkpoint(model: str | os.PathLike[str], lora: str | os.PathLike[str] | None = None) -> Checkpoint:
    """`model` is a folder, a .pt file, a hub id or a short name. `lora` is the folder of a PEFT adapter to merge."""
    return read_checkpoint(find_checkpoint(model), str(model), lora)


def read_checkpoint(path: Path, name: str, lora: str | os.PathLike[str] | None) -> Checkpoint:
    with _reading(f"The checkpoint in {path}"):
        config, vocabulary, weights = _read_folder(path) if path.is_dir() else _read_openai_file(path)
        dimensions = Dimensions(
            mel_bins=config["num_mel_bins"],
            width=config["d_model"],
            encoder_layers=config["encoder_layers"],
            encoder_heads=config["encoder_attention_heads"],
            decoder_layers=config["decoder_layers"],
            decoder_heads=config["decoder_attention_heads"],
            audio_positions=config["max_source_positions"],
            text_positions=config["max_target_positions"],
            vocabulary=config["vocab_size"],
        )
        tokenizer = Tokenizer(vocabulary, config)
        _check_fit(dimensions, tokenizer, weights)
    if lora is not None:
        with _reading(f"The LoRA adapter in {lora}"):
            adapter_config = _read_json(Path(lora, "adapter_config.json"))
            merge_lora(weights, _read_weights(weight_files(Path(lora), "adapter_model")), adapter_config)
    english_only = not tokenizer.multilingual or is_distilled_for_english(name)
    return Checkpoint(name, dimensions, tokenizer, _alignment_heads(config, dimensions), weights, english_only)


def _read_folder(folder: Path) -> _Contents:
    if (folder / "model.bin").exists() and not weight_files(folder):
        raise _converted(folder)
    config = _read_config(folder)
    return config, _read_vocabulary(folder), _read_weights(weight_files(folder))


def _read_openai_file(file: Path) -> _Contents:
    sizes, weights = openai_format.convert(_load_file(file))
    # With no network, the user can put the relative's JSON files beside the weights.
    beside = (file.parent / "config.json").exists()
    described_in = file.parent if beside else download(openai_format.published_relative(file, sizes))
    return _read_config(described_in) | sizes, _read_vocabulary(described_in), weights


def _read_config(folder: Path) -> dict[str, Any]:
    config = _read_json(folder / "config.json")
    if "lang_ids" in config:  # The hub's copy, whose model.bin is not downloaded.
        raise _converted(folder)
    if config.get("model_type") != "whisper":
        raise ValueError("its config.json does not describe a Whisper model")
    if (activation := config.get("activation_function", "gelu")) != "gelu":
        raise ValueError(f"its activation is {activation}, where Whisper's is gelu")
    if (generation := folder / "generation_config.json").exists():
        config |= {key: value for key, value in _read_json(generation).items() if value is not None}
    return config


def _converted(folder: Path) -> StartupError:
    return StartupError(
        f"The checkpoint in {folder} was converted to CTranslate2's format, for faster-whisper, and cannot be loaded. "
        "Give --model the one that it was converted from: a name such as large-v3, or the fine-tune's own folder."
    )


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise StartupError(
            f"{what} cannot be loaded: {cause}. It must be complete, and in the format that Hugging Face's "
            "save_pretrained writes, or a .pt file of openai-whisper's."
        ) from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"its {path.name} is damaged ({error})") from error
    if not isinstance(content, dict):
        raise ValueError(f"its {path.name} is not a JSON object")
    return content


def _read_vocabulary(folder: Path) -> dict[str, int]:
    if (folder / "tokenizer.json").exists():
        described = _read_json(folder / "tokenizer.json")
        return described["model"]["vocab"] | {token["content"]: token["id"] for token in described["added_tokens"]}
    if not (folder / "vocab.json").exists():
        raise ValueError("it has no tokenizer.json; copy that file from the model that it was trained from")
    vocabulary = _read_json(folder / "vocab.json")
    # Which of these two holds the special tokens depends on the release of transformers that saved them.
    if (folder / "added_tokens.json").exists():
        vocabulary |= _read_json(folder / "added_tokens.json")
    if (folder / "tokenizer_config.json").exists():
        added = _read_json(folder / "tokenizer_config.json").get("added_tokens_decoder", {})
        vocabulary |= {token["content"]: int(number) for number, token in added.items()}
    if "<|startoftranscript|>" not in vocabulary:
        raise ValueError("no file has its special tokens; copy tokenizer.json from the model that it was trained from")
    return vocabulary


def _read_weights(files: list[Path]) -> dict[str, Tensor]:
    if not files:
        raise ValueError("it has no weights in .safetensors or .bin form")
    weights = {name: weight for file in files for name, weight in _load_file(file).items()}
    return {name.removeprefix("base_model.model.").removeprefix("model."): value for name, value in weights.items()}


def _load_file(file: Path) -> Any:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        return torch.load(file, "cpu", weights_only=True, mmap=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"its {file.name} is damaged, cut short, or holds something other than weights") from error


def _check_fit(dimensions: Dimensions, tokenizer: Tokenizer, weights: dict[str, Tensor]) -> None:
    """Files from different models would otherwise fail at the first request, or write nonsense."""
    shapes = {
        "encoder.conv1.weight": (dimensions.width, dimensions.mel_bins, 3),
        "encoder.embed_positions.weight": (dimensions.audio_positions, dimensions.width),
        "decoder.embed_positions.weight": (dimensions.text_positions, dimensions.width),
        "decoder.embed_tokens.weight": (dimensions.vocabulary, dimensions.width),
    }
    beyond = (f"encoder.layers.{dimensions.encoder_layers}.", f"decoder.layers.{dimensions.decoder_layers}.")
    misfits = [name for name, shape in shapes.items() if weights[name].shape != shape]
    if misfits := misfits + [name for name in weights if name.startswith(beyond)]:
        raise ValueError(f"its config.json does not fit the weight {misfits[0]}")
    if dimensions.vocabulary - tokenizer.first_timestamp <= dimensions.audio_positions:
        raise ValueError("its tokenizer leaves too few ids for timestamps, so it belongs to another model")
    if any(token >= dimensions.vocabulary for token in (*tokenizer.suppressed, *tokenizer.suppressed_at_first)):
        raise ValueError("it suppresses tokens that lie outside its vocabulary")


def _alignment_heads(config: dict[str, Any], dimensions: Dimensions) -> tuple[tuple[int, int], ...]:
    """The heads that the checkpoint names. Without them, all heads of the later half of the decoder serve."""
    layers, heads = dimensions.decoder_layers, dimensions.decoder_heads
    named = [(layer, head) for layer, head in config.get("alignment_heads", ())]
    if named and all(layer < layers and head < heads for layer, head in named):
        return tuple(sorted(set(named)))
    return tuple((layer, head) for layer in range(layers // 2, layers) for head in range(heads))
