"""Fast Whisper speech recognition. Importing this package does not import torch."""

import importlib
from typing import TYPE_CHECKING, Any

from whisper_trt.errors import IncompleteError, WhisperTRTError
from whisper_trt.results import Loss, Segment, Transcript, Word
from whisper_trt.transcriber import Transcriber
from whisper_trt.version import __version__ as __version__

if TYPE_CHECKING:
    from whisper_trt.clients.client import AsyncClient, Client
    from whisper_trt.clients.live_segments import LiveSegment

__all__ = [
    "AsyncClient",
    "Client",
    "IncompleteError",
    "LiveSegment",
    "Loss",
    "Segment",
    "Transcriber",
    "Transcript",
    "WhisperTRTError",
    "Word",
]


def __getattr__(name: str) -> Any:
    """The client's libraries load on first use, so that `whisper-trt --help` does not wait for them."""
    if name in __all__:
        return getattr(importlib.import_module("whisper_trt.clients.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
