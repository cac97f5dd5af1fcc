"""What a speaker model gives for one excerpt of audio, and the turns that are made of that. No torch."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from whisper_trt.audio.samples import SAMPLE_RATE, Samples

EXCERPT_SAMPLES = 10 * SAMPLE_RATE
TICK_SAMPLES = 270  # A model says who is speaking once in this many,
EXCERPT_TICKS = 589  # and this many times in an excerpt.
TICK_SECONDS = TICK_SAMPLES / SAMPLE_RATE
FIRST_TICK_SAMPLE = (EXCERPT_SAMPLES - EXCERPT_TICKS * TICK_SAMPLES) // 2

# Two voices of one excerpt are taken for two people, unless their cosine is this high. A reader who acts a part, or
# anyone whose tone changes, is often split in two.
SURELY_SAME_VOICE = 0.6
SAME_VOICE = 0.40  # Below this cosine, a voice of an excerpt is somebody else's,
SECONDS_FOR_VOICE = 1.0  # if it has spoken alone for this long.
EMBEDDING_SIZE = 192

Vectors = NDArray[np.float32]


class Excerpt(NamedTuple):
    audio: Samples  # At most `EXCERPT_SAMPLES`.
    # The samples that are there only for comparison. A voice that speaks enough after them is described by that alone.
    # With none, a voice that is unlike itself across a pause is given as two.
    context: int = 0


@dataclass(frozen=True)
class LocalVoices:
    """The voices of one excerpt, in an order that means nothing outside it."""

    activity: NDArray[np.bool_]  # [EXCERPT_TICKS, voices]
    embeddings: Vectors  # [voices, size], each of length 1. Those of one person have a high cosine.

    @property
    def seconds_alone(self) -> NDArray[np.float64]:
        """For each voice, which is how much its embedding can be trusted."""
        return self.activity[self.activity.sum(axis=1) == 1].sum(axis=0) * TICK_SECONDS


class SpeakerModel(Protocol):
    batch_size: int  # The most excerpts in one call.

    def find_voices(self, excerpts: Sequence[Excerpt]) -> list[LocalVoices]:
        """Nothing is kept from one call to the next."""


class Turn(NamedTuple):
    """Seconds in which one voice speaks. Those of different voices may overlap."""

    start: float
    end: float
    voice: int


def match_apart(cosines: Vectors) -> list[int]:
    """For each row of [local voices, known voices], a column. As few as can be clash, and their sum is greatest.

    An excerpt has only a few voices, and each needs no more candidates than that.
    """
    rows = cosines.tolist()
    candidates = np.argsort(-cosines, axis=1)[:, : len(rows)].tolist()

    def worth(columns: tuple[int, ...]) -> tuple[int, float]:
        chosen = [(column, row[column]) for row, column in zip(rows, columns, strict=True)]
        pairs = itertools.combinations(chosen, 2)
        clashes = sum(one[0] == other[0] and min(one[1], other[1]) < SURELY_SAME_VOICE for one, other in pairs)
        return -clashes, sum(cosine for _, cosine in chosen)

    return list(max(itertools.product(*candidates), key=worth))


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-9))
