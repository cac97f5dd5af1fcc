"""One request or stream of one caller, on any transport: its admission, and what is counted and logged of it."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from starlette.requests import HTTPConnection

from whisper_trt.engine.core import Engine
from whisper_trt.errors import WhisperTRTError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.server.access.keys import ANONYMOUS_NAME
from whisper_trt.server.access.tokens import ANONYMOUS, Caller
from whisper_trt.server.admission import Limit
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.request_log import RequestRecord
from whisper_trt.server.service import Service

logger = logging.getLogger(__name__)


class ChosenModel(NamedTuple):
    name: str
    engine: Engine
    is_substitute: bool  # The request named another.


class Visit:
    """A transport with no ASGI makes one inside `with logged(RequestRecord(protocol, caller)) as record`."""

    def __init__(self, service: Service, record: RequestRecord) -> None:
        self.service, self.record, self._metrics = service, record, service.metrics
        self._channels = self._surcharge = 0

    @classmethod
    def of(cls, connection: HTTPConnection) -> "Visit":
        return cls(connection.app.state.service, connection.scope["record"])

    @property
    def caller(self) -> Caller:
        assert self.record.caller, "A public route has no caller."
        return self.record.caller

    @property
    def is_revoked(self) -> bool:
        if self.caller is ANONYMOUS:
            return False
        key = self.service.keyring.with_id(self.caller.key.id)
        return key is None or key.metrics_only

    def choose_model(self, options: TranscriptionOptions) -> ChosenModel:
        runtime = self.service.runtime
        name = self.record.model = runtime.choose_model(options)
        is_substitute = bool(options.model) and runtime.find_model(options.model) != name
        return ChosenModel(name, runtime.engines[name], is_substitute)

    @contextmanager
    def admit_stream(self, channels: int = 1) -> Iterator[None]:
        """As a usual stream for each channel, until it is weighed."""
        with self._admit(self.service.streams, channels):
            self._count_request()
            self._channels = channels
            try:
                yield
            finally:
                self._channels = 0
                self._charge(0)

    def weigh(self, options: TranscriptionOptions) -> None:
        """Each time that an admitted stream's options are settled. It leaves less room for those that come later."""
        if not self.service.settings.max_clients:  # A limit that the operator has set counts each stream as one.
            self._charge(round(100 * self._channels * self.service.runtime.extra_cost(options)))

    @contextmanager
    def admit_file(self) -> Iterator[None]:
        with self._admit(self.service.files, 1):
            try:
                yield
            finally:
                self._count_request()  # An upload may name its model at the end of its body.

    @contextmanager
    def take(self, limit: Limit, places: int = 1) -> Iterator[None]:
        """The key's own limit comes first, so that what it refuses never takes a place from another key."""
        with self.service.limit_of(self.caller.key, limit.noun).take(places), limit.take(places):
            try:
                yield
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    raise Refusal.out_of_descriptors() from error
                raise

    def count_audio(self, source: Literal["stream", "file"], seconds: float) -> None:
        self.record.audio_seconds += seconds
        self._metrics.key_audio.labels(self.caller.key.name, self.record.model, source).inc(seconds)

    def report(self, error: WhisperTRTError, *, goes_on: bool = False) -> Refusal:
        """Counts an error that the client is about to be told of. The server's own failures are logged too."""
        refusal, record = Refusal.of(error), self.record
        record.errors += 1
        if not goes_on:
            record.outcome = refusal.cause.code
        self._metrics.errors.labels(refusal.cause.code).inc()
        is_anonymous = self.service.keyring.anonymous or record.caller is ANONYMOUS
        if name := ANONYMOUS_NAME if is_anonymous else record.labels.get("key"):
            self._metrics.key_errors.labels(name, refusal.cause.code).inc()
        if refusal.cause in (Cause.DECODING_FAILED, Cause.READER_STOPPED, Cause.NO_STORAGE):
            logger.warning("A request failed: %r", str(refusal))  # It may hold the name of a client's file.
        return refusal

    @contextmanager
    def _admit(self, limit: Limit, places: int) -> Iterator[None]:
        service = self.service
        if service.draining and not service.fault:
            raise Refusal(Cause.SHUTTING_DOWN, "The server is shutting down.")
        service.check_running()
        with self.take(limit, places):
            self.record.model = self.record.model or service.engine.checkpoint.name
            self._metrics.admitted.labels(self.record.protocol).inc()
            service.has_served = True
            yield

    def _count_request(self) -> None:
        self._metrics.key_requests.labels(self.caller.key.name, self.record.model, self.record.protocol).inc()

    def _charge(self, percent: int) -> None:
        self.service.surcharge.add(percent - self._surcharge)
        self._surcharge = percent
