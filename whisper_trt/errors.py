"""Every error that whisper-trt raises on purpose. Each message names the cause and is fit to show to a user."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class WhisperTRTError(Exception):
    """The base of all the errors below."""


class OptionError(WhisperTRTError, ValueError):
    """An option has a value that cannot be used. `option` is its name."""

    def __init__(self, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option


class AudioError(WhisperTRTError):
    """The input cannot be read as audio."""


class TooLongError(AudioError):
    """The audio runs past a limit on its duration."""


class ReaderStoppedError(AudioError):
    """The process that was reading the audio was killed. The audio itself may be fine."""


class OutputError(WhisperTRTError):
    """A file, or standard output, cannot be written."""


class StartupError(WhisperTRTError):
    """The model, a library, the GPU or an engine is unusable. The message includes the fix."""


class DecodingError(WhisperTRTError):
    """One window failed. Other requests are unaffected."""


class IncompleteError(DecodingError):
    """The server failed on some of the speech. `transcript` has the rest of a file's text; a stream has yielded it."""

    transcript: Any = None


class EngineError(WhisperTRTError):
    """The engine has stopped, and no request can succeed."""


def missing_extra(package: str, extra: str = "server") -> StartupError:
    """The fix names no index, where a package called whisper-trt would be someone else's."""
    return StartupError(
        f"{package} is not installed. It comes with the `{extra}` extra: install again from the same checkout, git URL "
        f"or wheel, as 'whisper-trt[{extra}] @ SOURCE'. docs/installation.md has the command for each machine."
    )


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    """For an installation of the clients alone."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(f"The module {error.name}") from error
