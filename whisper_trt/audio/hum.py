"""A constant offset and mains hum, which hide quiet speech from the VAD and from Whisper."""

import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE, Samples

_FRAME = 576  # The VAD's, with its context.
_BLOCK = 64  # A mean over this many samples keeps hum, and little of a voice.


def _basis() -> Samples:
    phases = 2 * np.pi * np.outer([50, 60], np.arange(_FRAME)) / SAMPLE_RATE
    waves = np.vstack([np.ones(_FRAME), np.sin(phases), np.cos(phases)])
    return np.linalg.qr(waves.T)[0].T.astype(np.float32)


HUM = _basis()  # Orthonormal rows that span an offset and hum of 50 or 60 Hz over one frame: [5, 576]


def without_hum(audio: Samples) -> Samples:
    """Unchanged, unless they are louder than all the rest of it."""
    if len(audio) < _FRAME:
        return audio
    blocks = audio[: len(audio) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    sums = np.einsum("ij->i", blocks)  # Unlike a product of matrices, einsum starts no threads.
    if 2 * np.einsum("i,i", sums, sums) <= _BLOCK * np.einsum("ij,ij", blocks, blocks):
        return audio
    hum, weights, taper = np.zeros_like(audio), np.zeros_like(audio), np.hanning(_FRAME + 2)[1:-1]
    for start in (*range(0, len(audio) - _FRAME, _FRAME // 2), len(audio) - _FRAME):
        frame = slice(start, start + _FRAME)
        hum[frame] += taper * (HUM @ audio[frame] @ HUM)
        weights[frame] += taper
    return audio - hum / weights
