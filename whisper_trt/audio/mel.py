"""Whisper's log-mel spectrogram, for the frames of several windows at once."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from whisper_trt.audio.samples import SAMPLE_RATE

FFT_SIZE = 400
HOP_SAMPLES = 160
FRAME_SAMPLES = 2 * HOP_SAMPLES  # The encoder's frame: two of the spectrogram's.
FRAME_REACH = HOP_SAMPLES + FFT_SIZE  # The samples that those two read.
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

    def __call__(
        self, samples: Tensor, starts: Tensor, windows: Tensor, widen_peaks: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """[frames, 2, bins]. Each frame reads `samples` from its start, and `windows` numbers its window.

        The floor lies 80 dB under a window's peak. `widen_peaks` takes each frame's, and adds audio that is not here.
        """
        pieces = samples.unfold(0, FFT_SIZE, 1)[torch.stack([starts, starts + HOP_SAMPLES], dim=1)]
        log_mel = ((pieces @ self._fourier).square_() @ self._filters).clamp_(min=1e-10).log10_()
        peaks = log_mel.amax(dim=(1, 2))
        peaks = peaks.scatter_reduce(0, windows, peaks, "amax", include_self=False)[windows]
        floors = (widen_peaks(peaks) if widen_peaks else peaks) - 8
        return torch.maximum(log_mel, floors[:, None, None]).add_(4).div_(4)
