"""A scheduler on a device that computes nothing, and fails the test if it is asked for more than its limits allow."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tests.engine.harness import request, tiny_engine
from whisper_trt.engine.folding import folded_rows
from whisper_trt.engine.memory import capacity_for
from whisper_trt.engine.requests import Priority
from whisper_trt.engine.scheduling.scheduler import Limits, Scheduler
from whisper_trt.engine.scheduling.sequence import Sequence
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Hypothesis, Search


@dataclass(frozen=True)
class Script:
    priority: Priority
    steps: int = 3
    beam_size: int = 1
    context_tokens: int = 0
    detects_language: bool = False
    retry_beam_size: int = 0  # Of a second search for the text, if there is one.
    fails: bool = False


@dataclass
class _Running:
    search: Search
    cells: range
    steps_left: int
    rows: int


class ScriptedDevice:
    """A window's only sample is the index of its script, and so is the only token of its result."""

    def __init__(self, limits, scripts, report_delay):
        self.limits, self._scripts, self._report_delay = limits, scripts, report_delay
        self._windows, self._searches, self._reports = {}, {}, {}
        self.encoded = []

    def encode(self, placed):
        slots, windows, folded, _ = zip(*placed, strict=True)
        assert 0 < len(set(slots)) == len(windows)
        assert sum(folded_rows(1) if each else 1500 for each in folded) <= 1500 * self.limits.encoder_batch
        assert set(slots) <= set(range(self.limits.capacity.slots))
        self.encoded.append([int(window[0]) for window in windows])
        self._windows.update(zip(slots, self.encoded[-1], strict=True))
        for slot in slots:
            self._searches.pop(slot, None)

    def begin(self, slot, search, first_cell, first_node):
        assert first_cell >= 0 and first_cell + search.cells <= self.limits.capacity.cells
        steps = 1 if search.rules == fields.LANGUAGE else self._scripts[self._windows[slot]].steps
        self._searches[slot] = _Running(search, range(first_cell, first_cell + search.cells), steps, search.first_rows)
        self._reports.pop(slot, None)

    def step(self, rows_by_slot):
        assert 0 < sum(rows for _, rows in rows_by_slot) <= self.limits.capacity.rows
        runs = sorted((self._searches[slot].cells for slot, _ in rows_by_slot), key=lambda run: run.start)
        assert all(earlier.stop <= later.start for earlier, later in pairwise(runs))
        for slot, rows in rows_by_slot:
            running = self._searches[slot]
            assert rows == running.rows
            running.rows, running.steps_left = running.search.later_rows, running.steps_left - 1
            if running.steps_left == 0:
                self._reports[slot] = self._report_delay

    def take_stopped(self):
        """As on a GPU, the news can come some turns late, even after the slot has gone to another window."""
        due = [slot for slot, delay in self._reports.items() if not delay]
        self._reports = {slot: delay - 1 for slot, delay in self._reports.items() if delay}
        return due

    def results(self, slots):
        return [self._result(slot) for slot in slots]

    def _result(self, slot):
        running, index = self._searches[slot], self._windows[slot]
        assert running.steps_left <= 0
        german = {tiny_engine().tokenizer.languages["de"]: 0.0} if running.search.rules == fields.LANGUAGE else {}
        return Hypothesis(
            (index,), (-1.0,), math.nan if self._scripts[index].fails else -1.0, fields.ENDED, 0.0, german
        )


class Simulation:
    def __init__(self, slots, encoder_batch=4, live_encoder_batch=2, report_delay=0, folds=False):
        self._checkpoint = tiny_engine().checkpoint
        dimensions = self._checkpoint.dimensions
        batches = min(encoder_batch, slots), min(live_encoder_batch, encoder_batch, slots)
        self.limits = Limits(capacity_for(slots, dimensions), dimensions.text_positions, *batches, folds)
        self.scripts, self.futures, self.results, self.settled = [], [], [], Counter()
        self.device = ScriptedDevice(self.limits, self.scripts, report_delay)
        self.scheduler = Scheduler(self.device)

    def add(self, script):
        """Returns the sequence's future. Its index in `scripts` and `futures` is the number of sequences before it."""
        index = len(self.scripts)
        window = request(
            np.array([index], np.float32),
            priority=script.priority,
            beam_size=script.beam_size,
            context=(1,) * script.context_tokens,
            language=None if script.detects_language else "en",
        )
        rest = [replace(window, language="de")] if script.detects_language else []
        if script.retry_beam_size:
            rest.append(
                replace(
                    window,
                    language="de",
                    options=replace(window.options, beam_size=script.retry_beam_size),
                    full_window=True,
                )
            )
        self.results.append([])

        def follow_up(result):
            self.results[index].append(result)
            return rest.pop(0) if rest else None

        sequence = Sequence(window, self._checkpoint, follow_up)
        sequence.future.add_done_callback(lambda _: self.settled.update([index]))
        self.scripts.append(script)
        self.futures.append(sequence.future)
        self.scheduler.add(sequence)
        return sequence.future

    def turn(self, count=1):
        for _ in range(count):
            self.scheduler.step(self.scheduler.schedule())

    def drain(self):
        for _ in range(10_000):
            if not self.scheduler.windows:
                return
            self.scheduler.step(self.scheduler.schedule())
        raise AssertionError("The scheduler has windows that it never finishes.")

    @property
    def admitted(self):
        """Indices, in the order in which they were encoded."""
        return [index for batch in self.device.encoded for index in batch]
