"""Notices a stereo recording whose sides take turns to speak, as those of a call do."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from whisper_trt.audio.samples import Samples, sanitize, to_samples

_BLOCK = to_samples(0.1)
_ALONE = 30  # Times the energy of the other side, which is 15 dB. A pair of microphones in one room differs by less.
_AUDIBLE = 0.003  # Of the energy of loud speech. Below it is a line's hiss.
_FEWEST_BLOCKS, _SMALLEST_SHARE = 8, 0.03


@dataclass
class Balance:
    # Runs of blocks, by the number of the first: the energy of a side that sounds alone, negative for the right.
    runs: list[tuple[int, Samples]] = field(default_factory=list)

    def add(self, position: int, planes: Samples) -> None:
        """`planes` is [channels, samples]."""
        if len(planes) == 2:
            blocks = sanitize(planes[:, : planes.shape[1] // _BLOCK * _BLOCK]).reshape(2, -1, _BLOCK)
            left, right = np.einsum("cbs,cbs->cb", blocks, blocks)
            if (alone := left * (left > _ALONE * right) - right * (right > _ALONE * left)).any():
                self.runs.append((position // _BLOCK, alone))

    def takes_turns(self, speech: Iterable[tuple[float, float]]) -> bool:
        """During `speech`, in seconds, each side is often heard alone."""
        if not self.runs:
            return False
        energies = np.zeros(max(first + len(run) for first, run in self.runs), np.float32)
        for first, run in self.runs:
            energies[first : first + len(run)] += run
        parts = (energies[to_samples(start) // _BLOCK : to_samples(end) // _BLOCK] for start, end in speech)
        if not (spoken := np.concatenate([energies[:0], *parts])).any():
            return False
        least = _AUDIBLE * np.percentile(np.abs(spoken[spoken != 0]), 90)
        rarer = min(np.count_nonzero(spoken > least), np.count_nonzero(spoken < -least))
        return bool(rarer >= max(_FEWEST_BLOCKS, _SMALLEST_SHARE * len(spoken)))
