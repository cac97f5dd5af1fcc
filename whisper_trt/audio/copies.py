"""Silences a channel that only copies another, as when one microphone is saved as stereo. It is then heard once."""

import itertools
from collections import defaultdict

import numpy as np

from whisper_trt.audio.samples import Samples, sanitize, to_samples

_BLOCK = to_samples(0.25)
# Of energies. A codec's noise may differ by 20 dB less than each block, or by 40 dB less than the loudest.
_OF_ITS_BLOCK, _OF_THE_LOUDEST = 0.01, 1e-4
_SILENCE, _AUDIBLE = 1e-8, 1e-5  # For each sample: 80 dB below full scale, which is just above dither, and 50 dB.
_AS_LOUD = 0.8
# A live stream's small pieces are judged singly, and channels that are only alike must not be silenced in patches. So
# each sample that differs adds to a doubt, and each that agrees takes one from it.
_DOUBT_A_SAMPLE, _TOLERATED_DOUBT, _MOST_DOUBT = 10, to_samples(2), to_samples(10)


class CopiedChannels:
    """For one recording."""

    def __init__(self) -> None:
        self._doubts: defaultdict[tuple[int, int], int] = defaultdict(int)  # For each pair of channels.
        self.found = False

    def silenced(self, chunk: Samples) -> Samples:
        """[samples, channels], or mono. Of two channels with the same sound, the louder is kept, or else the first."""
        if chunk.ndim == 1 or not len(chunk):
            return chunk
        planes, copies = sanitize(chunk.T), []
        energies = np.einsum("cs,cs->c", planes, planes) / len(chunk)
        for pair in itertools.combinations(range(len(planes)), 2):
            kept, other = pair if energies[pair[0]] >= _AS_LOUD * energies[pair[1]] else pair[::-1]
            if energies[other] <= _SILENCE and energies[kept] < _AUDIBLE:
                continue
            is_copy = energies[other] > _SILENCE and _is_copy(planes[other], planes[kept])
            doubt = self._doubts[pair] + len(chunk) * (-1 if is_copy else _DOUBT_A_SAMPLE)
            self._doubts[pair] = min(max(doubt, 0), _MOST_DOUBT)
            if is_copy and doubt <= _TOLERATED_DOUBT and kept not in copies:
                copies.append(other)
        if copies:
            self.found, chunk = True, chunk.copy()
            chunk[:, copies] = 0
        return chunk


def _is_copy(copy: Samples, original: Samples) -> bool:
    """At any level. Every block must agree, so that one word of its own keeps a channel."""
    gain = np.einsum("s,s->", copy, original) / np.einsum("s,s->", original, original)
    starts = np.arange(0, len(copy), _BLOCK)
    whole, own = (np.add.reduceat(np.square(each), starts) for each in (copy, copy - gain * original))
    allowed = _OF_ITS_BLOCK * whole + _OF_THE_LOUDEST * whole.max() + _SILENCE * min(len(copy), _BLOCK)
    return bool((own <= allowed).all())
