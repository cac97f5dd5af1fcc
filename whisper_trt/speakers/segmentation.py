"""pyannote's segmentation 3.0: which of up to three voices is speaking, at each tick of an excerpt."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

_HIDDEN = 128
_SINC_FILTERS = "/sincnet/conv1d.0/Concat_2_output_0"  # The export holds them already computed.
_LSTM_BIASES = (783, 826, 869, 912)  # The export numbers each layer's weights after its bias.
_ONNX_GATES = [0, 2, 3, 1]  # ONNX has the gates as input, output, forget, cell. Torch has input, forget, cell, output.
# The network chooses among these sets of voices.
VOICE_SETS = ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1))


class Segmentation:
    def __init__(self, weights: Mapping[str, Tensor], device: torch.device) -> None:
        """`weights` are the ONNX file's initializers."""
        self._weights = {name: each.to(device) for name, each in weights.items() if "LSTM" not in name}
        self._lstm = torch.nn.LSTM(60, _HIDDEN, len(_LSTM_BIASES), batch_first=True, bidirectional=True)
        state: dict[str, Tensor] = {}
        for layer, number in enumerate(_LSTM_BIASES):
            bias, inputs, hidden = (weights[f"onnx::LSTM_{number + offset}"] for offset in range(3))
            parts = {"weight_ih": inputs, "weight_hh": hidden}
            parts["bias_ih"], parts["bias_hh"] = bias.chunk(2, dim=1)
            for name, both_ways in parts.items():
                forward, backward = both_ways.unflatten(1, (4, _HIDDEN))[:, _ONNX_GATES].flatten(1, 2)
                state |= {f"{name}_l{layer}": forward, f"{name}_l{layer}_reverse": backward}
        self._lstm.load_state_dict(state)
        self._lstm.eval().requires_grad_(False).to(device)

    def __call__(self, audio: Tensor) -> Tensor:
        """[excerpts, samples] to the logits of `VOICE_SETS`, [excerpts, ticks, 7]."""
        weights = self._weights
        hidden = F.conv1d(self._normalized(audio[:, None], "wav_norm1d"), weights[_SINC_FILTERS], stride=10).abs_()
        for layer in range(3):
            if layer:
                name = f"sincnet.conv1d.{layer}"
                hidden = F.conv1d(hidden, weights[f"{name}.weight"], weights[f"{name}.bias"])
            hidden = F.leaky_relu(self._normalized(F.max_pool1d(hidden, 3), f"norm1d.{layer}"))
        hidden = self._lstm(hidden.transpose(1, 2).contiguous())[0]
        hidden = F.leaky_relu(hidden @ weights["onnx::MatMul_915"] + weights["linear.0.bias"])
        hidden = F.leaky_relu(hidden @ weights["onnx::MatMul_916"] + weights["linear.1.bias"])
        return hidden @ weights["onnx::MatMul_917"] + weights["classifier.bias"]

    def _normalized(self, hidden: Tensor, name: str) -> Tensor:
        """Each channel over time. [excerpts, channels, time]"""
        scale, shift = (self._weights[f"sincnet.{name}.{part}"] for part in ("weight", "bias"))
        return F.group_norm(hidden, hidden.shape[1], scale, shift)
