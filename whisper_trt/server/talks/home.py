"""Keeps all of a server's talks, in the one process that outlives its front ends. It runs in one event loop."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from whisper_trt.results import Loss
from whisper_trt.server.counters import PREFIX, TranslationCounts
from whisper_trt.server.settings import MEGABYTE, ServerSettings
from whisper_trt.server.talks.messages import (
    NOT_KEPT,
    Dismissed,
    FromHome,
    Leave,
    Open,
    Opened,
    Say,
    State,
    Subscribe,
    ToHome,
    Unsubscribe,
    Update,
    Want,
    Withdraw,
)
from whisper_trt.server.talks.talk import Talk
from whisper_trt.server.talks.translating import translate_talk
from whisper_trt.translation.translator import Translator

_WITHDRAWN = "The talk has been withdrawn."


@dataclass
class _Kept:
    talk: Talk
    follower: asyncio.Task[None] | None
    front_end: int | None = None  # The speaker's,
    stream: str | None = None  # as is this.
    expiry: asyncio.TimerHandle | None = None


class Home(Collector):
    def __init__(self, settings: ServerSettings, send: Callable[[int, FromHome], None]) -> None:
        """`send` takes a front end's number, and must not wait."""
        self._settings, self._send = settings, send
        self._kept: dict[str, _Kept] = {}
        self._translator = Translator(settings) if settings.translator else None
        self._languages = tuple(filter(None, settings.talk_languages.split(","))) if self._translator else ()

    def take(self, front_end: int, message: ToHome) -> None:
        if isinstance(message, Open):
            return self._open(front_end, message)
        if not (kept := self._kept.get(message.talk)):
            if isinstance(message, Subscribe):
                self._send(front_end, Update(message.talk, is_whole=True))
            return
        match message:
            case Say(stream=kept.stream):
                kept.talk.add(message.content)
                self._end_if_full(kept)
            case Leave(stream=kept.stream):
                self._release(kept, "ended" if message.has_finished else "away")
            case Withdraw():
                self._dismiss(kept, _WITHDRAWN)
                self._release(kept, "withdrawn")
                if kept.follower:
                    kept.follower.cancel()
            case Subscribe():
                kept.talk.subscribe(front_end)
            case Want():
                kept.talk.want(front_end, message.languages)
            case Unsubscribe():
                kept.talk.unsubscribe(front_end)

    def lose(self, front_end: int) -> None:
        """It has exited."""
        for kept in self._kept.values():
            kept.talk.unsubscribe(front_end)
            if kept.front_end == front_end:
                self._release(kept, "away")

    def collect(self) -> Iterator[Metric]:
        """Safe from any thread."""
        talks = [kept.talk for kept in list(self._kept.values())]
        by_state = GaugeMetricFamily(PREFIX + "talks", "Talks that are kept.", labels=["state"])
        for state in ("live", "away", "ended", "withdrawn"):
            by_state.add_metric([state], sum(talk.state == state for talk in talks))
        yield by_state
        yield GaugeMetricFamily(PREFIX + "max_talks", "The limit on talks.", self._settings.max_talks)
        yield GaugeMetricFamily(PREFIX + "talk_bytes", "Memory of the talks' logs.", sum(talk.size for talk in talks))
        if self._translator:
            yield from TranslationCounts("talk", self._translator.outcomes).collect()

    def _open(self, front_end: int, asked: Open) -> None:
        if not (kept := self._kept.get(asked.talk)):
            if len(self._kept) >= self._settings.max_talks:
                return self._send(front_end, Opened(asked.stream, None))
            talk = Talk(asked.talk, self._languages, self._settings.max_talk_mb * MEGABYTE, self._send)
            follower = asyncio.create_task(translate_talk(self._translator, talk)) if self._translator else None
            kept = self._kept[talk.id] = _Kept(talk, follower)
            if asked.age:
                talk.add(Loss("failed", 0, asked.age if asked.time is None else asked.time, reason=NOT_KEPT))
        if kept.talk.state == "withdrawn":
            self._send(front_end, Dismissed(asked.stream, _WITHDRAWN))
        elif kept.talk.is_full:
            self._send(front_end, Dismissed(asked.stream, self._why_full))
        else:
            self._dismiss(kept, "A newer stream has taken over the talk.")
            if kept.expiry:
                kept.expiry.cancel()
            kept.front_end, kept.stream, kept.talk.terms = front_end, asked.stream, asked.terms
            kept.talk.become("live")
        self._send(front_end, Opened(asked.stream, (kept.talk.end or asked.age) if asked.time is None else asked.time))

    @property
    def _why_full(self) -> str:
        return f"The talk has reached the limit of {self._settings.max_talk_mb:g} MB."

    def _end_if_full(self, kept: _Kept) -> None:
        if kept.talk.is_full:
            kept.talk.add(Loss("failed", kept.talk.end, kept.talk.end, reason=self._why_full))
            self._dismiss(kept, self._why_full)
            self._release(kept, "ended")

    def _dismiss(self, kept: _Kept, reason: str) -> None:
        if kept.front_end is not None and kept.stream:
            self._send(kept.front_end, Dismissed(kept.stream, reason))

    def _release(self, kept: _Kept, state: State) -> None:
        kept.front_end = kept.stream = None
        kept.talk.become(state)
        if kept.expiry:
            kept.expiry.cancel()
        kept.expiry = asyncio.get_running_loop().call_later(self._settings.keep_talks, self._forget, kept.talk.id)

    def _forget(self, talk_id: str) -> None:
        kept = self._kept.pop(talk_id)
        kept.talk.forget()
        if kept.follower:
            kept.follower.cancel()
