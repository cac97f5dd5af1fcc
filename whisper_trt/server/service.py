"""What all of one app's requests share: the models, the admission limits, and the server's health."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from whisper_trt.options import TranscriptionOptions
from whisper_trt.processes.cores import usable_cores
from whisper_trt.server.access.keyring import Keyring
from whisper_trt.server.access.keys import Key
from whisper_trt.server.admission import Limit, SharedSemaphore
from whisper_trt.server.counters import Shared, TranslationCounts
from whisper_trt.server.metrics import Metrics
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.settings import MEGABYTE, ServerSettings
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.runtime import Runtime
from whisper_trt.translation.translator import Translator

# Requests look at the service's health this often. No background task does, so the app needs no lifespan event.
WATCH_SECONDS = 0.25
_ADMITTED_PER_RUNNING_FILE = 16
_DECODERS_A_CORE = 16
_FEWEST_HANDSHAKES = 256
_NO_LIMIT = 2**31
_SECONDS_TO_TELL_CLIENTS = 3
_SUBTITLE_WRITERS = 4


class Service:
    def __init__(self, runtime: Runtime, settings: ServerSettings, shared: Shared) -> None:
        self.engine, self.settings, self.shared = runtime.engine, settings, shared
        self.runtime, self.has_speakers, counts = runtime, runtime.has_speakers, shared.counts
        self.has_served = False
        self._fault: str | None = None
        self._drain_deadline: float | None = None
        self._streams_end = math.inf
        self.surcharge = counts["surcharge"]
        self.streams = Limit("streams", counts["streams"], self._most_streams, surcharge=self.surcharge)

        def limit(noun: str, most: float) -> Limit:
            return Limit(noun, counts[noun], lambda: int(most))

        self.files = limit("files", settings.max_files or _ADMITTED_PER_RUNNING_FILE * runtime.file_concurrency)
        self.decoders = limit("streams in containers", settings.max_decoders or _DECODERS_A_CORE * usable_cores())
        # Every stream may come back at once, after a fault in the network.
        self.handshakes = limit("streams with no handshake yet", max(self.streams.limit, _FEWEST_HANDSHAKES))
        self.backlog_bytes = limit("bytes of backlogs", settings.max_backlog_disk_mb * MEGABYTE)
        semaphore = partial(SharedSemaphore, counts)
        self.file_turns = semaphore("files being read", runtime.file_concurrency)
        self.clip_turns = semaphore("clips being read", runtime.file_concurrency)  # Long files never hold these.
        self.subtitle_semaphore = semaphore("subtitle writers", _SUBTITLE_WRITERS)
        runtime.readers.files_being_read = lambda: self.file_turns.in_use + self.clip_turns.in_use
        self.keyring = Keyring(settings.api_key, settings.keys, lambda: self.drained, shared.last_good_keys)
        self.metrics = Metrics()
        self.translator = Translator(settings) if settings.translator else None
        if self.translator:
            self.metrics.own.register(TranslationCounts("stream", self.translator.outcomes))
        self.recognizer = Recognizer(runtime, self.metrics.count_final, semaphore)
        self.recognizer.check(TranscriptionOptions(language=settings.language))
        self.upload_bytes = counts["upload bytes"]  # Of the files that are arriving, waiting or being transcribed.
        self.connections = 0  # Admitted or not, until each has been told why it ends.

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

    def measured_streams(self) -> int:
        """It rises if a device is timed again, and found faster."""
        return self.runtime.stream_capacity

    def _most_streams(self) -> int:
        return math.ceil((self.settings.max_clients or self.measured_streams()) * self.runtime.working_part) or 1

    def limit_of(self, key: Key, noun: str) -> Limit:
        """On a key's own streams or files. They are counted even with no limit, since one may be set later."""
        count = self.shared.counts[f"{noun} of key {key.name}"]
        return Limit(noun, count, lambda: getattr(key, f"max_{noun}") or _NO_LIMIT, f"The key {key.name}")

    @contextmanager
    def connection(self) -> Iterator[None]:
        self.connections += 1
        try:
            yield
        finally:
            self.connections -= 1
