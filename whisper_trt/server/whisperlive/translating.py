"""WhisperLive's `translated_segments`, which go out beside the transcript and never hold it up."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from whisper_trt.results import Segment, speaker_fields
from whisper_trt.server.live.codec import Send
from whisper_trt.transcription.events import Event, Partial, Text
from whisper_trt.translation.live import LiveSentences, LiveTranslation
from whisper_trt.translation.translator import Translation, Translator

_SECONDS_IF_CUT_SHORT = 1  # The client is waiting for the close, to connect again.


class TranslatedSegments:
    def __init__(self, translator: Translator, language: str, uid: str | None, repeated: int) -> None:
        self._translation, self._patience, self._uid = LiveTranslation(translator, language), translator.timeout, uid
        self._sentences = LiveSentences(self._put)
        self._recent: deque[dict[str, Any]] = deque(maxlen=max(repeated, 1))
        self._ends_ms: dict[int | None, int] = {}  # By channel.
        self.terms: list[str] = []

    def note(self, event: Event) -> None:
        if isinstance(event, Text):
            self._sentences.add(event.segment)
        elif isinstance(event, Partial):
            self._sentences.speech_goes_on()

    @asynccontextmanager
    async def sending(self, send: Send, is_cut_short: Callable[[], bool]) -> AsyncIterator[None]:
        async def send_all() -> None:
            async for translation in self._translation.results():
                self._recent.append(self._fields(translation))
                await send([{"uid": self._uid, "translated_segments": list(self._recent)}])

        sender = asyncio.create_task(send_all())
        try:
            yield
            self._sentences.flush()
            self._translation.end(_SECONDS_IF_CUT_SHORT if is_cut_short() else self._patience)
            await sender
        finally:
            if not sender.cancel() and not sender.cancelled():
                sender.exception()  # The client has left, which the stream has seen for itself.

    def _put(self, sentence: Segment) -> None:
        self._translation.put(sentence, self.terms)

    def _fields(self, translation: Translation) -> dict[str, Any]:
        """Clients drop a segment that overlaps the one before, and keep one of no length each time it is repeated."""
        segment = translation.segment
        start = max(round(segment.start * 1000), self._ends_ms.get(segment.channel, 0))
        self._ends_ms[segment.channel] = end = max(round(segment.end * 1000), start + 1)
        fields = {"start": f"{start / 1000:.3f}", "end": f"{end / 1000:.3f}", "text": segment.text, "completed": True}
        failure = {"not_translated": translation.reason} if translation.text is None else {}
        return fields | {"target_language": translation.language} | speaker_fields(segment) | failure
