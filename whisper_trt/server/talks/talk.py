"""One talk at its home: the log of its events, and the front ends that are told of each change."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import replace

from whisper_trt.results import Loss, Segment
from whisper_trt.server.talks.messages import NOT_KEPT, Entry, FromHome, State, Update, server_sent
from whisper_trt.transcription.events import Partial
from whisper_trt.translation.translator import Translation

_BYTES_AN_ENTRY = 400  # Of its objects, beside its text.
_NO_PARTIAL = server_sent("partial", {"text": "", "steady": 0})
_MOST_FINALS_RESENT = 50


class Talk:
    def __init__(
        self, talk_id: str, languages: tuple[str, ...], most_bytes: float, send: Callable[[int, FromHome], None]
    ) -> None:
        self.id, self._languages, self._most_bytes, self._send = talk_id, languages, most_bytes, send
        self.state: State = "live"
        self.terms: tuple[str, ...] = ()
        self.finals: list[Segment] = []
        self._epoch, self._entries, self._partial = secrets.token_hex(4), list[Entry](), b""
        self._ends: dict[int | None, float] = {}  # Of each channel's text.
        self._original_bytes = self._translated_bytes = 0  # Apart, so that readers cannot use up the speaker's room.
        self._caught_up: dict[str, int] = {}
        self._subscribers: dict[int, frozenset[str]] = {}  # Front ends, with the languages of their readers.
        self._changed = asyncio.Event()

    @property
    def end(self) -> float:
        return max(self._ends.values(), default=0.0)

    @property
    def size(self) -> int:
        return self._original_bytes + self._translated_bytes

    @property
    def is_full(self) -> bool:
        return self._original_bytes >= self._most_bytes

    @property
    def is_speaking(self) -> bool:
        return self._partial not in (b"", _NO_PARTIAL)

    @property
    def read_languages(self) -> set[str]:
        return set[str]().union(*self._subscribers.values())

    async def changed(self) -> None:
        """Waits for a change in the finals, the state or the languages that are read."""
        await self._changed.wait()

    def add(self, content: Segment | Loss | Partial | None) -> None:
        match content:
            case Segment():
                self._add_final(content)
            case Loss():
                message = NOT_KEPT if content.reason == NOT_KEPT else content.description
                self._append("loss", _times(content) | {"message": message}, content)
            case Partial(segment, steady):
                self._partial = server_sent("partial", {"text": segment.text, "steady": steady, **_speaker(segment)})
                self._publish()
            case None if self._partial:
                self._partial = _NO_PARTIAL
                self._publish()

    def add_translation(self, translation: Translation) -> None:
        if self.state == "withdrawn":
            return
        if self._translated_bytes >= self._most_bytes:
            translation = replace(translation, text=None)
        original, language = translation.original, translation.language
        texts = {"original": original.text, "text": translation.text, "language": language}
        self._append("translation", _times(original) | texts | _speaker(original), translation.segment, language)

    def catch_up(self, language: str, finals: int) -> None:
        """Nothing more will come in that language for so many of the first finals."""
        if self._caught_up.get(language, 0) != finals:
            self._caught_up[language] = finals
            self._publish()

    def become(self, state: State) -> None:
        self.state, self._partial = state, self._partial and _NO_PARTIAL
        if state == "withdrawn":
            self.finals, self._entries, self._partial, self.terms = [], [], b"", ()
            self._original_bytes = self._translated_bytes = 0
        self._publish()
        self._note_change()

    def subscribe(self, front_end: int) -> None:
        self._subscribers[front_end] = frozenset()
        self._send(front_end, self._update(tuple(self._entries), is_whole=True))

    def want(self, front_end: int, languages: frozenset[str]) -> None:
        if front_end in self._subscribers:
            self._subscribers[front_end] = languages
            self._note_change()

    def unsubscribe(self, front_end: int) -> None:
        if self._subscribers.pop(front_end, None):
            self._note_change()

    def forget(self) -> None:
        for front_end in self._subscribers:
            self._send(front_end, Update(self.id, is_whole=False))

    def _add_final(self, segment: Segment) -> None:
        end = self._ends.get(segment.channel, 0.0)
        if segment.start < end and not (segment := self._without_repeat(segment)).text:
            return self.add(None)
        segment = replace(segment, start=max(segment.start, end), end=max(segment.end, end))
        self._ends[segment.channel], self._partial = segment.end, b""
        self.finals.append(segment)
        fields = _times(segment) | {"text": segment.text, **_speaker(segment), "language": segment.language}
        self._append("final", fields, segment)
        self._note_change()

    def _without_repeat(self, segment: Segment) -> Segment:
        """A speaker who reconnects resends audio from the last text that reached it, which may not be the last here.

        Words go only if both their time and their text are here already, so a wrong clock loses none.
        """
        recent = (each for each in self.finals[-_MOST_FINALS_RESENT:] if each.channel == segment.channel)
        known = "".join(each.text for each in recent if each.start < segment.end and segment.start < each.end)
        return replace(segment, text="" if segment.text in known else segment.text.removeprefix(known))

    def _append(self, name: str, fields: object, content: Segment | Loss, language: str | None = None) -> None:
        entry = Entry(server_sent(name, fields, f"{self._epoch}-{len(self._entries) + 1}"), content, language)
        self._entries.append(entry)
        size = 2 * len(entry.event) + _BYTES_AN_ENTRY
        if language:
            self._translated_bytes += size
        else:
            self._original_bytes += size
        self._publish(entry)

    def _publish(self, *entries: Entry) -> None:
        update = self._update(entries, is_whole=False)
        for front_end in self._subscribers:
            self._send(front_end, update)

    def _update(self, entries: tuple[Entry, ...], *, is_whole: bool) -> Update:
        behind = frozenset(each for each in self._languages if self._caught_up.get(each, 0) < len(self.finals))
        return Update(self.id, is_whole, self.state, self._epoch, entries, self._partial, self._languages, behind)

    def _note_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _times(stretch: Segment | Loss) -> dict[str, object]:
    return {"start": round(stretch.start, 3), "end": round(stretch.end, 3)}


def _speaker(segment: Segment) -> dict[str, str]:
    return {"speaker": segment.speaker} if segment.speaker else {}
