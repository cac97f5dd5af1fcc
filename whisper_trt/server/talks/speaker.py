"""A stream that is shared: it reads the session's events, and passes those that readers see to the talk's home."""

import asyncio
import uuid
from dataclasses import dataclass, replace
from typing import Any, Self

from whisper_trt.errors import OptionError
from whisper_trt.options import check_number
from whisper_trt.results import Loss, Segment
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.talks.links import checked_secret, new_secret, seconds_since_made, talk_id
from whisper_trt.server.talks.messages import Dismissed, Leave, Open, Opened, Say
from whisper_trt.server.talks.relay import Relay, answered
from whisper_trt.transcription.events import Event, Lost, Partial, Text, TurnSettled

_LATEST_SECONDS = 10**7


@dataclass(frozen=True, repr=False)
class Share:
    secret: str | None  # None for a new talk.
    time: float | None


def read_share(fields: dict[str, Any], has_talks: bool) -> Share | None:
    if (share := fields.get("share", False)) is False:
        return None
    if not has_talks:
        raise OptionError("This server has no talks. To share a stream, start it with --talks.", "share")
    if (time := fields.get("talk_time")) is not None:
        check_number("talk_time", time, 0, _LATEST_SECONDS)
    return Share(None if share is True else checked_secret(share), time)


class Speaker:
    """Within its block the talk is live. It is then away, unless `has_finished` was set."""

    def __init__(self, relay: Relay, share: Share, terms: tuple[str, ...]) -> None:
        self._relay, self._stream, self._answered = relay, uuid.uuid4().hex, asyncio.Event()
        self.secret = share.secret or new_secret()
        self.talk = talk_id(self.secret)
        age = min(seconds_since_made(share.secret), _LATEST_SECONDS) if share.secret else 0
        self._opening = Open(self.talk, self._stream, share.time, age, terms)
        self.time = 0.0  # The talk's, at this stream's first sample.
        self.has_finished = self._is_refused = False
        self._notices: list[str] = []
        self._partial_of: tuple[int, int] | None = None  # Its channel and turn.

    async def __aenter__(self) -> Self:
        self._relay.speakers[self._stream] = self._hear
        try:
            self._relay.send(self._opening)
            await answered(self._answered)
            if self._is_refused:
                limit = self._relay.settings.max_talks
                raise Refusal(Cause.OVERLOADED, f"The server is full (limit on talks: {limit}). Try again later.")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        del self._relay.speakers[self._stream]
        self._relay.send(Leave(self.talk, self._stream, self.has_finished))

    def take_notices(self) -> list[str]:
        """Why the stream is no longer shared, once."""
        notices, self._notices = self._notices, []
        return notices

    def tell(self, event: Event) -> None:
        match event:
            case Text(segment):
                self._say(self._for_readers(segment))
            case Lost(loss):
                self._say(replace(loss, start=loss.start + self.time, end=loss.end + self.time))
            case Partial(segment, steady):
                self._partial_of = event.channel, event.turn
                self._say(Partial(self._for_readers(segment), steady))
            case TurnSettled() if self._partial_of == (event.channel, event.turn):
                self._say(None)

    def _for_readers(self, full: Segment) -> Segment:
        """Without its words and tokens, which would take most of the talk's memory."""
        start, end = full.start + self.time, full.end + self.time
        return Segment(
            start, end, full.text, language=full.language, channel=full.channel, voice=full.voice, name=full.name
        )

    def _say(self, content: Segment | Loss | Partial | None) -> None:
        self._relay.send(Say(self.talk, self._stream, content))

    def _hear(self, message: Opened | Dismissed) -> None:
        if isinstance(message, Dismissed):
            self._notices.append(f"{message.reason} This stream goes on, but is not shared.")
        else:
            self.time, self._is_refused = message.time or 0.0, message.time is None
            self._answered.set()
