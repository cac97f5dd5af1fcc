"""The torch encoder with its three large matrix products of each layer in FP8."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from whisper_trt.engine.backends.torch_backend import TorchEncoder
from whisper_trt.kernels.plugins import Plugins
from whisper_trt.kernels.reference.fp8 import FP8, FP8_MAX, RowScaled
from whisper_trt.kernels.reference.projection import linear
from whisper_trt.model.layers import EncoderLayers, FeedForward, Linear, Norm, Stage


@dataclass(frozen=True)
class _Fp8Linear(Linear):
    input_scale: Tensor
    weight_scale: Tensor


def _quantise(layer: Linear, input_scale: Tensor, bias: Tensor | None) -> _Fp8Linear:
    weight_scale = layer.weight.abs().max().float() / FP8_MAX
    return _Fp8Linear((layer.weight.float() / weight_scale).to(FP8), bias, input_scale, weight_scale)


def _quantise_after_norm(norm: Norm, layer: Linear) -> tuple[Norm, _Fp8Linear]:
    """A normalised value is at most sqrt(width), so a fixed scale can never overflow and needs no calibration."""
    scale = (norm.weight.float().abs() * len(norm.weight) ** 0.5 + norm.bias.abs()).max() / FP8_MAX
    scaled = Norm((norm.weight / scale).to(norm.weight.dtype), (norm.bias / scale).to(norm.bias.dtype))
    return scaled, _quantise(layer, scale, layer.bias)


def _quantise_stage(stage: Stage) -> Stage:
    if block := stage.feed_forward:
        contract = _quantise(block.contract, torch.tensor(1 / FP8_MAX).to(stage.norm.bias.device), block.contract.bias)
        stage = replace(stage, feed_forward=FeedForward(*_quantise_after_norm(block.norm, block.expand), contract))
    if stage.projection:
        norm, projection = _quantise_after_norm(stage.norm, stage.projection)
        stage = replace(stage, norm=norm, projection=projection)
    return stage


def _product(inputs: Tensor, layer: Linear, bias: Tensor | None) -> Tensor:
    assert isinstance(layer, _Fp8Linear)
    scales = layer.input_scale, layer.weight_scale
    return torch._scaled_mm(inputs, layer.weight.T, *scales, bias, out_dtype=torch.float16, use_fast_accum=True)


class Fp8Encoder(TorchEncoder):
    name = "torch fp8"

    def __init__(self, layers: EncoderLayers, plugins: Plugins) -> None:
        super().__init__(replace(layers, stages=tuple(map(_quantise_stage, layers.stages))), plugins)

    def run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> tuple[Tensor, Tensor]:
        stage, plugins = self._layers.stages[index], self._plugins
        branch: Tensor | RowScaled | None = None
        if stage.attention_output and attended is not None:
            # Quantising this small product's input would cost what the product saves.
            branch = linear(attended, stage.attention_output)
        if block := stage.feed_forward:
            normed = plugins.fp8_add_norm(hidden, branch, block.norm, FP8)
            activated, peaks = plugins.fp8_gelu(_product(normed, block.expand, block.expand.bias))
            assert block.contract.bias is not None
            branch = RowScaled(_product(activated, block.contract, None), peaks, block.contract.bias)
        if not stage.projection:
            return hidden, plugins.fp8_add_norm(hidden, branch, stage.norm, hidden.dtype)
        normed = plugins.fp8_add_norm(hidden, branch, stage.norm, FP8)
        return hidden, _product(normed, stage.projection, stage.projection.bias)
