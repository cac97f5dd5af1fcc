"""Cuts a recording into windows as it is read, holding only the audio that a window may still need."""

from whisper_trt.audio.samples import SampleBuffer, Samples, to_samples
from whisper_trt.audio.vad import Probabilities
from whisper_trt.transcription.speech.spans import Span, SpeechTracker
from whisper_trt.transcription.speech.windows import PADDING_BEFORE, SEAM, Window, plan_window

# A window that is still not full goes anyway after this much silence, which would otherwise have to be kept.
_LONGEST_WAIT = to_samples(60)


class WindowCutter:
    def __init__(self, threshold: float) -> None:
        self._tracker = SpeechTracker(threshold)
        self._buffer = SampleBuffer()
        self._floor = 0
        self._floor_in_speech = False

    @property
    def samples(self) -> int:
        return self._buffer.end

    @property
    def cut_until(self) -> int:
        """No window that is still to come starts before this sample."""
        return self._tracker.next_start - PADDING_BEFORE

    def push(self, chunk: Samples, probabilities: Probabilities) -> list[tuple[Window, Samples]]:
        self._buffer.append(chunk)
        self._tracker.push(probabilities.tolist())
        windows = self._cut(everything=False)
        self._buffer.forget_before(self.cut_until)
        return windows

    def finish(self) -> list[tuple[Window, Samples]]:
        self._tracker.close(self._buffer.end)
        return self._cut(everything=True)

    def _cut(self, *, everything: bool) -> list[tuple[Window, Samples]]:
        windows = []
        while speech := self._tracker.spans:
            window, full = plan_window(speech, Span(self._floor, self._buffer.end), self._floor_in_speech)
            if not (full or everything or self._tracker.position - speech[-1].end > _LONGEST_WAIT):
                break
            windows.append((window, window.read(self._buffer)))
            self._floor_in_speech = window.ends_in_speech
            self._floor = window.end - (2 * SEAM if window.ends_in_speech else 0)
            self._tracker.forget_before(self._floor)
        return windows
