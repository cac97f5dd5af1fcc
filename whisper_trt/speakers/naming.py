"""Gives speech the names of known speakers. A wrong name is worse than none."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import numpy as np

from whisper_trt.options import TranscriptionOptions
from whisper_trt.speakers.voices import SAME_VOICE, SECONDS_FOR_VOICE, SURELY_SAME_VOICE, LocalVoices, Vectors, unit

# For 10 s of LibriSpeech's readers at a telephone's bandwidth, two people reach 0.62, and one does not fall below 0.74.
_SAME_PERSON = 0.7
_LEAD = 0.05  # In cosine, over any other name. Without it, chance would choose between two alike people.


class KnownVoice(NamedTuple):
    name: str
    embedding: Vectors


Enrol = Callable[[TranscriptionOptions], Awaitable[list[KnownVoice]]]  # Raises OptionError for an unusable sample.


class NamedVoice(NamedTuple):
    voice: int
    name: str


class Naming:
    """For one channel. It names only the part of a voice that sounds like a sample, since a voice may hold others too:
    someone alike, or a stranger who says too little to be a speaker. In turns, such a part has a negative number.
    """

    def __init__(self, known: Sequence[KnownVoice] = ()) -> None:
        self._known = known
        self._sums: dict[NamedVoice, Vectors] = {}  # Of each part's embeddings, weighted by their seconds.
        self.parts: dict[int, NamedVoice] = {}  # Those that have their names, by their numbers.

    def hear(self, excerpts: Sequence[LocalVoices], identified: Sequence[Sequence[int]]) -> list[list[int]]:
        """Takes who each excerpt's voices are. Gives that back, with a part's number for those that have a name."""
        if not self._known:
            return list(map(list, identified))
        heard = [
            list(zip(voices, each.embeddings, each.seconds_alone.tolist(), strict=True))
            for each, voices in zip(excerpts, identified, strict=True)
        ]
        for voice, embedding, seconds in (local for excerpt in heard for local in excerpt):
            if seconds >= SECONDS_FOR_VOICE:
                self.add(voice, embedding * np.float32(seconds))
        self._choose()
        return [[self._number(*local) for local in excerpt] for excerpt in heard]

    def add(self, voice: int, weighted: Vectors) -> None:
        cosines = self._cosines(unit(weighted))
        if cosines and cosines[name := max(cosines, key=cosines.__getitem__)] >= SURELY_SAME_VOICE:
            part = NamedVoice(voice, name)
            self._sums[part] = self._sums.get(part, 0) + weighted

    def _choose(self) -> None:
        """A name goes only to the part that is most like its sample."""
        best: dict[str, tuple[float, NamedVoice]] = {}
        for part, total in self._sums.items():
            cosines = self._cosines(unit(total))
            own = cosines.pop(part.name)
            if own >= max(_SAME_PERSON, max(cosines.values(), default=-1) + _LEAD):
                best[part.name] = max((own, part), best.get(part.name, (own, part)))
        self.parts = {~index: part for index, (_, part) in enumerate(best.values())}

    def _number(self, voice: int, embedding: Vectors, seconds: float) -> int:
        """A word or two give too rough an embedding to be sure of, so they need only not be unlike the sample."""
        cosines, least = self._cosines(embedding), SURELY_SAME_VOICE if seconds >= SECONDS_FOR_VOICE else SAME_VOICE
        own = {number: cosines[part.name] for number, part in self.parts.items() if part.voice == voice}
        return max((number for number in own if own[number] >= least), key=own.__getitem__, default=voice)

    def _cosines(self, embedding: Vectors) -> dict[str, float]:
        """To the nearest sample of each name."""
        cosines = [(each.name, float(embedding @ each.embedding)) for each in self._known]
        return dict(sorted(cosines, key=lambda pair: pair[1]))
