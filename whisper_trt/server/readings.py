"""The state of the whole server, as `/health` and `/metrics` read it when they are asked."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from whisper_trt.engine.capacity import stream_capacity
from whisper_trt.engine.scheduling.scheduler import Statistics
from whisper_trt.server.counters import PREFIX
from whisper_trt.server.service import Service

_ENGINE_TOTALS = {
    "encoder_batches": "Passes through the encoder.",
    "encoded_windows": "Windows in those passes.",
    "encoded_frames": "Their 20 ms frames: 1500 for a full window, and fewer for a folded one.",
    "kept_frames_read": "Frames that partials did not have to encode again.",
    "rough_partials": "Partials that were made more cheaply, because the engine was behind.",
    "decoder_steps": "Steps of the decoder.",
    "stepped_windows": "Windows in those steps.",
    "queue_wait_seconds": "Time that windows waited for the encoder.",
}
_ENGINE_GAUGES = {
    "up": "1 if it takes work.",
    "failed": "1 if it kept failing, and will not be started again.",
    "streams": "Open streams.",
    "capacity": "The streams that it would hold with its device to itself.",
    "windows": "Windows waiting or in the decoder.",
}
_ENGINE_LABELS = ("engine", "device", "model")


def read_engines(service: Service) -> list[dict[str, Any]]:
    """Each model on each engine, numbered in the order of --device. It asks no device, so it never waits."""
    return [
        {"engine": number, "device": each.device, "model": model, "backends": each.backends, "status": each.state}
        | {"streams": each.status.streams, "capacity": stream_capacity(each), "windows": each.status.windows}
        for model, pool in service.runtime.pools.items()
        for number, each in enumerate(pool.members)
    ]


class Readings(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self.registry = service, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(pid=lambda: service.runtime.members[0].status.pid, registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        service, runtime = self._service, self._service.runtime
        yield from (service.shared.gather_metrics or service.metrics.own.collect)()
        yield from self._of_keys()
        yield from self._of_engines()
        pools = runtime.pools.values()
        members = [member for pool in pools for member in pool.members]
        for name, description, value in (
            ("streams", "Open streams.", service.streams.in_use),
            ("stream_load", "Open streams, as admission weighs them against their limit.", service.streams.load),
            ("max_streams", "The limit on streams.", service.streams.limit),
            ("files", "Files arriving, waiting or being transcribed.", service.files.in_use),
            ("max_files", "The limit on files.", service.files.limit),
            ("pages", "Pages of kept frames in use.", sum(each.statistics.pages_in_use for each in members)),
            ("max_pages", "Pages of kept frames in all.", sum(each.limits.pages for each in members)),
            ("windows", "Windows waiting or in the decoder.", sum(pool.windows for pool in pools)),
        ):
            yield GaugeMetricFamily(PREFIX + name, description, value)
        if not service.fault:  # A lost device cannot be asked.
            in_use = runtime.engine.gpu_memory_bytes
            yield GaugeMetricFamily(PREFIX + "gpu_memory_bytes", "In use on the whole of each GPU, added up.", in_use)

    def _of_engines(self) -> Iterator[Metric]:
        engines, gathered = read_engines(self._service), self._service.shared.engine_totals
        for each in engines:
            own = self._service.runtime.pools[each["model"]].members[each["engine"]].statistics
            each |= vars(gathered[each["engine"]].get(each["model"], Statistics()) if gathered else own)
            each |= {"up": each["status"] == "ok", "failed": each["status"] == "failed"}
        for name, description in (_ENGINE_TOTALS | _ENGINE_GAUGES).items():
            kind = CounterMetricFamily if name in _ENGINE_TOTALS else GaugeMetricFamily
            family = kind(f"{PREFIX}engine_{name}", description, labels=_ENGINE_LABELS)
            for each in engines:
                family.add_metric([str(each[label]) for label in _ENGINE_LABELS], each[name])
            yield family
        for name, description in _ENGINE_TOTALS.items():
            yield CounterMetricFamily(PREFIX + name, description, sum(each[name] for each in engines))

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
