"""What the engine takes and gives."""

from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeVar

from whisper_trt.audio.samples import Samples
from whisper_trt.errors import DecodingError, OptionError
from whisper_trt.kernels.state import Hypothesis
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.options import TranscriptionOptions
from whisper_trt.speakers.voices import LocalVoices

# Whisper was trained with half of its 448 positions for the prompt and half for the text.
MAX_CONTEXT_TOKENS = 223
USUAL_MAX_TOKENS = 224


class Priority(IntEnum):
    FINAL = 0
    PARTIAL = 1
    FILE = 2


def skipped_frames(kept_frames: int) -> int:
    """Of a partial's audio. The spectrogram and the convolutions reach back into the last two that are kept."""
    return max(kept_frames - 2, 0)


class OpenUtterance(NamedTuple):
    """Makes a request a partial, whose frames the engine keeps for the next, until it is told to `forget` them."""

    key: int  # No other utterance may have it, in any process.
    kept_frames: int = 0  # As the last partial's result gave them.

    @property
    def skipped_frames(self) -> int:
        return skipped_frames(self.kept_frames)


class FramesLostError(DecodingError):
    """The engine no longer has the frames that a partial counts on. It can be sent again whole."""


@dataclass(frozen=True, kw_only=True)
class Request:
    audio: Samples  # At most 30 s. That of an open utterance starts after its `skipped_frames`.
    options: TranscriptionOptions  # The engine reads its task, beam settings and temperature.
    language: str | None  # None asks which language is spoken, and for no text.
    focus: tuple[int, int] | None = None  # The samples that the decoder hears, if not all.
    priority: Priority = Priority.FILE
    context: tuple[int, ...] = ()  # Text said to come before the audio. Only its end is kept if it is too long.
    prefix: tuple[int, ...] = ()  # The text of the audio's beginning. The result holds only what follows it.
    prefix_samples: int = 0  # The length of that beginning. The result's times count from its end.
    timestamps: bool = True
    draft: tuple[int, ...] = ()  # Speeds up greedy decoding without changing its result.
    given: tuple[int, ...] = ()  # Text that is written whatever the audio says, to learn how probable it is.
    align: bool | Callable[[Hypothesis], bool] = False  # For `token_times`. A function decides from the text.
    seed: int = 0
    min_tokens: int = 0
    max_tokens: int = USUAL_MAX_TOKENS
    cut_loops: bool = True
    full_window: bool = False  # Otherwise the engine folds it, if that saves work.
    utterance: OpenUtterance | None = None
    terms: bytes = b""  # A `term_tree`, for a beam search without timestamps.
    banned_scripts: int = 0  # As in `model/scripts.py`.


@dataclass(frozen=True)
class Result:
    hypothesis: Hypothesis
    token_times: tuple[float, ...] = ()  # If it was aligned: when each token starts, and when the last one ends.
    languages: dict[str, float] = field(default_factory=dict)  # If they were asked for: the likeliest few, in order.
    folded: bool = False
    kept_frames: int = 0


# Takes a result, and may give another request for the same audio, which is encoded again only to unfold it. It runs
# on the engine's thread, so it must be quick.
FollowUp = Callable[[Result], Request | None]

Outcome = TypeVar("Outcome")
# The same as a generator, whose `send` is the follow-up. What it returns takes the place of the last result.
Searches = Generator[Request, Result, Outcome]
# Starts such a generator. It can be pickled, so the engine may be in another process.
Plan = Callable[[], Searches[Outcome]]


@dataclass(frozen=True)
class VoicesRequest:
    """Asks the speaker models about one excerpt. The engine keeps nothing of it, so any engine may be asked."""

    audio: Samples  # At most 10 s.
    priority: Priority
    context: int = 0  # As in an `Excerpt`.


FindVoices = Callable[[VoicesRequest], Awaitable[LocalVoices]]


def can_do(checkpoint: Checkpoint, options: TranscriptionOptions) -> bool:
    knows_languages = set(options.languages) <= set(checkpoint.languages)
    return knows_languages and (options.task != "translate" or checkpoint.translates)


def check_options(checkpoint: Checkpoint, options: TranscriptionOptions) -> None:
    """Refuses what this checkpoint was not trained for."""
    if options.task == "translate" and not checkpoint.translates:
        raise OptionError(
            "This model was not trained to translate. Use large-v3, or another of the full multilingual models: "
            "medium, small, base or tiny.",
            "task",
        )
    for language in options.languages:
        if language not in checkpoint.languages:
            raise OptionError(f"This model does not know the language {language!r}. Use large-v3 or turbo.", "language")
