"""Continuous batching: decides, turn by turn, what the device does next. No tensors and no threads."""

import math
import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.engine.folding import FULL_FRAMES, folded_rows
from whisper_trt.engine.packing import Placed
from whisper_trt.engine.requests import FramesLostError, OpenUtterance, Priority
from whisper_trt.engine.scheduling.cells import CellPool
from whisper_trt.engine.scheduling.keeping import PagePool
from whisper_trt.engine.scheduling.sequence import Sequence
from whisper_trt.errors import DecodingError
from whisper_trt.kernels.state import Aligned, Capacity, Hypothesis, Search

# While live windows are decoding, the decoder gets this many steps between encoder batches, or until they end.
LIVE_STEPS_PER_ENCODE = 16
# With a crowd waiting it gets fewer, which are enough for a partial. Finals then share more of their steps.
_CROWD, _CROWDED_STEPS_PER_ENCODE = 32, 8
_STEPS_PER_READING = 4  # Of finals' results, while those of other windows wait for the next encoder batch.
# Files go first in one of this many encoder batches, so that live streams cannot starve them.
FILE_TURN_EVERY = 10
# For this long after a live window, files leave a part of the decoder free and are encoded in short batches.
LIVE_MEMORY_SECONDS = 5.0
_LIVE_RESERVE = 0.25  # That part: of the slots, of the beam rows and of the cells.


@dataclass(frozen=True)
class Limits:
    capacity: Capacity
    longest_first_step: int  # In rows. This many are kept free of beams, so that any search can start.
    encoder_batch: int  # In full windows. A batch of folded ones has as many rows.
    live_encoder_batch: int
    folds: bool = False
    keeps_frames: bool = False
    light_partials: bool = False  # If it keeps frames, even with no pages.
    pages: int = 0


class Device(Protocol):
    """What the scheduler needs of the runner. Only the last two methods wait for the device."""

    @property
    def limits(self) -> Limits: ...
    def encode(self, windows: list[Placed]) -> None: ...
    def begin(self, slot: int, search: Search, first_cell: int, first_node: int) -> None: ...
    def step(self, rows_by_slot: list[tuple[int, int]]) -> None: ...
    def take_stopped(self) -> list[int]: ...
    def results(self, slots: list[int]) -> list[Hypothesis]: ...
    def align(self, searches: list[Aligned]) -> list[list[int]]: ...


@dataclass
class Statistics:
    """Totals since the start."""

    encoder_batches: int = 0
    encoded_windows: int = 0
    encoded_frames: int = 0
    decoder_steps: int = 0
    stepped_windows: int = 0
    queue_wait_seconds: float = 0.0
    kept_frames_read: int = 0
    rough_partials: int = 0
    pages_in_use: int = 0  # Now, and not a total.


class EncoderBatch(NamedTuple):
    windows: list[Placed]


class DecoderStep(NamedTuple):
    beginning: list[Sequence]  # Those whose search this is the first step of.
    rows_by_slot: list[tuple[int, int]]


Decision = EncoderBatch | DecoderStep | None


