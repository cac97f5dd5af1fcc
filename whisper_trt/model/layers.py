"""Whisper's layers, regrouped into stages: the dense work between one attention and the next.

Both back ends compute from this one description. Attention itself lies outside it.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from whisper_trt.errors import StartupError
from whisper_trt.model.checkpoint import Checkpoint

NORM_EPSILON = 1e-5
_LOGITS_ALIGNMENT = 64  # Matrix units need aligned rows, and 51,865 tokens are an odd number.

Layers = TypeVar("Layers")
Part = TypeVar("Part")


@dataclass(frozen=True)
class Norm:
    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class Linear:
    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None


@dataclass(frozen=True)
class NarrowLinear(Linear):
    """For a CPU. Its `weight` has only a shape."""

    multiply: Callable[[Tensor], Tensor]  # It holds the weight, in a library's own form, and the bias.


@dataclass(frozen=True)
class FeedForward:
    norm: Norm
    expand: Linear
    contract: Linear


@dataclass(frozen=True)
class Stage:
    """Adds the last attention's output, then the feed-forward block, to the hidden state; norms it; projects it."""

    attention_output: Linear | None
    feed_forward: FeedForward | None
    norm: Norm
    projection: Linear | None  # To the next attention's inputs, or to logits. The encoder ends with none.


@dataclass(frozen=True)
class Stem:
    convolutions: tuple[Linear, Linear]  # Strides 1 and 2, each over three frames laid side by side.
    positions: Tensor  # [1500, width]


@dataclass(frozen=True)
class EncoderLayers:
    stages: tuple[Stage, ...]  # Self-attention runs between each and the next.
    cross_projections: tuple[Linear, ...]  # For each decoder layer, from the encoder's output to keys and values.


@dataclass(frozen=True)
class DecoderLayers:
    embeddings: Tensor  # [padded vocabulary, width]; usually the same tensor as the last projection's weight.
    positions: Tensor  # [448, width]
    stages: tuple[Stage, ...]  # Self-attention follows the even stages, cross-attention the odd. The last gives logits.


class _LayerReader:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def tensor(self, name: str) -> Tensor:
        if name not in self._checkpoint.weights:
            raise StartupError(f"The checkpoint {self._checkpoint.name} lacks the weight {name}. Download it again.")
        return self._checkpoint.weights[name]

    def norm(self, name: str) -> Norm:
        return Norm(self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias"))

    def linear(self, name: str) -> Linear:
        return Linear(self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias"))

    def convolution(self, name: str) -> Linear:
        return Linear(self.tensor(f"{name}.weight").transpose(1, 2).flatten(1), self.tensor(f"{name}.bias"))

    def joined(self, attention: str, parts: str) -> Linear:
        """Several of q, k and v as one projection. Keys have no bias."""
        no_bias = torch.zeros_like(self.tensor(f"{attention}.v_proj.bias"))
        return Linear(
            torch.cat([self.tensor(f"{attention}.{part}_proj.weight") for part in parts]),
            torch.cat([no_bias if part == "k" else self.tensor(f"{attention}.{part}_proj.bias") for part in parts]),
        )

    def feed_forward(self, layer: str) -> FeedForward:
        return FeedForward(
            self.norm(f"{layer}.final_layer_norm"), self.linear(f"{layer}.fc1"), self.linear(f"{layer}.fc2")
        )

    def self_attention_input(self, layer: str) -> tuple[Norm, Linear]:
        return self.norm(f"{layer}.self_attn_layer_norm"), self.joined(f"{layer}.self_attn", "qkv")


def padded_vocabulary(size: int) -> int:
    return size + -size % _LOGITS_ALIGNMENT


def encoder_stem(checkpoint: Checkpoint) -> Stem:
    read = _LayerReader(checkpoint)
    convolutions = read.convolution("encoder.conv1"), read.convolution("encoder.conv2")
    return Stem(convolutions, read.tensor("encoder.embed_positions.weight"))


def encoder_layers(checkpoint: Checkpoint) -> EncoderLayers:
    read, dimensions = _LayerReader(checkpoint), checkpoint.dimensions
    stages = []
    attention_output, feed_forward = None, None
    for layer in (f"encoder.layers.{index}" for index in range(dimensions.encoder_layers)):
        stages.append(Stage(attention_output, feed_forward, *read.self_attention_input(layer)))
        attention_output, feed_forward = read.linear(f"{layer}.self_attn.out_proj"), read.feed_forward(layer)
    stages.append(Stage(attention_output, feed_forward, read.norm("encoder.layer_norm"), None))
    return EncoderLayers(
        tuple(stages),
        tuple(read.joined(f"decoder.layers.{index}.encoder_attn", "kv") for index in range(dimensions.decoder_layers)),
    )


def decoder_layers(checkpoint: Checkpoint) -> DecoderLayers:
    read = _LayerReader(checkpoint)
    stages = []
    attention_output, feed_forward = None, None
    for layer in (f"decoder.layers.{index}" for index in range(checkpoint.dimensions.decoder_layers)):
        stages.append(Stage(attention_output, feed_forward, *read.self_attention_input(layer)))
        cross_input = read.norm(f"{layer}.encoder_attn_layer_norm"), read.linear(f"{layer}.encoder_attn.q_proj")
        stages.append(Stage(read.linear(f"{layer}.self_attn.out_proj"), None, *cross_input))
        attention_output, feed_forward = read.linear(f"{layer}.encoder_attn.out_proj"), read.feed_forward(layer)

    def padded(table: Tensor) -> Tensor:
        return torch.nn.functional.pad(table, (0, 0, 0, padded_vocabulary(len(table)) - len(table)))

    table = read.tensor("decoder.embed_tokens.weight")
    embeddings, output = padded(table), checkpoint.weights.get("proj_out.weight")
    logits = Linear(embeddings if output is None or output.equal(table) else padded(output), None)
    stages.append(Stage(attention_output, feed_forward, read.norm("decoder.layer_norm"), logits))
    return DecoderLayers(embeddings, read.tensor("decoder.embed_positions.weight"), tuple(stages))


def map_parts(layers: Layers, kind: type[Part], convert: Callable[[Part], Part]) -> Layers:
    """The same layers with each part of this kind converted. A part that is used twice is converted once."""
    converted: dict[int, Part] = {}

    def visit(part: Any) -> Any:
        if isinstance(part, kind):
            if id(part) not in converted:
                converted[id(part)] = convert(part)
            return converted[id(part)]
        if isinstance(part, tuple):
            return tuple(visit(each) for each in part)
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{each.name: visit(getattr(part, each.name)) for each in fields(part)})
        return part

    return visit(layers)
