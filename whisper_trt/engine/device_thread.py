"""The one thread that owns a device, and the queue through which every client of its models reaches it."""

import gc
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue

import torch

from whisper_trt.engine.folding import FULL_FRAMES
from whisper_trt.engine.requests import Priority
from whisper_trt.engine.scheduling.scheduler import Device, EncoderBatch, Scheduler
from whisper_trt.engine.scheduling.sequence import Sequence
from whisper_trt.engine.scheduling.turns import FairQueue
from whisper_trt.engine.scheduling.voices import VoicesJob, VoicesQueue
from whisper_trt.engine.threads import use_one_core
from whisper_trt.errors import EngineError

logger = logging.getLogger(__name__)

# Another program may have had the device at start-up. So it is timed again when it is idle, at intervals that double.
_FIRST_TIMING_SECONDS = 30.0


@dataclass(frozen=True)
class Speed:
    """Measured on the batches that live streams make."""

    encode_seconds: float  # For each full window.
    step_seconds: float  # For a step of one such batch.
    stream_seconds: float = 0.0  # On a GPU: for one second of a stream, at the best that has been timed.


class Lane:
    """One model's work on the device."""

    def __init__(self, runner: Device, speed: Speed) -> None:
        self.scheduler, self.speed = Scheduler(runner), speed
        self.time_a_stream: Callable[[], float] | None = None
        self.arrivals: deque[Sequence | int] = deque()  # A number is an utterance to forget.

    @property
    def most_urgent(self) -> Priority | None:
        return self.scheduler.most_urgent

    def time_again(self) -> None:
        if self.time_a_stream:
            self.speed = replace(self.speed, stream_seconds=min(self.speed.stream_seconds, self.time_a_stream()))

    def take_turn(self) -> float:
        """Returns the seconds that the device should need for it. A GPU has only been given the work by then."""
        scheduler, speed = self.scheduler, self.speed
        frames_before = scheduler.statistics.encoded_frames
        scheduler.step(decision := scheduler.schedule())
        if isinstance(decision, EncoderBatch):
            return speed.encode_seconds * (scheduler.statistics.encoded_frames - frames_before) / FULL_FRAMES
        return speed.step_seconds if decision else 0.0


class DeviceThread:
    """It touches the device only when it has been given work."""

    def __init__(self, device: str) -> None:
        self.device = device  # cpu or cuda:N
        self.voices, self.has_speakers = VoicesQueue(), False
        self.failure: EngineError | None = None  # Set once the thread has ended, for any reason.
        self._lanes: list[Lane] = []
        self._turns: FairQueue[Lane] = FairQueue()
        self._inbox: SimpleQueue[Lane | VoicesJob | None] = SimpleQueue()  # A lane comes once for each arrival.
        self._failing = threading.Lock()  # No work may enter the inbox after it has been emptied for the last time.
        self._turn_began: float | None = None
        self._started = time.monotonic()
        self._timing_due = self._started + _FIRST_TIMING_SECONDS
        self._thread = threading.Thread(target=self._run, name="whisper-trt-engine", daemon=True)
        self._thread.start()

    @property
    def busy_seconds(self) -> float:
        began = self._turn_began
        return 0.0 if began is None else time.monotonic() - began

    def add_model(self, runner: Device, speed: Speed) -> Lane:
        self._lanes.append(lane := Lane(runner, speed))
        return lane

    def post(self, lane: Lane, work: Sequence | VoicesJob) -> None:
        with self._failing:
            if self.failure:
                raise EngineError(str(self.failure))
            if isinstance(work, Sequence):
                lane.arrivals.append(work)
            self._inbox.put(lane if isinstance(work, Sequence) else work)

    def forget(self, lane: Lane, utterance_key: int) -> None:
        lane.arrivals.append(utterance_key)
        self._inbox.put(lane)

    def close(self, timeout: float) -> None:
        self._inbox.put(None)
        self._thread.join(timeout)
        if self.device != "cpu":
            gc.collect()
            with torch.cuda.device(self.device):
                torch.cuda.empty_cache()

    def _run(self) -> None:
        failure = EngineError("The engine has been closed.")
        try:
            if self.device != "cpu":
                torch.cuda.set_device(self.device)  # Each new thread starts on GPU 0.
                use_one_core()
            with torch.no_grad():
                while self._take_inbox():
                    self._take_turn()
        except Exception as error:  # After a device error the CUDA context is lost, and every window with it.
            logger.exception("The engine has stopped.")
            failure = EngineError(f"The engine has stopped: {type(error).__name__}: {error}")
        finally:
            self._fail_all(failure)

    def _take_inbox(self) -> bool:
        """Waits only when there is nothing else to do. False once the thread is closed."""
        while not self._inbox.empty() or not (self._turns.busy or self.voices):
            try:
                message = self._inbox.get(timeout=max(self._timing_due - time.monotonic(), 0))
            except Empty:
                self._time_again()
                continue
            match message:
                case None:
                    return False
                case VoicesJob() as job:
                    self.voices.add(job)
                case lane:
                    self._take_arrival(lane)
        return True

    def _time_again(self) -> None:
        self._turn_began = now = time.monotonic()
        for lane in self._lanes:
            lane.time_again()
        self._turn_began, self._timing_due = None, 2 * now - self._started

    def _take_arrival(self, lane: Lane) -> None:
        if isinstance(work := lane.arrivals.popleft(), int):
            return lane.scheduler.forget(work)
        lane.scheduler.add(work)
        self._turns.join(lane)
        if work.priority != Priority.FILE:
            for each in self._lanes:  # A long batch of any model's files would hold this one's speech up.
                each.scheduler.note_live(work.submitted)

    def _take_turn(self) -> None:
        self._turn_began = began = time.monotonic()
        if self.voices and self.voices.is_due(self._most_urgent(), began):
            self.voices.run_batch()
        else:
            lane = self._turns.choose()
            expected = lane.take_turn()
            self._turns.charge(lane, max(expected, time.monotonic() - began))
            if not lane.scheduler.windows:
                self._turns.leave(lane)
        self._turn_began = None

    def _most_urgent(self) -> Priority | None:
        return min((each for lane in self._turns.busy if (each := lane.most_urgent) is not None), default=None)

    def _fail_all(self, failure: EngineError) -> None:
        with self._failing:
            self.failure, self._turn_began = failure, None
        while not self._inbox.empty():
            if isinstance(job := self._inbox.get(), VoicesJob):
                job.settle(failure)
        self.voices.fail_all(failure)
        for lane in self._lanes:
            while lane.arrivals:
                if isinstance(sequence := lane.arrivals.popleft(), Sequence):
                    sequence.settle(failure)
            lane.time_a_stream = None
            lane.scheduler.fail_all(failure)
