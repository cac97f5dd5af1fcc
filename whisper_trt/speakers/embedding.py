"""CAM++ (Wang and others, arXiv 2303.00332): one vector for a voice, from Kaldi's filter bank of its speech."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from whisper_trt.audio.samples import SAMPLE_RATE

BANK_WINDOW, BANK_HOP = 400, 160  # In samples.
LENGTH_UNIT = 200  # The network pools its context over this many of the bank's rows. Its input is a multiple.

_BINS, _FFT, _LOWEST_HERTZ, _PRE_EMPHASIS = 80, 512, 20, 0.97
_BLOCKS = ((12, 1), (24, 2), (16, 2))  # The layers of each, and their dilation.
_GROWTH = 32
_ROWS_IN_HEAD = 4800  # At once: 10 KB each in a layer. On a GPU that is always 8 voices, and so one shape for cuDNN.

Affine = tuple[Tensor, Tensor]  # A weight or a scale, and a bias.


class FilterBank:
    def __init__(self, device: torch.device) -> None:
        # Removing the mean, pre-emphasis, Povey's window and the Fourier transform are all linear, and so one matrix.
        steps = np.eye(BANK_WINDOW) - 1 / BANK_WINDOW
        steps -= _PRE_EMPHASIS * np.concatenate([steps[:, :1], steps[:, :-1]], axis=1)
        spectra = np.fft.rfft(steps * np.hanning(BANK_WINDOW) ** 0.85, _FFT)[:, : _FFT // 2]
        mels = np.log1p(np.arange(_FFT // 2) * SAMPLE_RATE / _FFT / 700)[:, None]
        edges = np.linspace(np.log1p(_LOWEST_HERTZ / 700), np.log1p(SAMPLE_RATE / 2 / 700), _BINS + 2)
        triangles = (1 - np.abs(mels - edges[1:-1]) / (edges[1] - edges[0])).clip(0)
        self._transform = torch.tensor(np.hstack([spectra.real, spectra.imag]), dtype=torch.float32, device=device)
        self._filters = torch.tensor(np.vstack([triangles, triangles]), dtype=torch.float32, device=device)

    def __call__(self, audio: Tensor) -> Tensor:
        """[excerpts, samples] to [excerpts, rows, 80]."""
        power = (audio.unfold(1, BANK_WINDOW, BANK_HOP) @ self._transform).square_()
        return (power @ self._filters).clamp_(min=torch.finfo(torch.float32).eps).log_()


class _DenseLayer(NamedTuple):
    norm: Affine
    narrow: Affine
    local: Tensor  # [3 * growth, 128]: a convolution's three taps, as one product.
    squeeze: Affine
    gate: Affine


class CamPlusPlus:
    """Batch norms are folded into the layers before them. After the head, every layer is a plain matrix product."""

    def __init__(self, weights: Mapping[str, Tensor], device: torch.device) -> None:
        def norm(name: str) -> Affine:
            scale = weights.get(f"{name}.weight", 1) * (weights[f"{name}.running_var"] + 1e-5).rsqrt()
            return scale, weights.get(f"{name}.bias", 0) - weights[f"{name}.running_mean"] * scale

        def folded(name: str, norm_name: str) -> Affine:
            weight, (scale, shift) = weights[f"{name}.weight"], norm(norm_name)
            return placed((weight * scale.view(-1, *[1] * (weight.ndim - 1)), shift))

        def placed(pair: Affine) -> Affine:
            weight = pair[0][..., 0] if pair[0].ndim == 3 and pair[0].shape[2] == 1 else pair[0]
            return weight.to(device).contiguous(), pair[1].to(device)

        def dense_layer(name: str) -> _DenseLayer:
            mask = f"{name}.cam_layer.linear"
            return _DenseLayer(
                placed(norm(f"{name}.nonlinear1.batchnorm")),
                folded(f"{name}.linear1", f"{name}.nonlinear2.batchnorm"),
                weights[f"{mask}_local.weight"].permute(2, 0, 1).flatten(0, 1).to(device),
                *(placed((weights[f"{mask}{number}.weight"], weights[f"{mask}{number}.bias"])) for number in (1, 2)),
            )

        stages = ["head", *(f"head.layer{layer}.{block}" for layer in (1, 2) for block in (0, 1))]
        self._convolutions = [[folded(f"{name}.conv{n}", f"{name}.bn{n}") for n in (1, 2)] for name in stages]
        self._shortcuts = [folded(f"{name}.shortcut.0", f"{name}.shortcut.1") for name in stages[1::2]]
        self._entry = folded("xvector.tdnn.linear", "xvector.tdnn.nonlinear.batchnorm")
        self._blocks = [
            (
                [dense_layer(f"xvector.block{number}.tdnnd{layer + 1}") for layer in range(layers)],
                dilation,
                placed(norm(f"xvector.transit{number}.nonlinear.batchnorm")),
                weights[f"xvector.transit{number}.linear.weight"][..., 0].to(device),
            )
            for number, (layers, dilation) in enumerate(_BLOCKS, start=1)
        ]
        self._last_norm = placed(norm("xvector.out_nonlinear.batchnorm"))
        self._output = folded("xvector.dense.linear", "xvector.dense.nonlinear.batchnorm")

    def __call__(self, bank: Tensor) -> Tensor:
        """[voices, rows, 80] to [voices, 192]."""
        bank = bank - bank.mean(dim=1, keepdim=True)
        hidden = torch.cat([self._head(part) for part in bank.split(_ROWS_IN_HEAD // bank.shape[1])])
        for layers, dilation, norm, transit in self._blocks:
            width = hidden.shape[2]
            hidden = F.pad(hidden, (0, _GROWTH * len(layers)))  # Each layer reads all before it, and adds its own.
            for layer in layers:
                hidden[..., width : width + _GROWTH] = _grow(hidden[..., :width], layer, dilation)
                width += _GROWTH
            hidden = F.linear(_activated(hidden, norm), transit)
        deviation, mean = torch.std_mean(_activated(hidden, self._last_norm), dim=1)
        return F.linear(torch.cat([mean, deviation], dim=1), *self._output)

    def _head(self, bank: Tensor) -> Tensor:
        """Residual convolutions over frequency and time, then one over time. To [voices, rows / 2, 128]."""
        (first, last), *blocks = self._convolutions
        image = bank.transpose(1, 2)[:, None].contiguous()
        hidden = F.conv2d(image, *first, padding=1).relu_().contiguous(memory_format=torch.channels_last)
        for index, (one, two) in enumerate(blocks):
            stride = (1, 1) if index % 2 else (2, 1)
            shortcut = hidden if index % 2 else F.conv2d(hidden, *self._shortcuts[index // 2], stride=stride)
            hidden = F.conv2d(hidden, *one, stride=stride, padding=1).relu_()
            hidden = F.conv2d(hidden, *two, padding=1).add_(shortcut).relu_()
        hidden = F.conv2d(hidden, *last, stride=(2, 1), padding=1).relu_().flatten(1, 2)
        return F.conv1d(hidden, *self._entry, stride=2, padding=2).relu_().transpose(1, 2).contiguous()


def _activated(hidden: Tensor, norm: Affine) -> Tensor:
    return torch.addcmul(norm[1], hidden, norm[0]).relu_()


def _grow(hidden: Tensor, layer: _DenseLayer, dilation: int) -> Tensor:
    """A convolution over time, masked by a gate that sees the whole input and the two seconds around."""
    hidden = F.linear(_activated(hidden, layer.norm), *layer.narrow).relu_()
    before, local, after = F.linear(hidden, layer.local).chunk(3, dim=2)
    local[:, dilation:].add_(before[:, :-dilation])
    local[:, :-dilation].add_(after[:, dilation:])
    nearby = hidden.unflatten(1, (-1, LENGTH_UNIT // 2)).mean(dim=2)  # [voices, stretches, 128]
    context = nearby + nearby.mean(dim=1, keepdim=True)
    gate = F.linear(F.linear(context, *layer.squeeze).relu_(), *layer.gate).sigmoid_()
    return (local.unflatten(1, (-1, LENGTH_UNIT // 2)) * gate[:, :, None]).flatten(1, 2)
