"""Reads openai-whisper's .pt files, in the terms of Hugging Face's format."""

import re
from pathlib import Path
from typing import Any

from torch import Tensor

_CONFIG_KEYS = {
    "n_mels": "num_mel_bins",
    "n_audio_state": "d_model",
    "n_audio_layer": "encoder_layers",
    "n_audio_head": "encoder_attention_heads",
    "n_audio_ctx": "max_source_positions",
    "n_text_layer": "decoder_layers",
    "n_text_head": "decoder_attention_heads",
    "n_text_ctx": "max_target_positions",
    "n_vocab": "vocab_size",
}
_WEIGHT_NAME_PARTS = {
    "blocks": "layers",
    "attn": "self_attn",
    "attn_ln": "self_attn_layer_norm",
    "cross_attn": "encoder_attn",
    "cross_attn_ln": "encoder_attn_layer_norm",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "out": "out_proj",
    "mlp.0": "fc1",
    "mlp.2": "fc2",
    "mlp_ln": "final_layer_norm",
    "ln": "layer_norm",
    "ln_post": "layer_norm",
    "token_embedding": "embed_tokens",
    "positional_embedding": "embed_positions.weight",
}
_SIZES_BY_WIDTH = {384: "tiny", 512: "base", 768: "small", 1024: "medium"}
_ENGLISH_VOCABULARY, _LARGE_V3_VOCABULARY = 51_864, 51_866


def convert(saved: Any) -> tuple[dict[str, int], dict[str, Tensor]]:
    """What `torch.load` found in the file, as the sizes of a config.json and the weights."""
    if not isinstance(saved, dict) or not {"dims", "model_state_dict"} <= saved.keys():
        raise ValueError("it lacks the dims and model_state_dict that openai-whisper saves")

    def renamed(name: str) -> str:
        return re.sub(r"mlp\.\d|\w+", lambda part: _WEIGHT_NAME_PARTS.get(part[0], part[0]), name)

    sizes = {ours: saved["dims"][theirs] for theirs, ours in _CONFIG_KEYS.items()}
    return sizes, {renamed(name): weight for name, weight in saved["model_state_dict"].items()}


def published_relative(file: Path, sizes: dict[str, int]) -> str:
    """The short name of the model whose vocabulary and alignment heads fit, since a .pt file holds neither."""
    size = _SIZES_BY_WIDTH.get(sizes["d_model"])
    if sizes["vocab_size"] == _ENGLISH_VOCABULARY:
        return f"{size or 'tiny'}.en"
    if sizes["vocab_size"] == _LARGE_V3_VOCABULARY:
        return "large-v3" if sizes["decoder_layers"] == sizes["encoder_layers"] else "turbo"
    return size or ("large-v1" if file.stem == "large-v1" else "large-v2")  # Only their names tell these two apart.
