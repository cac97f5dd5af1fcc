"""Gives voices the names of known speakers. A wrong name is worse than none."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import numpy as np

from whisper_trt.options import TranscriptionOptions
from whisper_trt.speakers.voices import SAME_VOICE, SURELY_SAME_VOICE, Vectors

_LEAD = 0.05  # In cosine, over any other name. Without it, chance would choose between two alike people.


class KnownVoice(NamedTuple):
    name: str
    embedding: Vectors


Enrol = Callable[[TranscriptionOptions], Awaitable[list[KnownVoice]]]  # Raises OptionError for an unusable sample.


class Naming:
    """Of the voices of one channel. Speech that goes to a named voice, and does not sound like it, is of `~voice`."""

    def __init__(self, known: Sequence[KnownVoice] = ()) -> None:
        self._known = known
        self.names: dict[int, str] = {}  # By voice.

    def choose(self, voices: Vectors) -> None:
        """Takes each voice's mean embedding. A name goes only to the voice that is most like its sample."""
        self.names = {}
        if not self._known or not len(voices):
            return
        names = list(dict.fromkeys(each.name for each in self._known))
        cosines = np.stack([self._cosines(voices, name) for name in names])
        for row, name in enumerate(names):
            voice = int(cosines[row].argmax())
            rival = np.delete(cosines[:, voice], row).max(initial=-1)
            if cosines[row, voice] >= max(SURELY_SAME_VOICE, rival + _LEAD):
                self.names[voice] = name

    def checked(self, embeddings: Vectors, voices: Sequence[int]) -> list[int]:
        """Every voice of an excerpt goes to someone, even that of a stranger who says too little to be a speaker."""
        return [
            ~voice if voice in self.names and self._cosines(embedding, self.names[voice]) < SAME_VOICE else voice
            for embedding, voice in zip(embeddings, voices, strict=True)
        ]

    def _cosines(self, embeddings: Vectors, name: str) -> Vectors:
        return np.max([embeddings @ each.embedding for each in self._known if each.name == name], axis=0)
