"""The one thread that owns the device, and the queue through which every client reaches it."""

import logging
import threading
import time
from concurrent.futures import Future
from queue import SimpleQueue

import torch

from whisper_trt.engine.batching import Batcher, Device, Job, Statistics
from whisper_trt.engine.requests import Decoding, Request, Result
from whisper_trt.engine.threads import use_one_core
from whisper_trt.errors import EngineError
from whisper_trt.model.checkpoint import Checkpoint

logger = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, device: Device, checkpoint: Checkpoint, *, gpu: str | None = None) -> None:
        """`gpu` is cuda:N, if that is where `device` runs."""
        self._checkpoint = checkpoint
        self._batcher = Batcher(device)
        self._inbox: SimpleQueue[Job | None] = SimpleQueue()
        self._failing = threading.Lock()  # No job may enter the inbox after it has been emptied for the last time.
        self._turn_began: float | None = None
        self.failure: EngineError | None = None  # Set once the thread has ended, for any reason.
        self._thread = threading.Thread(target=self._run, args=(gpu,), name="whisper-trt-engine", daemon=True)
        self._thread.start()

    @property
    def statistics(self) -> Statistics:
        return self._batcher.statistics

    @property
    def windows(self) -> int:
        """Waiting or in the decoder."""
        return self._batcher.windows + self._inbox.qsize()

    @property
    def busy_seconds(self) -> float:
        """How long the current encoder batch or decoder step has taken. A large value means a stuck device."""
        began = self._turn_began
        return 0.0 if began is None else time.monotonic() - began

    def submit(self, request: Request) -> Future[Result]:
        """Safe from any thread. Cancelling the future takes the window out of the batch at the next step."""
        job = Job(Decoding(request, self._checkpoint))
        with self._failing:
            if self.failure:
                raise EngineError(str(self.failure))
            self._inbox.put(job)
        return job.future

    def close(self, timeout: float = 30.0) -> None:
        self._inbox.put(None)
        self._thread.join(timeout)

    def _run(self, gpu: str | None) -> None:
        failure = EngineError("The engine has been closed.")
        try:
            if gpu:
                torch.cuda.set_device(gpu)  # Each new thread starts on GPU 0.
                use_one_core()
            with torch.no_grad():
                while self._take_inbox():
                    self._turn_began = time.monotonic()
                    self._batcher.turn()
                    self._turn_began = None
        except Exception as error:  # After a device error the CUDA context is lost, and every window with it.
            logger.exception("The engine has stopped.")
            failure = EngineError(f"The engine has stopped: {type(error).__name__}: {error}")
        finally:
            with self._failing:
                self.failure, self._turn_began = failure, None
            while not self._inbox.empty():
                if job := self._inbox.get():
                    self._batcher.add(job)
            self._batcher.fail_all(failure)

    def _take_inbox(self) -> bool:
        """Waits only when there is nothing else to do. False once the scheduler is closed."""
        while not self._inbox.empty() or not self._batcher.windows:
            if (job := self._inbox.get()) is None:
                return False
            self._batcher.add(job)
        return True
