"""Continuous batching: decides, turn by turn, what the device does next. No tensors and no threads."""

import math
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from whisper_trt.audio.samples import Samples
from whisper_trt.engine.cells import CellPool
from whisper_trt.engine.requests import Decoding, Priority, Result
from whisper_trt.errors import DecodingError
from whisper_trt.kernels.state import Capacity, Hypothesis, Search

# While live windows are decoding, the decoder gets this many steps between encoder batches, or until they end.
LIVE_STEPS_PER_ENCODE = 16
# Files go first in one of this many encoder batches, so that live streams cannot starve them.
FILE_TURN_EVERY = 10
# For this long after a live window, files leave a part of the decoder free and are encoded in short batches.
LIVE_MEMORY_SECONDS = 5.0
_LIVE_RESERVE = 0.25  # That part: of the slots, of the beam rows and of the cells.


@dataclass(frozen=True)
class Limits:
    capacity: Capacity
    longest_first_step: int  # In rows. This many are kept free of beams, so that any search can start.
    encoder_batch: int
    live_encoder_batch: int


class Device(Protocol):
    """What the batcher needs of the runner. Only `result` and `alignment` wait for the device."""

    @property
    def limits(self) -> Limits: ...
    def encode(self, slots: Sequence[int], windows: Sequence[Samples]) -> None: ...
    def begin(self, slot: int, search: Search, first_cell: int) -> None: ...
    def step(self, rows_by_slot: list[tuple[int, int]]) -> None: ...
    def take_stopped(self) -> list[int]: ...
    def result(self, slot: int) -> Hypothesis: ...
    def alignment(self, slot: int, positions: list[int], frames: int) -> NDArray[np.float32]: ...


@dataclass
class Statistics:
    """Totals since the start."""

    encoder_batches: int = 0
    encoded_windows: int = 0
    decoder_steps: int = 0
    stepped_windows: int = 0
    queue_wait_seconds: float = 0.0


@dataclass(eq=False)
class Job:
    decoding: Decoding
    future: Future[Result] = field(default_factory=Future)
    submitted: float = field(default_factory=time.monotonic)
    slot: int = -1
    first_cell: int = -1
    started: bool = False
    stopped: bool = False  # Its result is ready to be read.

    @property
    def priority(self) -> Priority:
        return self.decoding.request.priority

    def settle(self, outcome: Result | Exception) -> None:
        if self.future.done() or not self.future.set_running_or_notify_cancel():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)


