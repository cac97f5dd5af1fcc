"""One model on one device, as its callers see it."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Protocol

import torch

from whisper_trt.engine.device_thread import DeviceThread
from whisper_trt.engine.device_thread import Speed as Speed
from whisper_trt.engine.requests import FollowUp, Outcome, Plan, Request, VoicesRequest
from whisper_trt.engine.runner import ModelRunner
from whisper_trt.engine.scheduling.scheduler import Limits, Statistics
from whisper_trt.engine.scheduling.sequence import Sequence
from whisper_trt.engine.scheduling.voices import VoicesJob
from whisper_trt.errors import DecodingError, EngineError
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.speakers.voices import LocalVoices, SpeakerModel


class Engine(Protocol):
    """What callers may ask of an engine, whether it is in their process or, as a `RemoteEngine`, in another."""

    checkpoint: Checkpoint
    limits: Limits
    device: str
    backends: dict[str, str]

    @property
    def speed(self) -> Speed: ...
    @property
    def failure(self) -> EngineError | None: ...
    @property
    def has_speakers(self) -> bool: ...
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
    def __init__(
        self, runner: ModelRunner, checkpoint: Checkpoint, speed: Speed, device: str | DeviceThread = "cpu"
    ) -> None:
        """Models that are given one thread take turns on it, share its speaker models, and fail and close as one."""
        self.checkpoint, self.limits = checkpoint, runner.limits
        self.backends = {"encoder": runner.encoder.name, "decoder": runner.decoder.name}
        self._thread = DeviceThread(device) if isinstance(device, str) else device
        self._lane = self._thread.add_model(runner, speed)
        self.device = self._thread.device

    @property
    def speed(self) -> Speed:
        return self._lane.speed

    @property
    def failure(self) -> EngineError | None:
        return self._thread.failure

    @property
    def has_speakers(self) -> bool:
        return self._thread.has_speakers

    @property
    def statistics(self) -> Statistics:
        return self._lane.scheduler.statistics

    @property
    def windows(self) -> int:
        """Waiting or in the decoder."""
        return self._lane.scheduler.windows + len(self._lane.arrivals)

    @property
    def busy_seconds(self) -> float:
        """How long the current encoder batch or decoder step has taken. A large value means a stuck device."""
        return self._thread.busy_seconds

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
        self._thread.post(self._lane, sequence)
        return sequence.future

    def run(self, plan: Plan[Outcome]) -> Future[Outcome]:
        searches = plan()
        return self.submit(next(searches), searches.send)

    def time_streams(self, time_a_stream: Callable[[], float]) -> None:
        """Now, while the device has no work, and again from time to time."""
        self._lane.speed = replace(self.speed, stream_seconds=time_a_stream())
        self._lane.time_a_stream = time_a_stream

    def use_speakers(self, model: SpeakerModel) -> None:
        self._thread.voices.model, self._thread.has_speakers = model, True

    def disable_speakers(self) -> None:
        self._thread.has_speakers = False

    def find_voices(self, request: VoicesRequest) -> Future[LocalVoices]:
        if not self.has_speakers:
            raise DecodingError("This engine has not loaded the speaker models.")
        self._thread.post(self._lane, job := VoicesJob(request))
        return job.future

    def forget(self, utterance_key: int) -> None:
        """Frees the frames that were kept for an `OpenUtterance`."""
        self._thread.forget(self._lane, utterance_key)

    def close(self, timeout: float = 30.0) -> None:
        self._thread.close(timeout)
