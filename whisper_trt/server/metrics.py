"""Prometheus metrics. Each app has its own registry, so several can share a process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from whisper_trt.server.admission import AdmissionLimit
from whisper_trt.server.counters import Shared
from whisper_trt.server.engines import EngineReading, read_engines
from whisper_trt.server.refusals import Cause
from whisper_trt.transcription.runtime import Runtime
from whisper_trt.transcription.window.finals import WindowText
from whisper_trt.transcription.window.ladder import RETRIES

_PREFIX = "whisper_trt_"
_LATENCY_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30)
_UNHEARD_KINDS = ("speech", "doubtful")
_ENGINE_TOTALS = {
    "encoder_batches": "Passes through the encoder.",
    "encoded_windows": "Windows in those passes.",
    "encoded_frames": "Their 20 ms frames: 1500 for a full window, and fewer for a folded one.",
    "kept_frames_read": "Frames that partials did not have to encode again.",
    "decoder_steps": "Steps of the decoder.",
    "stepped_windows": "Windows in those steps.",
    "queue_wait_seconds": "Time that windows waited for the encoder.",
}


class Metrics:
    def __init__(
        self,
        runtime: Runtime,
        streams: AdmissionLimit,
        files: AdmissionLimit,
        shared: Shared,
        is_healthy: Callable[[], bool],
    ) -> None:
        self.own = CollectorRegistry()  # This process's counters and histograms.
        self.registry = CollectorRegistry()
        self.registry.register(
            _Readings(runtime, streams, files, is_healthy, shared.gather_metrics or self.own.collect, shared)
        )
        ProcessCollector(pid=lambda: read_engines(runtime)[0].pid, registry=self.registry)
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
        self.partial_latency = self._latency("partial")
        self.final_latency = self._latency("final")
        self.file_latency = Histogram(
            _PREFIX + "file_latency_seconds",
            "From the end of an upload until its whole text is ready.",
            buckets=(*_LATENCY_BUCKETS, 60, 120, 300, 900, 3600),
            registry=self.own,
        )

    def count_final(self, text: WindowText) -> None:
        for kind in text.retries:
            self._retries.labels(kind).inc()
        for stretch in text.unheard:
            self._unheard.labels(_UNHEARD_KINDS[stretch.kind == "doubtful"]).inc()

    def _counter(self, name: str, description: str, label: str) -> Counter:
        return Counter(_PREFIX + name, description, [label], registry=self.own)

    def _latency(self, kind: str) -> Histogram:
        description = f"From the arrival of a {kind} segment's last sample until its text is ready."
        name = f"{_PREFIX}{kind}_latency_seconds"
        return Histogram(name, description, buckets=_LATENCY_BUCKETS, registry=self.own)


@dataclass(eq=False)
class _Readings(Collector):
    """Values that are kept elsewhere, and read when they are asked for."""

    runtime: Runtime
    streams: AdmissionLimit
    files: AdmissionLimit
    is_healthy: Callable[[], bool]
    counted: Callable[[], Iterable[Metric]]
    shared: Shared

    def collect(self) -> Iterator[Metric]:
        yield from self.counted()
        engines = read_engines(self.runtime, self.shared.engine_totals)
        for name, description in _ENGINE_TOTALS.items():
            values = [getattr(each.statistics, name) for each in engines]
            yield CounterMetricFamily(_PREFIX + name, description, sum(values))
            yield _by_engine(CounterMetricFamily, name, description, engines, values)
        for name, description, value in (
            ("streams", "Open streams.", self.streams.in_use),
            ("max_streams", "The limit on streams.", self.streams.limit),
            ("files", "Files arriving, waiting or being transcribed.", self.files.in_use),
            ("max_files", "The limit on files.", self.files.limit),
            ("pages", "Pages of kept frames in use.", sum(each.statistics.pages_in_use for each in engines)),
            ("max_pages", "Pages of kept frames in all.", sum(each.max_pages for each in engines)),
            (
                "windows",
                "Windows waiting or in the decoder.",
                sum(each.windows for each in self.runtime.engines.values()),
            ),
        ):
            yield GaugeMetricFamily(_PREFIX + name, description, value)
        for name, description, values in (
            ("up", "1 if it takes work.", [each.status == "ok" for each in engines]),
            ("streams", "Open streams.", [each.streams for each in engines]),
            (
                "capacity",
                "The streams that it would hold with its device to itself.",
                [each.capacity for each in engines],
            ),
            ("windows", "Windows waiting or in the decoder.", [each.windows for each in engines]),
        ):
            yield _by_engine(GaugeMetricFamily, name, description, engines, values)
        if self.is_healthy():  # A lost device cannot be asked.
            in_use = self.runtime.engine.gpu_memory_bytes
            yield GaugeMetricFamily(_PREFIX + "gpu_memory_bytes", "In use on the whole of each GPU, added up.", in_use)


def _by_engine(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    description: str,
    engines: Sequence[EngineReading],
    values: Sequence[float],
) -> Metric:
    family = kind(f"{_PREFIX}engine_{name}", description, labels=["engine", "device", "model"])
    for each, value in zip(engines, values, strict=True):
        family.add_metric([str(each.engine), each.device, each.model], value)
    return family