class Batcher:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._capacity = device.limits.capacity
        self._waiting: dict[Priority, deque[Job]] = {priority: deque() for priority in Priority}
        self._held: dict[int, Job] = {}  # By slot, oldest first.
        self._free_slots = list(range(self._capacity.slots))[::-1]
        self._cells = CellPool(self._capacity.cells)
        self._beam_rows = self._free_beam_rows = self._capacity.rows - device.limits.longest_first_step
        self._steps_since_encode = 0
        self._encodes_since_file = 0
        self._last_live = -math.inf
        self.statistics = Statistics()

    @property
    def windows(self) -> int:
        """Waiting or in the decoder."""
        return len(self._held) + sum(map(len, self._waiting.values()))

    def add(self, job: Job) -> None:
        self._waiting[job.priority].append(job)
        if job.priority != Priority.FILE:
            self._last_live = job.submitted

    def turn(self) -> None:
        """Queues one encoder batch or one decoder step, then settles the searches that have stopped."""
        for job in [job for job in self._held.values() if job.future.cancelled()]:
            self._release(job)
        if admitted := self._admit():
            self._encode(admitted)
        elif stepping := any(not job.stopped for job in self._held.values()):
            self._step()
        for slot in self._device.take_stopped():
            if slot in self._held and self._held[slot].started:
                self._held[slot].stopped = True
        # Reading results takes the host a while. If an encoder batch is about to start, it can be done during that.
        live_waiting = self._waiting[Priority.FINAL] or self._waiting[Priority.PARTIAL]
        if admitted or not (stepping and live_waiting and self._steps_since_encode <= LIVE_STEPS_PER_ENCODE):
            for job in [job for job in self._held.values() if job.stopped]:
                self._collect(job)

    def fail_all(self, error: Exception) -> None:
        """The batcher is finished after this, and lets go of the device so that its memory is freed."""
        del self._device
        for jobs in (self._held.values(), *self._waiting.values()):
            for job in jobs:
                job.settle(error)

    def _admit(self) -> list[Job]:
        live_held = [job for job in self._held.values() if job.priority != Priority.FILE]
        if self._steps_since_encode < LIVE_STEPS_PER_ENCODE and not all(job.stopped for job in live_held):
            return []
        limits, slots = self._device.limits, self._capacity.slots
        live = time.monotonic() - self._last_live < LIVE_MEMORY_SECONDS
        batch = limits.live_encoder_batch if live else limits.encoder_batch
        file_room = (
            slots
            - (max(int(slots * _LIVE_RESERVE), min(slots - 1, 1)) if live else 0)
            - (len(self._held) - len(live_held))
        )
        if file_room < min(batch, slots // 8, len(self._waiting[Priority.FILE])):
            file_room = 0  # Slots come free one by one, and the encoder is faster on a full batch.
        order = sorted(Priority)
        if self._encodes_since_file >= FILE_TURN_EVERY - 1:
            order.insert(0, order.pop())

        admitted: list[Job] = []
        for priority in order:
            queue = self._waiting[priority]
            most = min(batch, len(admitted) + file_room) if priority == Priority.FILE else batch
            while queue and len(admitted) < most:
                if not queue[0].future.cancelled():
                    if live and priority == Priority.FILE and self._would_take_reserve(queue[0]):
                        break
                    if not self._hold(queue[0]):
                        return admitted  # Nothing may overtake it, or a large request could wait for ever.
                    admitted.append(queue[0])
                queue.popleft()
        return admitted

    def _would_take_reserve(self, job: Job) -> bool:
        """Of rows or cells, which wide beams use up before the slots. One file window may always run."""
        files = [job.decoding, *(held.decoding for held in self._held.values() if held.priority == Priority.FILE)]
        rows, cells = sum(file.width for file in files), sum(file.cells for file in files)
        return len(files) > 1 and max(rows / self._beam_rows, cells / self._capacity.cells) > 1 - _LIVE_RESERVE

    def _hold(self, job: Job) -> bool:
        if not self._free_slots or job.decoding.width > self._free_beam_rows:
            return False
        if (first_cell := self._cells.reserve(job.decoding.cells)) is None:
            return False
        job.slot, job.first_cell = self._free_slots.pop(), first_cell
        self._free_beam_rows -= job.decoding.width
        self._held[job.slot] = job
        return True

    def _release(self, job: Job) -> None:
        del self._held[job.slot]
        self._free_slots.append(job.slot)
        self._free_beam_rows += job.decoding.width
        self._cells.release(job.first_cell, job.decoding.cells)

    def _encode(self, jobs: list[Job]) -> None:
        self.statistics.queue_wait_seconds += sum(time.monotonic() - job.submitted for job in jobs)
        self.statistics.encoder_batches += 1
        self.statistics.encoded_windows += len(jobs)
        self._steps_since_encode = 0
        files_passed_over = self._waiting[Priority.FILE] and all(job.priority != Priority.FILE for job in jobs)
        self._encodes_since_file = self._encodes_since_file + 1 if files_passed_over else 0
        self._device.encode([job.slot for job in jobs], [job.decoding.request.audio for job in jobs])

    def _step(self) -> None:
        layout = [(slot, job.decoding.search.width) for slot, job in self._held.items() if job.started]
        if len(layout) < len(self._held):
            free_rows = self._capacity.rows - sum(rows for _, rows in layout)
            for job in sorted((job for job in self._held.values() if not job.started), key=lambda job: job.priority):
                search = job.decoding.search
                if search.first_rows > free_rows:
                    break
                self._device.begin(job.slot, search, job.first_cell)
                job.started = True
                layout.append((job.slot, search.first_rows))
                free_rows -= search.first_rows
        self._steps_since_encode += 1
        self.statistics.decoder_steps += 1
        self.statistics.stepped_windows += len(layout)
        self._device.step(layout)

    def _collect(self, job: Job) -> None:
        decoding, hypothesis = job.decoding, self._device.result(job.slot)
        if not math.isfinite(hypothesis.score):
            job.settle(DecodingError("The model's output for this audio is not a number; float16 may have overflowed."))
        elif decoding.language is None:
            decoding.set_language(hypothesis)
            job.started = job.stopped = False
            return
        else:
            alignment = None
            if decoding.request.align and (shape := decoding.alignment_shape(hypothesis))[0]:
                alignment = self._device.alignment(job.slot, *shape)
            job.settle(Result(hypothesis, decoding.language, decoding.language_probability, alignment))
        self._release(job)
