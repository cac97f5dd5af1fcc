"""Notices samples that cannot be what they were declared to be. They would be transcribed as noise, or not at all."""

import numpy as np

from whisper_trt.audio.samples import LOUDEST_SAMPLE, SAMPLE_RATE, Samples
from whisper_trt.errors import AudioError

_LONGEST_GLITCH_SECONDS = 0.2
_TELLING_SHARE = 0.1  # Of a block's samples.
_INT16_RANGE = 2**16


class FloatCheck:
    """For one recording, whose samples are declared to be floats from -1 to 1."""

    def __init__(self, name: str, samples_a_second: int = SAMPLE_RATE) -> None:
        self._name = name
        self._tolerated = _LONGEST_GLITCH_SECONDS * samples_a_second

    def check(self, samples: Samples) -> None:
        if samples.min(initial=0) >= -LOUDEST_SAMPLE and samples.max(initial=0) <= LOUDEST_SAMPLE:
            return
        sizes = np.abs(samples[samples != 0])
        # Two int16 samples make a float whose exponent is extreme: tiny for a positive sample, vast for a negative.
        if min(np.mean(sizes < 1e-12), np.mean(~(sizes < 1e12))) > _TELLING_SHARE:
            cause = "they look like int16 samples. Send float32, or declare the format as int16"
        elif np.mean((sizes > LOUDEST_SAMPLE) & (sizes < _INT16_RANGE)) > _TELLING_SHARE:
            cause = "they are at the scale of int16. Divide them by 32768"
        else:
            return
        self._tolerated -= samples.size
        if self._tolerated < 0:
            raise AudioError(f"{self._name} has samples that are not floats from -1 to 1: {cause}.")
