"""Compares a back end's output with plain torch's, on the real weights, before that back end serves anyone.

Torch's copy of the weights is on the device one stage at a time, so the comparison needs little memory.
"""

import logging
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from whisper_trt.audio.mel import LogMel
from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES
from whisper_trt.engine.backend import Decoder, Encoder
from whisper_trt.engine.torch_backend import TorchEncoder, placed, run_stage
from whisper_trt.errors import StartupError
from whisper_trt.kernels.plugins import reference_plugins
from whisper_trt.kernels.reference.projection import linear
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.layers import decoder_layers, encoder_layers

logger = logging.getLogger(__name__)

# Relative to a row's length. In float16, turbo's 32 layers drift apart by 0.13. Zeros or other weights give about 1.
_MOST_ERROR = 0.35
_DECODER_ROWS = 16


class _ReferenceEncoder(TorchEncoder):
    attention_kernels = (SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH)  # TensorRT must work where cuDNN does not.

    def _run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> Tensor:
        return run_stage(placed(self._layers.stages[index], hidden.device), self._plugins, hidden, attended)


@torch.no_grad()
def check_encoder(encoder: Encoder, checkpoint: Checkpoint, device: torch.device) -> None:
    layers = encoder_layers(checkpoint)
    stem = placed(replace(layers, stages=(), cross_projections=()), device)
    seconds = torch.arange(WINDOW_SAMPLES, device=device) / SAMPLE_RATE
    warble = 0.1 * torch.sin(2000 * seconds + 400 * torch.sin(3 * seconds))  # Unlike noise, it differs between frames.
    mel = LogMel(checkpoint.dimensions.mel_bins, device)(warble[None]).to(stem.positions.dtype)
    expected = _ReferenceEncoder(replace(stem, stages=layers.stages), reference_plugins()).encode(mel)
    errors = [_error(encoder.encode(mel), expected)]
    for layer, projection in enumerate(layers.cross_projections):
        errors.append(_error(encoder.project_cross(layer, expected), linear(expected, placed(projection, device))))
    _judge(f"{encoder.name} encoder", errors)


@torch.no_grad()
def check_decoder(decoder: Decoder, checkpoint: Checkpoint, device: torch.device) -> None:
    stages, plugins = decoder_layers(checkpoint).stages, reference_plugins()
    hidden = decoder.embeddings[:_DECODER_ROWS] + decoder.positions[:_DECODER_ROWS]
    attended = torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0)).to(hidden) * 0.1
    errors = []
    for index, stage in enumerate(stages):
        next_hidden, projected = decoder.run_stage(index, hidden.clone(), attended if index else None)
        errors.append(_error(projected, run_stage(placed(stage, device), plugins, hidden, attended)))
        if stage is not stages[-1]:  # Nothing reads the last one's hidden state.
            errors.append(_error(next_hidden, hidden))
    _judge(f"{decoder.name} decoder", errors)


def _error(found: Tensor, expected: Tensor) -> Tensor:
    return ((found.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)).mean()


def _judge(part: str, errors: list[Tensor]) -> None:
    worst = torch.stack(errors).max().item()  # Torch's max, unlike Python's, keeps a NaN.
    if not worst <= _MOST_ERROR:
        raise StartupError(
            f"The {part} does not agree with torch: its output is off by {worst:.0%}. "
            "Use --backend torch, or update TensorRT and the NVIDIA driver."
        )
    logger.info("The %s agrees with torch to %.2f%%.", part, 100 * worst)
