"""Whisper's log-mel spectrogram, for a batch of 30 s windows."""

import math

import torch
from torch import Tensor

from whisper_trt.audio.samples import SAMPLE_RATE

FFT_SIZE = 400
HOP_SAMPLES = 160
FREQUENCIES = FFT_SIZE // 2 + 1


def mel_filters(bins: int) -> Tensor:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above: [201, bins]."""
    mels_at_1khz, log_step = 15.0, math.log(6.4) / 27
    top = mels_at_1khz + math.log(SAMPLE_RATE / 2 / 1000) / log_step
    mels = torch.linspace(0, top, bins + 2, dtype=torch.float64)
    edges = 1000 * torch.where(mels < mels_at_1khz, mels / mels_at_1khz, ((mels - mels_at_1khz) * log_step).exp())
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.linspace(0, SAMPLE_RATE / 2, FREQUENCIES, dtype=torch.float64)[:, None]
    triangles = torch.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clamp(min=0)
    return (triangles * 2 / (high - low)).float()


class LogMel:
    """The Fourier transform is a matrix product: at this size it is as fast, and it needs no cuFFT."""

    def __init__(self, bins: int, device: torch.device) -> None:
        times = torch.arange(FFT_SIZE, dtype=torch.float64)[:, None]
        angles = 2 * math.pi * times * torch.arange(FREQUENCIES) / FFT_SIZE
        hann = torch.hann_window(FFT_SIZE, dtype=torch.float64)[:, None]
        self._fourier = (hann * torch.cat([angles.cos(), angles.sin()], dim=1)).float().to(device)  # [400, 402]
        self._filters = mel_filters(bins).repeat(2, 1).to(device)  # Twice over, which adds the two squares.

    def __call__(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        """[windows, 480000] to [windows, 3000, bins]. Past each of the `lengths`, in samples, it is zero."""
        padded = torch.nn.functional.pad(audio, (FFT_SIZE // 2, FFT_SIZE // 2), mode="reflect")
        frames = padded.unfold(1, FFT_SIZE, HOP_SAMPLES)[:, :-1].contiguous()
        log_mel = ((frames @ self._fourier).square_() @ self._filters).clamp_(min=1e-10).log10_()
        floor = log_mel.amax(dim=(1, 2), keepdim=True) - 8
        log_mel = torch.maximum(log_mel, floor).add_(4).div_(4)
        if lengths is not None:
            starts = torch.arange(0, audio.shape[1], HOP_SAMPLES, device=audio.device)
            log_mel.masked_fill_((starts >= lengths[:, None])[..., None], 0)
        return log_mel
