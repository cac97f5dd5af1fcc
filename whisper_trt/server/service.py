"""What all of one app's requests share: the models, the admission limits, and the server's health."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from whisper_trt.engine.core import Engine
from whisper_trt.errors import WhisperTRTError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.server.access.keyring import Keyring
from whisper_trt.server.access.tokens import current_caller
from whisper_trt.server.admission import AdmissionLimit
from whisper_trt.server.counters import Shared
from whisper_trt.server.metrics import Metrics
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.request_log import current_request
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.usage import Usage
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.runtime import Runtime

logger = logging.getLogger(__name__)

# Requests look at the service's health this often. No background task does, so the app needs no lifespan event.
WATCH_SECONDS = 0.25
_ADMITTED_PER_RUNNING_FILE = 16
_SECONDS_TO_TELL_CLIENTS = 3
_SUBTITLE_WRITERS = 4


class ChosenModel(NamedTuple):
    name: str
    engine: Engine
    is_substitute: bool  # The request named another.


class Service:
    def __init__(self, runtime: Runtime, settings: ServerSettings, shared: Shared) -> None:
        self.engine, self.settings, self.shared = runtime.engine, settings, shared
        self.runtime, self.has_speakers, counts = runtime, runtime.has_speakers, shared.counts
        self.has_served = False
        self.streams = AdmissionLimit(
            settings.max_clients or runtime.stream_capacity, "streams", counts["streams"], counts["surcharge"]
        )
        self.files = AdmissionLimit(
            settings.max_files or _ADMITTED_PER_RUNNING_FILE * runtime.file_concurrency, "files", counts["files"]
        )
        self.file_semaphore = asyncio.Semaphore(runtime.file_concurrency)
        self.subtitle_semaphore = asyncio.Semaphore(_SUBTITLE_WRITERS)
        self.metrics = Metrics(runtime, self.streams, self.files, shared, is_healthy=lambda: not self.fault)
        self.recognizer = Recognizer(runtime, self.metrics.count_final)
        self.recognizer.check(TranscriptionOptions(language=settings.language))
        self.upload_bytes = counts["upload bytes"]  # Of the files that are arriving, waiting or being transcribed.
        self.connections = 0  # Admitted or not, until each has been told why it ends.
        self._fault: str | None = None
        self._drain_deadline: float | None = None
        self._streams_end = math.inf
        self.keyring = Keyring(settings.api_key, settings.keys, lambda: self.drained, shared.last_good_keys)
        self.usage = Usage(self.keyring, counts, self.metrics)

    @property
    def fault(self) -> str | None:
        """Why no request can succeed. It never clears: a device that hung once cannot be trusted."""
        for engine in self.runtime.engines.values():
            if not self._fault and engine.failure:
                self._fault = str(engine.failure)
            elif not self._fault and engine.busy_seconds > (timeout := self.settings.engine_timeout):
                self._fault = f"The engine is stuck: one step has taken more than {timeout:g} s."
        return self._fault

    @property
    def draining(self) -> bool:
        return self._drain_deadline is not None

    @property
    def ends_streams(self) -> bool:
        """Whether a drain has got as far as taking no more audio."""
        return time.monotonic() >= self._streams_end

    def drain(self, seconds: float | None = None) -> None:
        """Admits no more, and gives the open requests until a deadline to finish. Safe from any thread.

        A first call with no `seconds` lets streams go on for `finish_streams` before that time starts.
        """
        is_patient = seconds is None and not self.draining
        self._streams_end = time.monotonic() + self.settings.finish_streams * is_patient
        self._drain_deadline = self._streams_end + (self.settings.drain_timeout if seconds is None else seconds)

    @property
    def drained(self) -> bool:
        """Clients that keep arriving to be turned away cannot put this off for long past the deadline."""
        if self._drain_deadline is None:
            return False
        return not self.connections or time.monotonic() > self._drain_deadline + _SECONDS_TO_TELL_CLIENTS

    def check_running(self) -> None:
        """Raises when requests that were admitted must be given up."""
        if self.fault:
            raise Refusal(Cause.ENGINE_STOPPED, self.fault)
        if self._drain_deadline is not None and time.monotonic() >= self._drain_deadline:
            raise Refusal(Cause.SHUTTING_DOWN, "The server shut down before all the audio was transcribed.")

    async def watch(self) -> None:
        """Runs beside a request until `check_running` raises."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            self.check_running()

    def choose_model(self, options: TranscriptionOptions) -> ChosenModel:
        """For the current request, whose record it goes in."""
        name = current_request.get().model = self.runtime.choose_model(options)
        is_substitute = bool(options.model) and self.runtime.find_model(options.model) != name
        return ChosenModel(name, self.runtime.engines[name], is_substitute)

    @contextmanager
    def admit(self, limit: AdmissionLimit, places: int = 1) -> Iterator[None]:
        if self.draining and not self.fault:
            raise Refusal(Cause.SHUTTING_DOWN, "The server is shutting down.")
        self.check_running()
        with self.take(limit, places):
            record = current_request.get()
            record.model = record.model or self.engine.checkpoint.name
            self.metrics.admitted.labels(record.protocol).inc()
            self.has_served = True
            with ExitStack() as stack:
                if limit is self.files:  # An upload may name its model at the end of its body.
                    stack.callback(self.usage.count_request)
                else:
                    self.usage.count_request()
                yield

    @contextmanager
    def take(self, limit: AdmissionLimit, places: int = 1) -> Iterator[None]:
        """The key's own limit comes first, so that what it refuses never takes a place from another key."""
        with self.usage.take(limit.noun, places), limit.take(places):
            yield

    @property
    def caller_is_revoked(self) -> bool:
        key = self.keyring.with_id(current_caller.get().key.id)
        return key is None or key.metrics_only

    @contextmanager
    def connection(self) -> Iterator[None]:
        self.connections += 1
        try:
            yield
        finally:
            self.connections -= 1

    def report(self, error: WhisperTRTError, *, goes_on: bool = False) -> Refusal:
        """Counts an error that a client is about to be told of. The server's own failures are logged too."""
        refusal, record = Refusal.of(error), current_request.get()
        record.errors += 1
        if not goes_on:
            record.outcome = refusal.cause.code
        self.metrics.errors.labels(refusal.cause.code).inc()
        self.usage.count_error(refusal)
        if refusal.cause in (Cause.DECODING_FAILED, Cause.READER_STOPPED, Cause.NO_STORAGE):
            logger.warning("A request failed: %r", str(refusal))  # It may hold the name of a client's file.
        return refusal
