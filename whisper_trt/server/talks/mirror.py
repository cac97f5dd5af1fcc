"""A front end's copy of one talk. Each reader has only a place in it, so a slow one costs nothing and delays nobody."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace

from anyio import to_thread

from whisper_trt.results import Loss, Segment, Transcript, describe_losses
from whisper_trt.server.talks.messages import NOT_KEPT, Entry, Update, server_sent
from whisper_trt.translation.translator import Translation

_ENTRIES_A_WRITE = 100
_QUIET_SECONDS = 15  # Proxies close a connection that carries nothing.
RETRY = b"retry: 1000\n\n"


class Mirror:
    def __init__(self, talk: str) -> None:
        self.latest = Update(talk, is_whole=False)
        self.is_loaded = asyncio.Event()
        self.users = Counter[str | None]()  # By language.
        self.last_used = self._last_woken = time.monotonic()
        self._entries: list[Entry] = []
        self._changed, self._is_closed = asyncio.Event(), False
        self._rendered: dict[tuple[str, str | None], str] = {}

    def take(self, update: Update) -> None:
        if update.is_whole:
            self._entries = []
            self.is_loaded.set()
        elif not self.is_loaded.is_set():  # It was meant for an earlier subscription.
            return
        self._entries += update.entries
        if update.state in (None, "withdrawn"):
            self._entries = []
        if update.entries or not self._entries:
            self._rendered = {}
        self.latest = replace(update, entries=())
        self._wake()

    def keep_alive(self) -> None:
        if time.monotonic() - self._last_woken > _QUIET_SECONDS:
            self._wake()

    def close(self) -> None:
        """Its readers are sent what there is, and will then reconnect."""
        self._is_closed = True
        self._wake()

    async def events(self, last_event_id: str, language: str | None) -> AsyncIterator[bytes]:
        """A reader who falls behind skips partials, and nothing else."""
        epoch, _, number = last_event_id.partition("-")
        is_ours = epoch == self.latest.epoch and number.isdecimal() and len(number) < 10
        place = min(int(number), len(self._entries)) if is_ours else 0
        if epoch and not is_ours and self._entries and getattr(self._entries[0].content, "reason", "") == NOT_KEPT:
            place = 1  # This reader has the text from before the restart.
        # With an id, even a reader who has had no text is known after a restart for one who is coming back.
        parts = [f"id: {self.latest.epoch}-{place}\n".encode(), RETRY]
        told_state, told_partial = None, b""
        while True:
            latest, changed, is_last = self.latest, self._changed, self._is_closed
            entries = self._entries[place : place + _ENTRIES_A_WRITE]
            place += len(entries)
            has_more, state = place < len(self._entries), latest.state or "ended"
            is_over = state == "withdrawn" or (state == "ended" and not has_more and language not in latest.behind)
            if state != told_state and (is_over or state != "ended"):
                told_state, news = state, [server_sent("state", {"state": state, "languages": latest.languages})]
            else:
                news = []
            texts = [entry.event for entry in entries if entry.language in (None, language)]
            if any(entry.language is None and isinstance(entry.content, Segment) for entry in entries):
                told_partial = b""
            if not has_more and latest.partial != told_partial:
                texts.append(told_partial := latest.partial)
            parts += texts + news if is_over else news + texts
            yield b"".join(parts) or b":\n\n"
            parts = []
            if is_over or (is_last and not has_more):
                return
            await (asyncio.sleep(0) if has_more else changed.wait())

    async def render(self, format: str, language: str | None) -> str:
        """All the readers may ask at the end, so the result is kept until the text changes."""
        if (format, language) not in (rendered := self._rendered):
            own = [entry.content for entry in self._entries if entry.language == language]
            own += self._not_yet_translated(language) if language in self.latest.behind and language else []
            segments = tuple(sorted((each for each in own if isinstance(each, Segment)), key=lambda each: each.start))
            losses = tuple(entry.content for entry in self._entries if isinstance(entry.content, Loss))
            spoken = Counter(each.language for each in segments).most_common(1)
            duration, warnings = max((each.end for each in segments), default=0), describe_losses(losses)
            if language in self.latest.behind:
                warnings.append("Some of the talk has not been translated yet.")
            language_of_all = language or (spoken[0][0] if spoken else None)
            transcript = Transcript(segments, language_of_all, duration, tuple(warnings), losses=losses)
            rendered[format, language] = await to_thread.run_sync(transcript.render, format)
        return rendered[format, language]

    def _not_yet_translated(self, language: str) -> list[Segment]:
        """Subtitles have no place for a warning, and would simply stop."""
        texts = [(entry.language, entry.content) for entry in self._entries if isinstance(entry.content, Segment)]
        ends = {text.channel: text.end for own, text in texts if own == language}
        rest = [text for own, text in texts if not own and round(text.end, 3) > ends.get(text.channel, -1)]
        marked = (Translation(replace(each, text=each.text.strip()), language, None).segment for each in rest)
        return [each if each.language == language else mark for each, mark in zip(rest, marked, strict=True)]

    def _wake(self) -> None:
        self._changed.set()
        self._changed, self._last_woken = asyncio.Event(), time.monotonic()
