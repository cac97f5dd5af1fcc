"""What a live protocol is to the runner: frames become commands, and events become frames. No I/O and no clock."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.options import TranscriptionOptions
from whisper_trt.server.refusals import Refusal
from whisper_trt.server.visit import ChosenModel
from whisper_trt.transcription.events import Event
from whisper_trt.transcription.live.commands import Clear, Commit, End
from whisper_trt.transcription.live.settings import LiveSettings

Frame = bytes | str
Message = dict[str, Any] | Frame  # A dictionary is sent as JSON.
Send = Callable[[Sequence[Message]], Awaitable[None]]
Asked = TypeVar("Asked")


@dataclass(frozen=True)
class StreamRequest:
    options: TranscriptionOptions
    pcm: PcmFormat  # Of the frames, or of what their container is decoded to.
    live: LiveSettings
    container: Literal["any", "opus"] | None = None  # With the second, a frame may also be one bare packet.

    @property
    def channels(self) -> int:
        """That are transcribed apart."""
        return self.pcm.channels if self.options.split_channels else 1


class Change(NamedTuple):
    """The client sets options. Its first change opens the session."""

    message: Any


Decoded = bytes | Change | Commit | Clear | End | None  # Bytes are audio.


class Codec(ABC, Generic[Asked]):
    """One for each client. `Asked` is all that the client has set, in the protocol's own terms."""

    opening: Change | None = None  # None if the client sends it, as its first frame.
    changes_model = False  # A later change may choose another model.
    resends = False  # After a shutdown, the client sends the audio again from the end of its last text.
    heartbeat_seconds: float | None = None
    linger_seconds = 0.0  # Between `explain`'s messages and the close.

    @abstractmethod
    def decode(self, frame: Frame) -> Decoded:
        """May raise OptionError."""

    @abstractmethod
    def read(self, change: Change) -> tuple[Asked, StreamRequest]:
        """Changes nothing, and may raise OptionError. It runs in a thread, because its lists may be long."""

    @abstractmethod
    def adopt(self, asked: Asked, model: ChosenModel) -> Sequence[Message]:
        """The session has accepted the change."""

    @abstractmethod
    def encode(self, event: Event) -> Sequence[Message]: ...

    @abstractmethod
    def reject(self, refusal: Refusal, change: Change | None) -> Sequence[Message]:
        """Answers a bad frame. With no answer the stream ends, after the text of the audio before that frame."""

    @abstractmethod
    def explain(self, refusal: Refusal) -> Sequence[Message]:
        """Why the server is about to close."""

    def companion(self, asked: Asked) -> AbstractAsyncContextManager[object]:
        """Is entered once the stream has been admitted, before the first `adopt`, and left as the stream ends."""
        return nullcontext()

    def beside(self, asked: Asked, send: Send, is_cut_short: Callable[[], bool]) -> AbstractAsyncContextManager[None]:
        """Work that sends messages in its own time. It is left last, once the stream's place is free."""
        return nullcontext()

    def finish(self, seconds: float) -> Sequence[Message]:
        """After the last event."""
        return ()

    def heartbeat(self, received_bytes: int) -> Sequence[Message]:
        """It is told the size of all the binary frames that have arrived, even those that still wait their turn."""
        return ()

    def warn(self, warning: str) -> None:
        """Of damage in a container."""
