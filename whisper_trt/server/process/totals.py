"""Adds up the front ends' counters and histograms. They are kept in memory, and outlast the front ends."""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

from prometheus_client.core import Metric

from whisper_trt.processes.keeper import Keeper
from whisper_trt.server.process.messages import AskForMetrics, MetricsReport

_SECONDS_TO_REPORT = 1  # After this, a front end's last report stands for it.


class Totals:
    def __init__(self) -> None:
        self._reports: dict[int, list[Metric]] = {}  # By front end.
        self._of_ended: list[Metric] = []
        self._rounds, self._unanswered = itertools.count(1), dict[int, int]()
        self._changed = threading.Condition()

    def take(self, number: int, report: MetricsReport) -> None:
        with self._changed:
            self._reports[number] = report.families
            if self._unanswered.get(number) == report.round:
                del self._unanswered[number]
            self._changed.notify_all()

    def keep_those_of(self, number: int) -> None:
        """That front end has ended, and its replacement will count from zero."""
        with self._changed:
            self._of_ended = _added([self._of_ended, self._reports.pop(number, [])], Fraction)
            self._unanswered.pop(number, None)
            self._changed.notify_all()

    def gather(self, front_ends: Sequence[Keeper]) -> list[Metric]:
        """A front end that has yet to answer an earlier round is not asked again."""
        with self._changed:
            for number, keeper in enumerate(front_ends):
                if keeper.is_ready and number not in self._unanswered:
                    self._unanswered[number] = next(self._rounds)
                    keeper.send(AskForMetrics(self._unanswered[number]))
            asked = set(self._unanswered.values())
            self._changed.wait_for(lambda: asked.isdisjoint(self._unanswered.values()), _SECONDS_TO_REPORT)
            return _added([self._of_ended, *self._reports.values()], float)


def _added(reports: Iterable[list[Metric]], kind: Callable[[Fraction], Any]) -> list[Metric]:
    """Exactly. Floats added in another order can come out lower, which Prometheus takes for a counter's reset."""
    families: dict[str, Metric] = {}
    values: dict[tuple[str, str, tuple[tuple[str, str], ...]], Fraction] = {}
    for family in itertools.chain(*reports):
        families.setdefault(family.name, Metric(family.name, family.documentation, family.type, family.unit))
        for sample in family.samples:
            if not sample.name.endswith("_created"):  # A time, which cannot be added.
                key = family.name, sample.name, tuple(sample.labels.items())
                values[key] = values.get(key, 0) + Fraction(sample.value)
    for (name, sample_name, labels), value in values.items():
        families[name].add_sample(sample_name, dict(labels), kind(value))
    return list(families.values())
