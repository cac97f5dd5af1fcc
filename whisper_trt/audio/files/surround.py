"""Mixes surround sound as a player's dialogue mode does. Films put speech in the centre, and louder music around it."""

import math

import av
import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, mix_to_mono, sanitize, to_samples

_BLOCK = to_samples(0.1)
# Of energies. The centre is in use within 20 dB of the loudest other channel, and the rest then stay 15 dB below it.
_IN_USE, _BACKGROUND = 0.01, 0.03
_AUDIBLE = 3e-5  # 45 dB below full scale, well above a line's hiss. It is then in use however loud the rest are.
_FADE_A_SECOND = 0.1  # Of the centre's remembered energy, so that music does not swell between words.


def centre_of(layout: av.AudioLayout) -> int | None:
    """None if it is not surround sound. Three or four channels with no subwoofer are more often microphones."""
    names = [channel.name for channel in layout.channels]
    return names.index("FC") if "FC" in names and ("LFE" in names or len(names) > 4) else None


class DialogueMix:
    """While the centre is silent, the others are heard in full."""

    def __init__(self, centre: int) -> None:
        self._centre, self._held, self._weight = centre, 0.0, 0.0

    def __call__(self, planes: Samples) -> Samples:
        """[channels, samples] to mono."""
        planes = sanitize(planes)
        others = np.delete(planes, self._centre, axis=0)
        mono, around = planes[self._centre].copy(), mix_to_mono(others) * np.float32(math.sqrt(len(others)))
        for start in range(0, len(mono), _BLOCK):
            block = slice(start, start + _BLOCK)
            count = len(mono[block])
            self._held = max(float(_energy(mono[block])), self._held * _FADE_A_SECOND ** (count / SAMPLE_RATE))
            in_use = self._held > min(_IN_USE * _energy(others[:, block]).max(), _AUDIBLE)
            background, most = _energy(around[block]), _BACKGROUND * self._held
            weight = math.sqrt(most / background) if in_use and background > most else 1.0
            mono[block] += around[block] * np.linspace(min(self._weight, weight), weight, count, dtype=np.float32)
            self._weight = weight
        return mono


def _energy(samples: Samples) -> Samples:
    return np.asarray(np.square(samples).mean(axis=-1))
