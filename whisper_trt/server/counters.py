"""What a server's front ends have in common, beside the engines: their counts and their metrics."""

import hashlib
import mmap
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from whisper_trt.engine.scheduling.scheduler import Statistics

from whisper_trt.server.access.keys import Key

PREFIX = "whisper_trt_"
_PLACES = 2**16  # For names, in each process's table. Memory is taken only for those that are used.
_TABLE_BYTES = _PLACES * 2 * 8


class Counts:
    """Named totals. Each process adds to a table of its own, so no cell has two writers and none needs a lock."""

    def __init__(self, descriptor: int = -1, processes: int = 1, own: int = 0) -> None:
        """By default, for a server of one process."""
        self._memory = memoryview(mmap.mmap(descriptor, processes * _TABLE_BYTES))
        cells = self._memory.cast("q")  # A name's hash, then its value, in open addressing.
        self._tables = [cells[2 * _PLACES * number :][: 2 * _PLACES] for number in range(processes)]
        self._own = own

    @staticmethod
    def allocate(processes: int) -> int:
        """A descriptor of memory for that many. It has no file for a cleaner of temporary folders to remove."""
        os.ftruncate(descriptor := os.memfd_create("whisper-trt-counts"), processes * _TABLE_BYTES)
        return descriptor

    def __getitem__(self, name: str) -> "Count":
        digest = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest()) + 1
        return Count(self._tables, self._own, digest)

    def clear(self, process: int) -> None:
        """Once it has ended."""
        self._memory[process * _TABLE_BYTES :][:_TABLE_BYTES] = bytes(_TABLE_BYTES)


class Count:
    def __init__(self, tables: "list[memoryview[int]]", own: int, digest: int) -> None:
        self._tables, self._own, self._digest = tables, tables[own], digest

    @property
    def total(self) -> int:
        return sum(self.by_process)

    @property
    def by_process(self) -> list[int]:
        return list(map(self._value, self._tables))

    @property
    def own(self) -> int:
        return self._value(self._own)

    def add(self, amount: int) -> None:
        place = self._find(self._own)
        self._own[place] = self._digest
        self._own[place + 1] += amount

    def _value(self, table: "memoryview[int]") -> int:
        value = table[(place := self._find(table)) + 1]
        return value if table[place] == self._digest else 0  # Another name may just have taken an empty place.

    def _find(self, table: "memoryview[int]") -> int:
        place = 2 * (self._digest % _PLACES)
        while table[place] not in (0, self._digest):
            place = (place + 2) % len(table)
        return place


@dataclass(frozen=True)
class Shared:
    """By default, for a server of one process."""

    counts: Counts = field(default_factory=Counts)
    # Gives the counters and histograms of the whole server. It waits for the other processes.
    gather_metrics: Callable[[], Iterable[Metric]] | None = None
    last_good_keys: Collection[Key] | None = None  # For a front end that starts while the key file is invalid.
    # By engine and model, as of that gathering. Front ends hear of them at different times, and a new one has not.
    engine_totals: "list[dict[str, Statistics]]" = field(default_factory=list)
    tell_talks_home: Callable[[Any], None] | None = None  # If another process keeps the talks.


class TranslationCounts(Collector):
    """A front end translates for its streams, and the talks' home for talks."""

    def __init__(self, source: str, outcomes: Mapping[str, int]) -> None:
        self._name, self._outcomes = f"{PREFIX}{source}_translations", outcomes

    def collect(self) -> Iterator[Metric]:
        counter = CounterMetricFamily(self._name, "Sentences to translate.", labels=["outcome"])
        for outcome, count in self._outcomes.items():
            counter.add_metric([outcome], count)
        yield counter
