"""A decoder for a CPU, whose steps are bound by reading the weights: those are narrow, and all else is in float32.

Whisper was published in float16, so the layers lose nothing in that. In int8 they lose words. The logits' product,
which is half of base's weights, can be in int8 because it only has to find the few tokens whose logits matter.
"""

import platform
from dataclasses import replace

import torch
from torch import Tensor

from whisper_trt.engine.backends.torch_backend import X86
from whisper_trt.kernels.reference.logit_rules import top_of_rows
from whisper_trt.model.layers import DecoderLayers, Linear, NarrowLinear, map_parts

_EXACT_LOGITS = 32  # Of each row.
_INPUT_LEVELS = 63  # On each side of zero. With more, the 16-bit sums of a processor without VNNI would overflow.


def can_narrow() -> bool:
    """Whether torch has FBGEMM and oneDNN for this processor."""
    has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm")
    return platform.machine() in X86 and has_fbgemm and torch.backends.mkldnn.is_available()


def narrowed(layers: DecoderLayers) -> DecoderLayers:
    *stages, last = layers.stages
    assert last.projection
    *stages, rest = map_parts((*stages, replace(last, projection=None)), Linear, _in_float16)
    all_stages = (*stages, replace(rest, projection=_as_logits(last.projection.weight)))
    return DecoderLayers(layers.embeddings, layers.positions.float(), map_parts(all_stages, Tensor, Tensor.float))


def _in_float16(layer: Linear) -> Linear:
    assert layer.bias is not None
    packed = torch.ops.quantized.linear_prepack_fp16(layer.weight.float(), layer.bias.float())
    product = torch.ops.quantized.linear_dynamic_fp16.default
    return NarrowLinear(layer.weight.to("meta"), None, lambda inputs: product(inputs, packed))


def _as_logits(weight: Tensor) -> Linear:
    """Estimates every logit in int8, and then computes the highest of each row exactly."""
    mean = weight.mean(0, dtype=torch.float32)  # The tokens have much in common. Without it, the error is halved.
    scales = _scales(centred := weight - mean, 127)
    packed = torch.ops.onednn.qlinear_prepack(centred.div_(scales).round_().to(torch.int8), None)
    scales, zeros = scales.flatten(), torch.zeros(len(weight), dtype=torch.long)

    def multiply(inputs: Tensor) -> Tensor:
        row_scales = _scales(inputs, _INPUT_LEVELS)  # Each row's own, so that it does not depend on its batch.
        levels = (inputs / row_scales).round_().add_(_INPUT_LEVELS).to(torch.uint8)
        logits = torch.ops.onednn.qlinear_pointwise.default(
            levels, 1.0, _INPUT_LEVELS, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul((inputs * mean).sum(1, keepdim=True), logits, row_scales, out=logits)
        _, tokens = top_of_rows(logits, _EXACT_LOGITS)
        return logits.scatter_(1, tokens, (torch.embedding(weight, tokens) * inputs[:, None]).sum(2))

    return NarrowLinear(weight.to("meta"), None, multiply)


def _scales(rows: Tensor, levels: int) -> Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_(min=1e-12).div_(levels)
