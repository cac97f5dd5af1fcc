"""Raises very quiet audio to a level at which the VAD works. Louder audio is left as it is."""

from collections.abc import Iterable

from whisper_trt.audio.samples import SAMPLE_RATE, SPEECH_FRAME_SAMPLES

_LEAST_PEAK = 0.05  # The VAD begins to miss speech whose peaks are 15 dB below this.
_MOST_GAIN = 100.0
_LOWEST_FOLLOWED_PEAK = _LEAST_PEAK / _MOST_GAIN
# The remembered peak fades by 1 dB a second, so the noise in a pause is not raised but a quiet next speaker is.
_FADE = 10 ** (-SPEECH_FRAME_SAMPLES / SAMPLE_RATE / 20)


class QuietGain:
    """Only a level that lasts three frames is remembered, so a click does not hide the quiet speech after it."""

    def __init__(self) -> None:
        self._held = self._last = self._before_last = 0.0

    def follow(self, peaks: Iterable[float]) -> list[float]:
        """The gain for each next frame, given its peak."""
        gains, held, last, before_last = [], self._held, self._last, self._before_last
        for peak in peaks:  # It runs for every frame with the interpreter's lock held, hence few calls to min or max.
            held *= _FADE
            if peak > held and last > held and before_last > held:
                held = min(peak, last, before_last)
            if held < _LOWEST_FOLLOWED_PEAK:
                held = _LOWEST_FOLLOWED_PEAK
            loudest = peak if peak > held else held
            gains.append(_LEAST_PEAK / loudest if loudest < _LEAST_PEAK else 1.0)
            before_last, last = last, peak
        self._held, self._last, self._before_last = held, last, before_last
        return gains
