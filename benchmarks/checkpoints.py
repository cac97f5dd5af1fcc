"""Checkpoints for the benchmarks: seeded random weights of a given shape, and CTranslate2's form of any."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from benchmarks.setting import Setting
from whisper_trt.model.hub import find_checkpoint

_LARGE = {"d_model": 1280, "num_mel_bins": 128, "vocab_size": 51866, "encoder_layers": 32, "decoder_layers": 32}
_LARGE |= {
    f"{part}_{key}": value
    for part in ("encoder", "decoder")
    for key, value in [("attention_heads", 20), ("ffn_dim", 5120)]
}
SHAPES = {"large-v3": _LARGE, "turbo": _LARGE | {"decoder_layers": 4}}


def random_checkpoint(shape: str, tokenizer_from: str, folder: Path) -> Path:
    """Made once in `folder`. The weights have the spread that Whisper is initialised with."""
    from transformers import WhisperConfig, WhisperModel

    made = folder / f"random-{shape}"
    if made.exists():
        return made
    unfinished = made.with_suffix(".unfinished")
    weights_and_shapes = shutil.ignore_patterns("*.safetensors*", "*.bin", "*config.json")
    source = find_checkpoint(tokenizer_from)
    shutil.copytree(source, unfinished, ignore=weights_and_shapes, dirs_exist_ok=True)
    config = json.loads((source / "config.json").read_text()) | SHAPES[shape]
    config.pop("num_hidden_layers", None)  # transformers lets it override encoder_layers.
    generation = json.loads((source / "generation_config.json").read_text())
    generation["alignment_heads"] = [[config["decoder_layers"] - 1, head] for head in range(6)]
    (unfinished / "config.json").write_text(json.dumps(config))
    (unfinished / "generation_config.json").write_text(json.dumps(generation))
    shutil.copyfile(source / "tokenizer_config.json", unfinished / "tokenizer_config.json")

    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in WhisperModel(WhisperConfig(**config)).state_dict().items()}
    generator = torch.Generator("cuda" if torch.cuda.is_available() else "cpu").manual_seed(0)
    weights = {}
    for name, size in shapes.items():
        noise = torch.randn(size, generator=generator, device=generator.device) * 0.02
        weights[f"model.{name}"] = (noise + name.endswith("norm.weight")).half().cpu()
    save_file(weights, unfinished / "model.safetensors", {"format": "pt"})
    return unfinished.rename(made)


def for_ctranslate2(model: str, folder: Path) -> Path:
    """The same weights, converted once into `folder`."""
    from ctranslate2.converters import TransformersConverter

    source, made = find_checkpoint(model), folder / f"ctranslate2-{Path(model).name}"
    if not made.exists():
        unfinished = made.with_suffix(".unfinished")
        beside = [name for name in ("tokenizer.json", "preprocessor_config.json") if (source / name).exists()]
        converter = TransformersConverter(str(source), copy_files=beside, load_as_float16=True)
        converter.convert(str(unfinished), quantization="float16", force=True)
        unfinished.rename(made)
    return made


def load_faster_whisper(setting: Setting, cpu_precision: str = "float32") -> Any:
    """By default, in the precision that we compute in on the same device."""
    from faster_whisper import WhisperModel

    device, precision = ("cpu", cpu_precision) if setting.device == "cpu" else ("cuda", "float16")
    converted = for_ctranslate2(setting.model, setting.work)
    return WhisperModel(str(converted), device, compute_type=precision, cpu_threads=os.cpu_count() or 0)
