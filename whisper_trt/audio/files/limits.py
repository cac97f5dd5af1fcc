"""Keeps the work of reading one recording in proportion to the audio in it, whatever its times and headers say."""

import math
import sys
from functools import cache
from pathlib import Path

from whisper_trt.audio.samples import HIGHEST_RATE, LOWEST_RATE, SAMPLE_RATE
from whisper_trt.errors import AudioError

# Each is what any recording may have, and how much more each second of its audio earns.
_SILENCE_SECONDS = 3600, 100
_RESTARTS = 1000, 100
_MOST_FILTER_PHASES = 1024  # Of FFmpeg's resampler.
_PHASES_A_RESTART = 1000  # To design this many, from 16 kHz, takes about as long as the rest of a restart.
_MEMORY_BYTES, _MEMORY_A_BYTE = 384 * 2**20, 8  # An index takes more room in memory than in its file.


class WorkLimits:
    def __init__(self, name: str) -> None:
        self._name = name
        self._silence = self._restarts = 0.0
        self.played_seconds = 0.0

    def grants_silence(self, seconds: float) -> bool:
        granted = self._silence + seconds <= self._earned(*_SILENCE_SECONDS)
        self._silence += seconds * granted
        return granted

    def restart(self, rate: int = SAMPLE_RATE) -> None:
        """Before a container is opened, or a resampler is made for `rate`."""
        if not LOWEST_RATE <= rate <= HIGHEST_RATE:
            limits = f"from {LOWEST_RATE} to {HIGHEST_RATE}"
            raise AudioError(f"{self._name} cannot be read: its sample rate is {rate} Hz, and must be {limits}.")
        phases = min(SAMPLE_RATE // math.gcd(rate, SAMPLE_RATE), _MOST_FILTER_PHASES)
        self._restarts += 1 + phases * max(rate / SAMPLE_RATE, 1) / _PHASES_A_RESTART
        if self._restarts > self._earned(*_RESTARTS):
            problem = f"it stops, starts or changes its format too often for its {self.played_seconds:.1f} s of audio"
            raise AudioError(f"{self._name} cannot be read: {problem}.")

    def _earned(self, at_first: float, each_second: float) -> float:
        return at_first + each_second * self.played_seconds


def cap_memory(input_bytes: int) -> None:
    """For a child process that only decodes. FFmpeg builds whatever table a header asks for, even of gigabytes."""
    if sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        cap = _memory_at_rest() + _MEMORY_BYTES + _MEMORY_A_BYTE * input_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (cap if hard == resource.RLIM_INFINITY else min(cap, hard), hard))


@cache
def _memory_at_rest() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]) * 1024
