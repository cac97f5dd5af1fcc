"""Raises very quiet audio to a level at which the VAD works. Louder audio is left as it is."""

from collections.abc import Iterable

from whisper_trt.audio.samples import SAMPLE_RATE, SPEECH_FRAME_SAMPLES

_LEAST_PEAK = 0.05  # The VAD begins to miss speech whose peaks are 15 dB below this.
_MOST_GAIN = 100.0
_LOWEST_FOLLOWED_PEAK = _LEAST_PEAK / _MOST_GAIN
# The remembered peak fades by 1 dB a second, so the noise in a pause is not raised but a quiet next speaker is.
_FADE = 10 ** (-SPEECH_FRAME_SAMPLES / SAMPLE_RATE / 20)


class QuietGain:
    def __init__(self) -> None:
        self._peak = 0.0

    def follow(self, peaks: Iterable[float]) -> list[float]:
        """The gain for each next frame, given its peak."""
        gains, held = [], self._peak
        for peak in peaks:  # It runs for every frame with the interpreter's lock held, hence no calls to max.
            held *= _FADE
            if peak > held:
                held = peak
            if held < _LOWEST_FOLLOWED_PEAK:
                held = _LOWEST_FOLLOWED_PEAK
            gains.append(_LEAST_PEAK / held if held < _LEAST_PEAK else 1.0)
        self._peak = held
        return gains
