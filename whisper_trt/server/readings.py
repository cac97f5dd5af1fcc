"""The state of the whole server, as `/health` and `/metrics` read it when they are asked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from whisper_trt.engine.capacity import stream_capacity
from whisper_trt.engine.scheduling.scheduler import Statistics
from whisper_trt.server.metrics import PREFIX
from whisper_trt.server.service import Service
from whisper_trt.transcription.runtime import Runtime

_ENGINE_TOTALS = {
    "encoder_batches": "Passes through the encoder.",
    "encoded_windows": "Windows in those passes.",
    "encoded_frames": "Their 20 ms frames: 1500 for a full window, and fewer for a folded one.",
    "kept_frames_read": "Frames that partials did not have to encode again.",
    "decoder_steps": "Steps of the decoder.",
    "stepped_windows": "Windows in those steps.",
    "queue_wait_seconds": "Time that windows waited for the encoder.",
}


@dataclass(frozen=True)
class EngineReading:
    engine: int  # In the order of --device.
    device: str
    model: str
    backends: dict[str, str]
    status: str  # ok, stalled, restarting or failed
    pid: int
    streams: int
    capacity: int
    windows: int
    max_pages: int
    statistics: Statistics


def read_engines(runtime: Runtime, totals: Sequence[Mapping[str, Statistics]] = ()) -> list[EngineReading]:
    """It does not ask any device, so it never waits. `totals`, by engine and model, replace what this process saw."""
    readings = []
    for model, pool in runtime.pools.items():
        for number, member in enumerate(pool.members):
            described = number, member.device, model, member.backends, member.state
            now = member.status.pid, member.status.streams, stream_capacity(member), member.status.windows
            statistics = totals[number].get(model, Statistics()) if totals else member.statistics
            statistics = replace(statistics, pages_in_use=member.statistics.pages_in_use)
            readings.append(EngineReading(*described, *now, member.limits.pages, statistics))
    return readings


class Readings(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self.registry = service, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(pid=lambda: read_engines(service.runtime)[0].pid, registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        service, runtime = self._service, self._service.runtime
        yield from (service.shared.gather_metrics or service.metrics.own.collect)()
        yield from self._of_keys()
        engines = read_engines(runtime, service.shared.engine_totals)
        for name, description in _ENGINE_TOTALS.items():
            values = [getattr(each.statistics, name) for each in engines]
            yield CounterMetricFamily(PREFIX + name, description, sum(values))
            yield _by_engine(CounterMetricFamily, name, description, engines, values)
        for name, description, value in (
            ("streams", "Open streams.", service.streams.in_use),
            (
                "stream_load",
                "Open streams, as admission weighs them against their limit.",
                service.streams.load,
            ),
            ("max_streams", "The limit on streams.", service.streams.limit),
            ("files", "Files arriving, waiting or being transcribed.", service.files.in_use),
            ("max_files", "The limit on files.", service.files.limit),
            ("pages", "Pages of kept frames in use.", sum(each.statistics.pages_in_use for each in engines)),
            ("max_pages", "Pages of kept frames in all.", sum(each.max_pages for each in engines)),
            (
                "windows",
                "Windows waiting or in the decoder.",
                sum(each.windows for each in runtime.engines.values()),
            ),
        ):
            yield GaugeMetricFamily(PREFIX + name, description, value)
        for name, description, values in (
            ("up", "1 if it takes work.", [each.status == "ok" for each in engines]),
            (
                "failed",
                "1 if it kept failing, and will not be started again.",
                [each.status == "failed" for each in engines],
            ),
            ("streams", "Open streams.", [each.streams for each in engines]),
            (
                "capacity",
                "The streams that it would hold with its device to itself.",
                [each.capacity for each in engines],
            ),
            ("windows", "Windows waiting or in the decoder.", [each.windows for each in engines]),
        ):
            yield _by_engine(GaugeMetricFamily, name, description, engines, values)
        if not service.fault:  # A lost device cannot be asked.
            in_use = runtime.engine.gpu_memory_bytes
            yield GaugeMetricFamily(PREFIX + "gpu_memory_bytes", "In use on the whole of each GPU, added up.", in_use)

    def _of_keys(self) -> Iterator[Metric]:
        keyring = self._service.keyring
        for noun in ("streams", "files"):
            in_use = GaugeMetricFamily(f"{PREFIX}key_{noun}", f"The key's open {noun}.", labels=["key"])
            most = GaugeMetricFamily(f"{PREFIX}key_max_{noun}", f"The key's limit on {noun}, if any.", labels=["key"])
            for key in keyring.keys:
                in_use.add_metric([key.name], self._service.limit_of(key, noun).in_use)
                if limit := getattr(key, f"max_{noun}"):
                    most.add_metric([key.name], limit)
            yield from (in_use, most)
        description = "1 while the key file cannot be used, and the last good keys are in force."
        yield GaugeMetricFamily(PREFIX + "key_file_invalid", description, bool(keyring.problem))


def _by_engine(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    description: str,
    engines: Sequence[EngineReading],
    values: Sequence[float],
) -> Metric:
    family = kind(f"{PREFIX}engine_{name}", description, labels=["engine", "device", "model"])
    for each, value in zip(engines, values, strict=True):
        family.add_metric([str(each.engine), each.device, each.model], value)
    return family
