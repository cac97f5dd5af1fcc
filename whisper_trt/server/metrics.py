"""The counters and histograms of one front end. Each app has its own registry, so several can share a process."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from whisper_trt.server.counters import PREFIX
from whisper_trt.server.refusals import Cause
from whisper_trt.transcription.window.finals import WindowText
from whisper_trt.transcription.window.ladder import RETRIES

_LATENCY_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30)
_UNHEARD_KINDS = ("speech", "doubtful")


class Metrics:
    def __init__(self) -> None:
        self.own = CollectorRegistry()
        self.key_requests = self._counter("key_requests", "Streams and files admitted.", "key", "model", "protocol")
        self.key_audio = self._counter("key_audio_seconds", "Audio read, even in vain.", "key", "model", "source")
        self.key_errors = self._counter("key_errors", "Errors that the key's clients were told of.", "key", "code")
        self.admitted = self._counter("requests", "Streams and files admitted.", "protocol")
        self.errors = self._counter("errors", "Errors and refusals that clients were told of.", "code")
        for cause in Cause:
            self.errors.labels(cause.code)  # A rate needs the zero before the first error.
        audio = self._counter("audio_seconds", "Audio taken in.", "source")
        self.stream_seconds, self.file_seconds = audio.labels("stream"), audio.labels("file")
        self._retries = self._counter("retries", "Searches beyond a window's first.", "kind")
        self._unheard = self._counter("unheard", "Stretches of speech that ended up with no text.", "kind")
        for kind in RETRIES:
            self._retries.labels(kind)
        for kind in _UNHEARD_KINDS:
            self._unheard.labels(kind)
        live = "From the arrival of a {} segment's last sample until its text is ready."
        self.partial_latency = self._latency("partial", live.format("partial"))
        self.final_latency = self._latency("final", live.format("final"))
        whole = "From the end of an upload until its whole text is ready."
        self.file_latency = self._latency("file", whole, 60, 120, 300, 900, 3600)

    def count_final(self, text: WindowText) -> None:
        for kind in text.retries:
            self._retries.labels(kind).inc()
        for stretch in text.unheard:
            self._unheard.labels(_UNHEARD_KINDS[stretch.kind == "doubtful"]).inc()

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(PREFIX + name, description, labels, registry=self.own)

    def _latency(self, kind: str, description: str, *longer: float) -> Histogram:
        name = f"{PREFIX}{kind}_latency_seconds"
        return Histogram(name, description, buckets=(*_LATENCY_BUCKETS, *longer), registry=self.own)