class Scheduler:
    def __init__(self, runner: Device) -> None:
        self._runner = runner
        self._capacity = runner.limits.capacity
        self._waiting: dict[Priority, deque[Sequence]] = {priority: deque() for priority in Priority}
        self._held: dict[int, Sequence] = {}  # By slot, oldest first.
        self._free_slots = list(range(self._capacity.slots))[::-1]
        self._cells = CellPool(self._capacity.cells)
        self._term_nodes = CellPool(self._capacity.term_nodes)
        self._pages = PagePool(runner.limits.pages, runner.limits.light_partials)
        self._beam_rows = self._free_beam_rows = self._capacity.rows - runner.limits.longest_first_step
        self._steps_since_encode = 0
        self._encodes_since_file = 0
        self._last_live = -math.inf
        self.statistics = Statistics()

    @property
    def windows(self) -> int:
        """Waiting or in the decoder."""
        return len(self._held) + sum(map(len, self._waiting.values()))

    @property
    def most_urgent(self) -> Priority | None:
        waiting = (priority for priority, queue in self._waiting.items() if queue)
        return min((*waiting, *(held.priority for held in self._held.values())), default=None)

    def add(self, sequence: Sequence) -> None:
        self._waiting[sequence.priority].append(sequence)
        if sequence.priority != Priority.FILE:
            self.note_live(sequence.submitted)
        if utterance := sequence.request.utterance:
            self._pages.open(utterance.key)

    def note_live(self, when: float) -> None:
        """A live window has come, for this model or another on its device."""
        self._last_live = when

    def forget(self, key: int) -> None:
        """Frees an utterance's kept frames."""
        self._pages.free(key)
        self.statistics.pages_in_use = self._pages.pages_in_use

    def schedule(self) -> Decision:
        """Gives out memory, and says what the device does next. It does not touch the device."""
        for sequence in [held for held in self._held.values() if held.cancelled]:
            self._release(sequence)
        if admitted := self._admit():
            return self._schedule_encoder(admitted)
        return self._schedule_decoder() if any(not held.stopped for held in self._held.values()) else None

    def step(self, decision: Decision) -> None:
        """Queues that on the device, then settles the searches that have stopped."""
        if isinstance(decision, EncoderBatch):
            self._runner.encode(decision.windows)
        elif decision:
            for sequence in decision.beginning:
                self._runner.begin(sequence.slot, sequence.search, sequence.first_cell, sequence.first_node)
            self._runner.step(decision.rows_by_slot)
        for slot in self._runner.take_stopped():
            if slot in self._held and self._held[slot].started:
                self._held[slot].stopped = True
        # Reading results takes the host a while. If an encoder batch is about to start, it can be done during that.
        is_encoder_near = self._live_waiting and self._steps_since_encode <= self._steps_due
        if not (isinstance(decision, DecoderStep) and is_encoder_near):
            self._collect([held for held in self._held.values() if held.stopped])
        elif (
            self._steps_since_encode % _STEPS_PER_READING == 0
        ):  # Each of a final's searches would lose a batch's time.
            self._collect([held for held in self._held.values() if held.stopped and held.priority == Priority.FINAL])

    def fail_all(self, error: Exception) -> None:
        """The scheduler is finished after this, and lets go of the device so that its memory is freed."""
        del self._runner
        for sequences in (self._held.values(), *self._waiting.values()):
            for sequence in sequences:
                sequence.settle(error)

    @property
    def _live_waiting(self) -> int:
        return len(self._waiting[Priority.FINAL]) + len(self._waiting[Priority.PARTIAL])

    @property
    def _steps_due(self) -> int:
        return _CROWDED_STEPS_PER_ENCODE if self._live_waiting >= _CROWD else LIVE_STEPS_PER_ENCODE

    def _admit(self) -> list[Sequence]:
        live_held = [held for held in self._held.values() if held.priority != Priority.FILE]
        if self._steps_since_encode < self._steps_due and not all(sequence.stopped for sequence in live_held):
            return []
        limits, slots = self._runner.limits, self._capacity.slots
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

        admitted: list[Sequence] = []
        free_frames = batch * FULL_FRAMES
        for priority in order:
            queue = self._waiting[priority]
            most = len(admitted) + file_room if priority == Priority.FILE else slots
            while queue and len(admitted) < most:
                if (utterance := queue[0].request.utterance) and not self._can_go_on(queue[0], utterance):
                    queue[0].settle(FramesLostError("The engine no longer has this utterance's frames."))
                if not queue[0].future.done():
                    if (frames := self._frames(queue[0])) > free_frames:
                        return admitted
                    if live and priority == Priority.FILE and self._would_take_reserve(queue[0]):
                        break
                    if not self._hold(queue[0]):
                        return admitted  # Nothing may overtake it, or a large request could wait for ever.
                    admitted.append(queue[0])
                    queue[0].encoder_rows = frames
                    free_frames -= frames
                queue.popleft()
        return admitted

    def _frames(self, sequence: Sequence) -> int:
        """That it takes of an encoder batch."""
        limits, request = self._runner.limits, sequence.request
        if request.full_window or not limits.folds:
            return FULL_FRAMES
        if not (request.utterance and limits.keeps_frames):
            return folded_rows(len(request.audio))
        samples = request.utterance.skipped_frames * FRAME_SAMPLES + len(request.audio)
        rows = folded_rows(samples, light=limits.light_partials)
        kept = max(request.utterance.kept_frames - 1, 0) + self._pages.kept_stand_ins(request.utterance)
        return rows if rows == FULL_FRAMES else rows - kept

    def _can_go_on(self, sequence: Sequence, utterance: OpenUtterance) -> bool:
        return not utterance.kept_frames or (self._pages.holds(utterance) and self._frames(sequence) < FULL_FRAMES)

    def _would_take_reserve(self, sequence: Sequence) -> bool:
        """Of rows or cells, which wide beams use up before the slots. One file window may always run."""
        files = [sequence, *(held for held in self._held.values() if held.priority == Priority.FILE)]
        rows, cells = sum(file.width for file in files), sum(file.cells for file in files)
        return len(files) > 1 and max(rows / self._beam_rows, cells / self._capacity.cells) > 1 - _LIVE_RESERVE

    def _hold(self, sequence: Sequence) -> bool:
        if not self._free_slots or sequence.width > self._free_beam_rows:
            return False
        if (first_cell := self._cells.reserve(sequence.cells)) is None:
            return False
        if (first_node := sequence.term_nodes and self._term_nodes.reserve(sequence.term_nodes)) is None:
            self._cells.release(first_cell, sequence.cells)
            return False
        sequence.slot, sequence.first_cell, sequence.first_node = self._free_slots.pop(), first_cell, first_node
        self._free_beam_rows -= sequence.width
        self._held[sequence.slot] = sequence
        return True

    def _release(self, sequence: Sequence) -> None:
        del self._held[sequence.slot]
        self._free_slots.append(sequence.slot)
        self._free_beam_rows += sequence.width
        self._cells.release(sequence.first_cell, sequence.cells)
        if sequence.term_nodes:
            self._term_nodes.release(sequence.first_node, sequence.term_nodes)

    def _schedule_encoder(self, sequences: list[Sequence]) -> EncoderBatch:
        self.statistics.queue_wait_seconds += sum(time.monotonic() - sequence.submitted for sequence in sequences)
        self.statistics.encoder_batches += 1
        self.statistics.encoded_windows += len(sequences)
        self._steps_since_encode = 0
        files_passed_over = self._waiting[Priority.FILE] and all(
            sequence.priority != Priority.FILE for sequence in sequences
        )
        self._encodes_since_file = self._encodes_since_file + 1 if files_passed_over else 0
        windows = list(map(self._place, sequences))
        self.statistics.pages_in_use = self._pages.pages_in_use
        return EncoderBatch(windows)

    def _place(self, sequence: Sequence) -> Placed:
        request, keeping = sequence.request, None
        self.statistics.encoded_frames += sequence.encoder_rows
        sequence.folded = sequence.encoder_rows < FULL_FRAMES
        if request.utterance and sequence.folded and self._runner.limits.keeps_frames:
            is_behind = bool(self._waiting[Priority.PARTIAL])  # This batch has left some out.
            keeping = self._pages.extend(request.utterance, len(request.audio), rough=is_behind)
            self.statistics.rough_partials += bool(keeping.stand_ins)
            sequence.kept_frames = keeping.after
            self.statistics.kept_frames_read += keeping.before
        return Placed(sequence.slot, request.audio, sequence.folded, keeping)

    def _schedule_decoder(self) -> DecoderStep:
        beginning = []
        running = [held for held in self._held.values() if not held.stopped]
        layout = [(held.slot, held.search.later_rows) for held in running if held.started]
        if len(layout) < len(running):
            free_rows = self._capacity.rows - sum(rows for _, rows in layout)
            for sequence in sorted((held for held in running if not held.started), key=lambda held: held.priority):
                search = sequence.search
                if search.first_rows > free_rows:
                    break
                beginning.append(sequence)
                sequence.started = True
                layout.append((sequence.slot, search.first_rows))
                free_rows -= search.first_rows
        self._steps_since_encode += 1
        self.statistics.decoder_steps += 1
        self.statistics.stepped_windows += len(layout)
        return DecoderStep(beginning, layout)

    def _collect(self, stopped: list[Sequence]) -> None:
        if not stopped:
            return
        ended = list(zip(stopped, self._runner.results([sequence.slot for sequence in stopped]), strict=True))
        wanted = [aligned for sequence, hypothesis in ended if (aligned := sequence.to_align(hypothesis))]
        frames = dict(zip((each.slot for each in wanted), self._runner.align(wanted), strict=True)) if wanted else {}
        for sequence, hypothesis in ended:
            if not math.isfinite(hypothesis.score):
                problem = "The model's output for this audio is not a number; float16 may have overflowed."
                sequence.settle(DecodingError(problem))
            if not sequence.future.done() and sequence.follow(
                sequence.result(hypothesis, frames.get(sequence.slot, []))
            ):
                self._make_room(sequence)
            else:
                self._release(sequence)

    def _make_room(self, sequence: Sequence) -> None:
        """For a further search of the same window. It keeps its slot, and so its encoding, unless it has to wait."""
        search = sequence.search
        unfolds = sequence.folded and sequence.request.full_window
        if unfolds or search.cells > sequence.cells or search.later_rows > sequence.width:
            self._release(sequence)  # Its slot is the next to be given out.
            sequence.cells, sequence.width = max(search.cells, sequence.cells), max(search.later_rows, sequence.width)
            if unfolds or not self._hold(sequence):
                self._waiting[sequence.priority].appendleft(sequence)
