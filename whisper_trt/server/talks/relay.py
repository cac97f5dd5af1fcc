"""A front end's side of the talks: it subscribes once to each that is being read, and passes on what speakers say."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from whisper_trt.options import check_choice
from whisper_trt.server.admission import Limit
from whisper_trt.server.counters import PREFIX
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.service import WATCH_SECONDS, Service
from whisper_trt.server.talks.home import Home
from whisper_trt.server.talks.messages import Dismissed, FromHome, Opened, Subscribe, ToHome, Unsubscribe, Update, Want
from whisper_trt.server.talks.mirror import Mirror

_SECONDS_TO_KEEP_UNREAD = 10  # Or each download would fetch the whole log again.
_SECONDS_TO_ANSWER = 10


class Relay(Collector):
    def __init__(self, service: Service) -> None:
        self.settings, self._service = service.settings, service
        self.readers = Limit("readers", service.shared.counts["readers"], lambda: self.settings.max_readers)
        self.speakers: dict[str, Callable[[Opened | Dismissed], None]] = {}  # By stream.
        self.rendering = asyncio.Lock()  # A thread takes the interpreter's lock from live streams, so one is enough.
        self.started = time.monotonic()
        self._mirrors: dict[str, Mirror] = {}
        self._watcher: asyncio.Task[None] | None = None
        if service.shared.tell_talks_home:
            self._tell_home = service.shared.tell_talks_home
        else:
            home = Home(self.settings, lambda _, message: self.deliver(message))
            service.metrics.own.register(home)
            self._tell_home = partial(home.take, 0)

    def send(self, message: ToHome) -> None:
        self._loop = asyncio.get_running_loop()
        self._tell_home(message)

    def deliver(self, message: FromHome) -> None:
        """Safe from any thread. The home speaks only to a front end that has spoken to it."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._take, message)

    @asynccontextmanager
    async def reading(self, talk: str, language: str | None = None) -> AsyncIterator[Mirror]:
        with self.readers.take():
            if not (mirror := self._mirrors.get(talk)):
                mirror = self._mirrors[talk] = Mirror(talk)
                self.send(Subscribe(talk))
                if not self._watcher or self._watcher.done():
                    self._watcher = asyncio.create_task(self._watch())
            mirror.last_used = time.monotonic() + _SECONDS_TO_ANSWER
            await answered(mirror.is_loaded)
            if mirror.latest.state is None:
                raise Refusal(Cause.NOT_FOUND, "There is no such talk here. It may have expired, or not have begun.")
            if language is not None and mirror.latest.state != "withdrawn":
                if not mirror.latest.languages:
                    raise Refusal(Cause.INVALID_REQUEST, "This server does not translate talks.", "language")
                check_choice("language", language, mirror.latest.languages)
            self._count(mirror, language, 1)
            try:
                yield mirror
            finally:
                self._count(mirror, language, -1)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(PREFIX + "readers", "Readers of talks.", self.readers.in_use)
        yield GaugeMetricFamily(PREFIX + "max_readers", "The limit on readers.", self.readers.limit)

    def _count(self, mirror: Mirror, language: str | None, change: int) -> None:
        before = set(mirror.users)
        mirror.users += Counter({language: change})
        mirror.last_used = time.monotonic()
        if language and set(mirror.users) != before and self._mirrors.get(mirror.latest.talk) is mirror:
            self.send(Want(mirror.latest.talk, frozenset(filter(None, mirror.users))))

    def _take(self, message: FromHome) -> None:
        match message:
            case Update() if mirror := self._mirrors.get(message.talk):
                mirror.take(message)
                if mirror.is_loaded.is_set() and message.state is None:
                    del self._mirrors[message.talk]
            case Opened() | Dismissed() if hear := self.speakers.get(message.stream):
                hear(message)

    async def _watch(self) -> None:
        """In a drain, readers stay for the speakers' last words."""
        while self._mirrors:
            await asyncio.sleep(WATCH_SECONDS)
            for talk, mirror in list(self._mirrors.items()):
                mirror.keep_alive()
                if self._service.drained:
                    mirror.close()
                if not mirror.users and time.monotonic() - mirror.last_used > _SECONDS_TO_KEEP_UNREAD:
                    del self._mirrors[talk]
                    self.send(Unsubscribe(talk))


async def answered(answer: asyncio.Event) -> None:
    try:
        await asyncio.wait_for(answer.wait(), _SECONDS_TO_ANSWER)
    except TimeoutError:
        raise Refusal(Cause.OVERLOADED, "The process that keeps the talks does not answer. Try again soon.") from None
