"""WhisperLive's protocol, from the handshake to the last words."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import Any

from starlette.websockets import WebSocket

from whisper_trt.errors import OptionError
from whisper_trt.options import check_choice
from whisper_trt.server.fields import parse_object
from whisper_trt.server.live.codec import Change, Codec, Decoded, Frame, Message, Send, StreamRequest
from whisper_trt.server.live.runner import Runner
from whisper_trt.server.live.websocket import WebSocketTransport
from whisper_trt.server.refusals import RETRY_SECONDS, Cause, Refusal
from whisper_trt.server.talks.relay import Relay
from whisper_trt.server.talks.speaker import Speaker
from whisper_trt.server.visit import ChosenModel, Visit
from whisper_trt.server.whisperlive.handshake import Handshake, changed_handshake, read_handshake, read_uid
from whisper_trt.server.whisperlive.messages import MessageWriter
from whisper_trt.server.whisperlive.translating import TranslatedSegments
from whisper_trt.transcription.events import Event, Text
from whisper_trt.transcription.live.commands import End
from whisper_trt.wire_names import WHISPERLIVE

_Asked = tuple[dict[str, Any], Handshake]

# WhisperLive's streaming client polls for WAIT, and forgets it as soon as the socket closes.
_SECONDS_TO_NOTICE_WAIT = 0.3
_DISCONNECTS = (Cause.IDLE, Cause.TIME_LIMIT)  # Its clients expect DISCONNECT, and then close code 1000.


async def serve_whisperlive(websocket: WebSocket) -> None:
    visit = Visit.of(websocket)
    codec = WhisperLiveCodec(visit, websocket.app.state.talks)
    await Runner(WebSocketTransport(websocket, normal_ends=_DISCONNECTS), codec, visit).run()


class WhisperLiveCodec(Codec[_Asked]):
    _writer: MessageWriter

    def __init__(self, visit: Visit, talks: Relay | None = None) -> None:
        self._service, self._request_id = visit.service, visit.record.id
        self._uid: str | None = None
        self._asked: dict[str, Any] = {}  # Once it has been accepted: the handshake, with any later changes.
        self._bytes_a_second = 0
        self._talks, self._has_all_audio = talks, False
        self._speaker: Speaker | None = None
        self._translated: TranslatedSegments | None = None

    def decode(self, frame: Frame) -> Decoded:
        if not self._asked:
            self._uid = read_uid(handshake := parse_object(frame, "The handshake"))
            return Change(handshake)
        if frame in ("END_OF_AUDIO", b"END_OF_AUDIO"):
            self._has_all_audio = True
            return End()
        if isinstance(frame, bytes):
            return frame
        if '"configure"' in frame:  # Even one that is not valid JSON leaves the stream open.
            return Change(frame)
        raise OptionError("After the handshake, send audio in binary frames, or configure, and then END_OF_AUDIO.")

    def read(self, change: Change) -> tuple[_Asked, StreamRequest]:
        fields = change.message
        if self._asked:
            changes = parse_object(change.message, "A text message")
            check_choice("type", changes.get("type"), ("configure",))
            fields = changed_handshake(self._asked, changes)
        handshake = read_handshake(fields, self._service.settings, self._service.has_speakers)
        return (fields, handshake), handshake.request

    def companion(self, asked: _Asked) -> AbstractAsyncContextManager[object]:
        if self._talks and (share := asked[1].share):
            self._speaker = Speaker(self._talks, share, tuple(term.text for term in asked[1].request.options.terms))
        return self._speaker or nullcontext()

    def beside(self, asked: _Asked, send: Send, is_cut_short: Callable[[], bool]) -> AbstractAsyncContextManager[None]:
        if not ((translator := self._service.translator) and (language := asked[1].target_language)):
            return nullcontext()
        self._translated = TranslatedSegments(translator, language, self._uid, asked[1].repeated_segments)
        return self._translated.sending(send, is_cut_short)

    def adopt(self, asked: _Asked, model: ChosenModel) -> Sequence[Message]:
        was_ready, (self._asked, handshake) = bool(self._asked), asked
        if self._translated:
            self._translated.terms = [term.text for term in handshake.request.options.terms]
        if was_ready:
            return self._say(message="CONFIGURED")
        request, options = handshake.request, handshake.request.options
        channels = request.channels if options.split_channels else None
        self._writer = MessageWriter(self._uid, handshake.repeated_segments, channels, options.speakers)
        self.heartbeat_seconds, self._bytes_a_second = handshake.heartbeat_seconds, request.pcm.bytes_a_second
        # Words that were left open on one channel would hold back the completed text of the others.
        self.resends = not options.split_channels
        messages = [each for warning in handshake.warnings for each in self._say(status="WARNING", message=warning)]
        messages += self._say(
            message="SERVER_READY",
            backend="faster_whisper",  # The Python client keeps no transcript unless the back end has this name.
            backends=model.engine.backends,
            model=model.name,
            **({"model_substituted": True} if model.is_substitute else {}),
            speakers=options.speakers,
            request_id=self._request_id,
            **({"talk": own.talk, "talk_secret": own.secret, "talk_time": own.time} if (own := self._speaker) else {}),
        )
        if options.forced_language and not self._asked.get("language"):  # A client that named none waits for this.
            messages += self._say(language=options.forced_language, language_prob=1.0)
        return messages + self._notices()

    def encode(self, event: Event) -> Sequence[Message]:
        written = event  # A segment's language is the one spoken, and readers and translators need that of its text.
        if isinstance(event, Text) and self._asked.get("task") == "translate":
            written = replace(event, segment=replace(event.segment, language="en"))
        if self._speaker:
            self._speaker.tell(written)
        if self._translated:
            self._translated.note(written)
        return [*self._writer.messages(event), *self._notices()]

    def heartbeat(self, received_bytes: int) -> Sequence[Message]:
        received = received_bytes / self._bytes_a_second
        return self._say(message="HEARTBEAT", received=round(received, 3), done_until=self._writer.done_until)

    def finish(self, seconds: float) -> Sequence[Message]:
        if self._speaker:  # After a drain or a time limit, the speaker has more to say.
            self._speaker.has_finished = self._has_all_audio
        return [*self._writer.finish(), *self._notices()]

    def reject(self, refusal: Refusal, change: Change | None) -> Sequence[Message]:
        return self._say(status="WARNING", **_described(refusal)) if change else ()

    def explain(self, refusal: Refusal) -> Sequence[Message]:
        cause = refusal.cause
        if cause in (Cause.OVERLOADED, Cause.SHUTTING_DOWN) and not self._asked:
            self.linger_seconds = _SECONDS_TO_NOTICE_WAIT
            return self._say(status="WAIT", message=RETRY_SECONDS / 60, code=cause.code, reason=str(refusal))
        if cause in _DISCONNECTS:
            return self._say(message="DISCONNECT", code=cause.code, reason=str(refusal))
        if cause is Cause.SHUTTING_DOWN:  # Its close code says enough, and clients never reconnect after ERROR.
            return ()
        return self._say(status="ERROR", **_described(refusal))

    def _notices(self) -> list[Message]:
        notices = self._speaker.take_notices() if self._speaker else ()
        return [each for notice in notices for each in self._say(status="WARNING", code="not_shared", message=notice)]

    def _say(self, **fields: object) -> list[Message]:
        return [{"uid": self._uid, **fields}]


def _described(refusal: Refusal) -> dict[str, object]:
    param = {"param": refusal.option} if refusal.option in WHISPERLIVE.options else {}
    return {"message": str(refusal), "code": refusal.cause.code, **param}
