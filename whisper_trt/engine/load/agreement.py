"""Compares a back end's output with plain torch's, on the real weights, before that back end serves anyone.

Torch's copy of the weights is on the device one stage at a time, so the comparison needs little memory.
"""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES
from whisper_trt.engine.backends.interface import Decoder, Encoder
from whisper_trt.engine.backends.torch_backend import placed, run_stage
from whisper_trt.engine.encoding import EncoderPass
from whisper_trt.errors import StartupError
from whisper_trt.kernels.plugins import reference_plugins
from whisper_trt.kernels.reference.projection import linear
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.layers import EncoderLayers, Stage, decoder_layers, encoder_layers

logger = logging.getLogger(__name__)

_MOST_ERROR = 0.2  # Of one stage, relative to a row's length. Zeros or another model's weights give about 1.
_DECODER_ROWS = 16


class _ComparingEncoder:
    """Gives torch's results, and notes how far the encoder's are from them. So errors do not add up over the layers."""

    def __init__(self, encoder: Encoder, layers: EncoderLayers) -> None:
        self.name, self.max_rows, self.attention_kernels = encoder.name, encoder.max_rows, encoder.attention_kernels
        self._encoder, self._layers = encoder, layers
        self.errors: list[Tensor] = []

    def run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> tuple[Tensor, Tensor]:
        return hidden, _compare_stage(self._encoder, self._layers.stages, index, hidden, attended, self.errors)

    def project_cross(self, layer: int, encoded: Tensor) -> Tensor:
        expected = linear(encoded, placed(self._layers.cross_projections[layer], encoded.device))
        self.errors.append(_error(self._encoder.project_cross(layer, encoded), expected))
        return expected


@torch.no_grad()
def check_encoder(encoder: Encoder, checkpoint: Checkpoint, encoder_pass: EncoderPass) -> None:
    comparing, seconds = _ComparingEncoder(encoder, encoder_layers(checkpoint)), np.arange(WINDOW_SAMPLES) / SAMPLE_RATE
    warble = 0.1 * np.sin(2000 * seconds + 400 * np.sin(3 * seconds))  # Unlike noise, it differs between frames.
    encoded = encoder_pass.run(comparing, *encoder_pass.lay_out(warble.astype(np.float32)))
    for layer in range(checkpoint.dimensions.decoder_layers):
        comparing.project_cross(layer, encoded)
    _check_agreement(f"{encoder.name} encoder", comparing.errors)


@torch.no_grad()
def check_decoder(decoder: Decoder, checkpoint: Checkpoint) -> None:
    stages = decoder_layers(checkpoint).stages
    hidden = decoder.embeddings[:_DECODER_ROWS] + decoder.positions[:_DECODER_ROWS]
    attended = torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0)).to(hidden) * 0.1
    errors: list[Tensor] = []
    for index in range(len(stages)):
        _compare_stage(decoder, stages, index, hidden, attended if index else None, errors)
    _check_agreement(f"{decoder.name} decoder", errors)


def _compare_stage(
    part: Encoder | Decoder,
    stages: Sequence[Stage],
    index: int,
    hidden: Tensor,
    attended: Tensor | None,
    errors: list[Tensor],
) -> Tensor:
    """Torch's projection. It updates `hidden`, and adds to `errors`."""
    next_hidden, projected = part.run_stage(index, given := hidden.clone(), attended)
    expected = run_stage(placed(stages[index], given.device), reference_plugins(), hidden, attended)
    errors.append(_error(projected, expected))
    if index + 1 < len(stages):  # Nothing reads the last one's hidden state.
        errors.append(_error(next_hidden, hidden))
    return expected


def _error(found: Tensor, expected: Tensor) -> Tensor:
    return ((found.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)).mean()


def _check_agreement(part: str, errors: list[Tensor]) -> None:
    worst = torch.stack(errors).max().item()  # Torch's max, unlike Python's, keeps a NaN.
    if not worst <= _MOST_ERROR:
        raise StartupError(
            f"The {part} does not agree with torch: its output is off by {worst:.0%}. "
            "Use --backend torch, or update TensorRT and the NVIDIA driver."
        )
    logger.info("The %s agrees with torch to %.2f%%.", part, 100 * worst)
