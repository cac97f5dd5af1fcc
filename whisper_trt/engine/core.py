"""The one thread that owns the device, and the queue through which every client reaches it."""

import gc
import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Protocol

import torch

from whisper_trt.engine.requests import FollowUp, Outcome, Plan, Request, VoicesRequest
from whisper_trt.engine.runner import ModelRunner
from whisper_trt.engine.scheduling.scheduler import Limits, Scheduler, Statistics
from whisper_trt.engine.scheduling.sequence import Sequence
from whisper_trt.engine.scheduling.voices import VoicesJob, VoicesQueue
from whisper_trt.engine.threads import use_one_core
from whisper_trt.errors import DecodingError, EngineError
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.speakers.voices import LocalVoices, SpeakerModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Speed:
    """Measured at start-up, on the batches that live streams make."""

    encode_seconds: float  # For each full window.
    step_seconds: float  # For a step of one such batch.


class Engine(Protocol):
    """What callers may ask of an engine, whether it is in their process or, as a `RemoteEngine`, in another."""

    checkpoint: Checkpoint
    speed: Speed
    limits: Limits
    device: str
    backends: dict[str, str]
    failure: EngineError | None
    has_speakers: bool

    @property
    def statistics(self) -> Statistics: ...
    @property
    def windows(self) -> int: ...
    @property
    def busy_seconds(self) -> float: ...
    @property
    def gpu_memory_bytes(self) -> int: ...
    def run(self, plan: Plan[Outcome]) -> Future[Outcome]: ...
    def find_voices(self, request: VoicesRequest) -> Future[LocalVoices]: ...
    def forget(self, utterance_key: int) -> None: ...
    def close(self) -> None: ...


class EngineCore:
    def __init__(self, runner: ModelRunner, checkpoint: Checkpoint, speed: Speed, device: str = "cpu") -> None:
        self.checkpoint, self.speed, self.limits = checkpoint, speed, runner.limits
        self.device = device  # cpu or cuda:N
        self.backends = {"encoder": runner.encoder.name, "decoder": runner.decoder.name}
        self._scheduler = Scheduler(runner)
        self._voices, self.has_speakers = VoicesQueue(), False
        # A number is an utterance to forget.
        self._inbox: SimpleQueue[Sequence | VoicesJob | int | None] = SimpleQueue()
        self._failing = threading.Lock()  # No sequence may enter the inbox after it has been emptied for the last time.
        self._turn_began: float | None = None
        self.failure: EngineError | None = None  # Set once the thread has ended, for any reason.
        self._thread = threading.Thread(target=self._run, name="whisper-trt-engine", daemon=True)
        self._thread.start()

    @property
    def statistics(self) -> Statistics:
        return self._scheduler.statistics

    @property
    def windows(self) -> int:
        """Waiting or in the decoder."""
        return self._scheduler.windows + self._inbox.qsize()

    @property
    def busy_seconds(self) -> float:
        """How long the current encoder batch or decoder step has taken. A large value means a stuck device."""
        began = self._turn_began
        return 0.0 if began is None else time.monotonic() - began

    @property
    def gpu_memory_bytes(self) -> int:
        """In use on the whole GPU, by any process. 0 on a CPU."""
        if self.device == "cpu":
            return 0
        free, total = torch.cuda.mem_get_info(self.device)
        return total - free

    def submit(self, request: Request, follow_up: FollowUp | None = None) -> Future[Any]:
        """Safe from any thread. Cancelling the future takes the window out of the batch at the next step."""
        sequence = Sequence(request, self.checkpoint, follow_up)
        self._post(sequence)
        return sequence.future

    def run(self, plan: Plan[Outcome]) -> Future[Outcome]:
        searches = plan()
        return self.submit(next(searches), searches.send)

    def use_speakers(self, model: SpeakerModel) -> None:
        self._voices.model, self.has_speakers = model, True

    def find_voices(self, request: VoicesRequest) -> Future[LocalVoices]:
        if not self.has_speakers:
            raise DecodingError("This engine has not loaded the speaker models.")
        self._post(job := VoicesJob(request))
        return job.future

    def forget(self, utterance_key: int) -> None:
        """Frees the frames that were kept for an `OpenUtterance`."""
        self._inbox.put(utterance_key)

    def close(self, timeout: float = 30.0) -> None:
        self._inbox.put(None)
        self._thread.join(timeout)
        if self.device != "cpu":
            gc.collect()
            with torch.cuda.device(self.device):
                torch.cuda.empty_cache()

    def _post(self, work: Sequence | VoicesJob) -> None:
        with self._failing:
            if self.failure:
                raise EngineError(str(self.failure))
            self._inbox.put(work)

    def _run(self) -> None:
        failure = EngineError("The engine has been closed.")
        try:
            if self.device != "cpu":
                torch.cuda.set_device(self.device)  # Each new thread starts on GPU 0.
                use_one_core()
            with torch.no_grad():
                while self._take_inbox():
                    self._turn_began = time.monotonic()
                    if self._voices and self._voices.is_due(self._scheduler.most_urgent, self._turn_began):
                        self._voices.run_batch()
                    else:
                        self._scheduler.step(self._scheduler.schedule())
                    self._turn_began = None
        except Exception as error:  # After a device error the CUDA context is lost, and every window with it.
            logger.exception("The engine has stopped.")
            failure = EngineError(f"The engine has stopped: {type(error).__name__}: {error}")
        finally:
            with self._failing:
                self.failure, self._turn_began = failure, None
            while not self._inbox.empty():
                if isinstance(work := self._inbox.get(), Sequence | VoicesJob):
                    work.settle(failure)
            self._voices.fail_all(failure)
            self._scheduler.fail_all(failure)

    def _take_inbox(self) -> bool:
        """Waits only when there is nothing else to do. False once the engine is closed."""
        while not self._inbox.empty() or not (self._scheduler.windows or self._voices):
            match self._inbox.get():
                case None:
                    return False
                case int(key):
                    self._scheduler.forget(key)
                case VoicesJob() as job:
                    self._voices.add(job)
                case sequence:
                    self._scheduler.add(sequence)
        return True
