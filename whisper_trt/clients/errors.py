"""What can go wrong between a client and its server."""

from whisper_trt.errors import WhisperTRTError


class ServerError(WhisperTRTError):
    """The server cannot be reached, or it refused or failed the request."""


class UnavailableError(ServerError):
    """The server is absent, full or restarting, so the same request may succeed later."""


class UnusableServerError(ServerError):
    """The address or the key is wrong, so no request will succeed."""


class StreamEndedError(WhisperTRTError):
    """A change came too late."""

    def __init__(self, message: str = "The stream's audio has ended, so its options cannot be changed.") -> None:
        super().__init__(message)
