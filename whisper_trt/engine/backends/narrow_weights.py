"""Layers for a CPU, whose decoder steps are bound by reading the weights: those are narrow, and the rest is float32.

Whisper was published in float16, so it loses nothing in that. In int8 the layers lose words, and oneDNN's int8 is
slower than float32 on a processor without VNNI.
"""

import platform

import torch
from torch import Tensor

from whisper_trt.engine.backends.torch_backend import X86
from whisper_trt.model.layers import Layers, Linear, NarrowLinear, map_parts


def can_narrow() -> bool:
    """Whether torch has FBGEMM for this processor."""
    return platform.machine() in X86 and torch.backends.quantized.engine in ("x86", "fbgemm")


def narrowed(layers: Layers) -> Layers:
    return map_parts(map_parts(layers, Linear, _in_float16), Tensor, Tensor.float)


def _in_float16(layer: Linear) -> Linear:
    bias = None if layer.bias is None else layer.bias.float()
    packed = torch.ops.quantized.linear_prepack_fp16(layer.weight.float(), bias)
    product = torch.ops.quantized.linear_dynamic_fp16.default
    return NarrowLinear(layer.weight.to("meta"), None, lambda inputs: product(inputs, packed))
