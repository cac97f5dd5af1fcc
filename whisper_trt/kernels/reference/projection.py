"""The matrix products on either side of an attention."""

import torch
from torch import Tensor

from whisper_trt.model.layers import Linear, NarrowLinear


def linear(inputs: Tensor, layer: Linear) -> Tensor:
    """[rows, inputs] to [rows, outputs]."""
    if isinstance(layer, NarrowLinear):
        return layer.multiply(inputs)
    if layer.weight.is_mkldnn:
        return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "none", [], "")
    return torch.nn.functional.linear(inputs, layer.weight, layer.bias)


project = linear  # The name under which `plugins.py` finds it in both packages.
