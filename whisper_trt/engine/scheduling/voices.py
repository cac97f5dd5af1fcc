"""Batches the excerpts whose voices are asked for, and fits those batches between Whisper's."""

import logging
import time
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from whisper_trt.engine.requests import Priority, VoicesRequest
from whisper_trt.engine.scheduling.scheduler import FILE_TURN_EVERY
from whisper_trt.errors import DecodingError
from whisper_trt.speakers.voices import Excerpt, LocalVoices, SpeakerModel

logger = logging.getLogger(__name__)

# After a batch, Whisper has the device for this many times as long: with live speech in hand, and with only files.
_LIVE_REST, _FILE_REST = 2.0, 1.0
_LONGEST_WAIT_FOR_FINALS = 0.1  # Seconds beyond that, unless live excerpts fill a batch.


@dataclass(frozen=True)
class VoicesJob:
    request: VoicesRequest
    future: Future[LocalVoices] = field(default_factory=Future)

    def settle(self, outcome: LocalVoices | Exception) -> None:
        with suppress(InvalidStateError):  # It has been cancelled.
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


class VoicesQueue:
    def __init__(self) -> None:
        self.model: SpeakerModel | None = None
        self._live: deque[VoicesJob] = deque()
        self._files: deque[VoicesJob] = deque()
        self._batches = 0
        self._last_ended = self._last_seconds = self._waiting_since = 0.0

    def __len__(self) -> int:
        return len(self._live) + len(self._files)

    def add(self, job: VoicesJob) -> None:
        if not self:
            self._waiting_since = time.monotonic()
        (self._files if job.request.priority == Priority.FILE else self._live).append(job)

    def is_due(self, rival: Priority | None, now: float) -> bool:
        """`rival` is the most urgent of Whisper's windows."""
        if not self or rival is None:
            return bool(self)
        rest = self._last_seconds * (_FILE_REST if rival == Priority.FILE else _LIVE_REST)
        due = max(self._last_ended + rest, self._waiting_since)
        is_full = self.model is not None and len(self._live) >= self.model.batch_size
        return now >= due + _LONGEST_WAIT_FOR_FINALS * (rival == Priority.FINAL and not is_full)

    def run_batch(self) -> None:
        assert self.model
        self._batches += 1
        batch: list[VoicesJob] = []
        for queue in (self._live, self._files) if self._batches % FILE_TURN_EVERY else (self._files, self._live):
            while queue and len(batch) < self.model.batch_size:
                if not (job := queue.popleft()).future.cancelled():
                    batch.append(job)
        began = time.monotonic()
        if batch:
            _run(self.model, batch)
        self._last_ended = time.monotonic()
        self._last_seconds = self._last_ended - began

    def fail_all(self, error: Exception) -> None:
        """Lets go of the model too, so that its memory is freed."""
        self.model = None
        for job in (*self._live, *self._files):
            job.settle(error)


def _run(model: SpeakerModel, batch: list[VoicesJob]) -> None:
    """A batch that fails is tried in halves, which need less memory. So only a request that is at fault fails."""
    try:
        outcomes = model.find_voices([Excerpt(job.request.audio, job.request.context) for job in batch])
    except Exception as error:
        if len(batch) == 1:
            logger.exception("The speaker models failed.")
            return batch[0].settle(DecodingError(f"The speaker models failed: {type(error).__name__}: {error}"))
    else:
        for job, outcome in zip(batch, outcomes, strict=True):
            job.settle(outcome)
        return
    _run(model, batch[: len(batch) // 2])
    _run(model, batch[len(batch) // 2 :])
