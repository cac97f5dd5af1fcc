"""The dense parts of the model in torch: float32 on a CPU, float16 on a GPU."""

import platform
import sys

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from whisper_trt.engine.backends.interface import WITHOUT_CUDNN
from whisper_trt.kernels.plugins import Plugins
from whisper_trt.kernels.reference.projection import linear
from whisper_trt.model.layers import DecoderLayers, EncoderLayers, Layers, Linear, NarrowLinear, Stage, map_parts

X86 = ("x86_64", "AMD64")
_USUAL_ROWS = 16


def placed(layers: Layers, device: torch.device) -> Layers:
    """The layers on `device`, in the form in which it computes with them."""
    if device.type == "cuda":
        return map_parts(layers, Tensor, lambda tensor: tensor.to(device, torch.float16))
    layers = map_parts(layers, Tensor, Tensor.float)
    if platform.machine() not in X86 or not torch.backends.mkldnn.is_available():
        return layers
    # oneDNN on packed weights is two to five times as fast as torch's default, MKL, on AMD processors.
    pack = torch.ops.mkldnn._reorder_linear_weight
    return map_parts(layers, Linear, lambda layer: Linear(pack(layer.weight.contiguous(), _USUAL_ROWS), layer.bias))


def linear_gelu(inputs: Tensor, layer: Linear) -> Tensor:
    """cuBLAS applies GELU, in its tanh form, as it writes the product. A CPU uses the exact form."""
    if isinstance(layer, NarrowLinear):
        return torch.nn.functional.gelu(layer.multiply(inputs))
    if layer.weight.is_mkldnn:
        return torch.ops.mkldnn._linear_pointwise(inputs, layer.weight, layer.bias, "gelu", [], "none")
    assert layer.bias is not None
    return torch._addmm_activation(layer.bias, inputs, layer.weight.T, use_gelu=True)


def run_stage(stage: Stage, plugins: Plugins, hidden: Tensor, attended: Tensor | None) -> Tensor:
    """Updates `hidden` in place."""
    branch = None
    if stage.attention_output and attended is not None:
        branch = plugins.project(attended, stage.attention_output)
    if block := stage.feed_forward:
        branch = linear(linear_gelu(plugins.add_norm(hidden, branch, block.norm), block.expand), block.contract)
    normed = plugins.add_norm(hidden, branch, stage.norm)
    return plugins.project(normed, stage.projection) if stage.projection else normed


class TorchEncoder:
    name = "torch"
    max_rows = sys.maxsize
    attention_kernels: tuple[SDPBackend, ...] = (SDPBackend.CUDNN_ATTENTION, *WITHOUT_CUDNN)

    def __init__(self, layers: EncoderLayers, plugins: Plugins) -> None:
        self._layers, self._plugins = layers, plugins

    def run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> tuple[Tensor, Tensor]:
        return hidden, run_stage(self._layers.stages[index], self._plugins, hidden, attended)

    def project_cross(self, layer: int, encoded: Tensor) -> Tensor:
        return linear(encoded, self._layers.cross_projections[layer])


class TorchDecoder:
    name = "torch"
    max_rows = sys.maxsize

    def __init__(self, layers: DecoderLayers, plugins: Plugins) -> None:
        self.embeddings, self.positions = layers.embeddings, layers.positions
        self._stages, self._plugins = layers.stages, plugins

    def run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> tuple[Tensor, Tensor]:
        return hidden, run_stage(self._stages[index], self._plugins, hidden, attended)
