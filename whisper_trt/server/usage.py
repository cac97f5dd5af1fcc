"""Each key's share of the server: its limits, and the metrics of what it has used."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Literal

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from whisper_trt.server.access.keyring import Keyring
from whisper_trt.server.access.keys import ANONYMOUS_NAME
from whisper_trt.server.access.tokens import current_caller
from whisper_trt.server.admission import AdmissionLimit
from whisper_trt.server.counters import Count, Counts
from whisper_trt.server.metrics import Metrics
from whisper_trt.server.refusals import Refusal
from whisper_trt.server.request_log import current_request

_PREFIX = "whisper_trt_key_"
_NO_LIMIT = 2**31


class Usage(Collector):
    def __init__(self, keyring: Keyring, counts: Counts, metrics: Metrics) -> None:
        self._keyring, self._counts = keyring, counts

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(_PREFIX + name, description, ["key", *labels], registry=metrics.own)

        self._requests = counter("requests", "Streams and files admitted.", "model", "protocol")
        self._audio = counter("audio_seconds", "Audio read, also for requests that failed.", "model", "source")
        self._errors = counter("errors", "Errors and refusals that the key's clients were told of.", "code")
        metrics.registry.register(self)

    def take(self, noun: str, places: int) -> AbstractContextManager[None]:
        """Of the caller's own streams or files. They are counted even with no limit, since one may be set later."""
        key = current_caller.get().key
        limit = getattr(key, f"max_{noun}") or _NO_LIMIT
        return AdmissionLimit(limit, noun, self._count(key.name, noun), owner=f"The key {key.name}").take(places)

    def count_request(self) -> None:
        record = current_request.get()
        self._requests.labels(current_caller.get().key.name, record.model, record.protocol).inc()

    def count_audio(self, source: Literal["stream", "file"], seconds: float) -> None:
        record = current_request.get()
        record.audio_seconds += seconds
        self._audio.labels(current_caller.get().key.name, record.model, source).inc(seconds)

    def count_error(self, refusal: Refusal) -> None:
        if name := ANONYMOUS_NAME if self._keyring.anonymous else current_request.get().caller.get("key"):
            self._errors.labels(name, refusal.cause.code).inc()

    def collect(self) -> Iterator[Metric]:
        for noun in ("streams", "files"):
            in_use = GaugeMetricFamily(_PREFIX + noun, f"The key's open {noun}.", labels=["key"])
            most = GaugeMetricFamily(f"{_PREFIX}max_{noun}", f"The key's limit on {noun}, if any.", labels=["key"])
            for key in self._keyring.keys:
                in_use.add_metric([key.name], self._count(key.name, noun).total)
                if limit := getattr(key, f"max_{noun}"):
                    most.add_metric([key.name], limit)
            yield from (in_use, most)
        description = "1 while the key file cannot be used, and the last good keys are in force."
        yield GaugeMetricFamily(_PREFIX + "file_invalid", description, bool(self._keyring.problem))

    def _count(self, name: str, noun: str) -> Count:
        return self._counts[f"{noun} of key {name}"]
