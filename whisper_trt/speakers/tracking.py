"""Follows the voices of a live stream, which must be named as they are heard. Its state is one vector for each."""

from collections.abc import Iterable

import numpy as np

from whisper_trt.options import MOST_SPEAKERS
from whisper_trt.speakers.voices import (
    SAME_VOICE,
    SECONDS_FOR_VOICE,
    SURELY_SAME_VOICE,
    LocalVoices,
    Vectors,
    match_apart,
    unit,
)


class VoiceTracker:
    def __init__(self, sums: Iterable[Vectors] = ()) -> None:
        self.sums = list(sums)  # Of each known voice's embeddings, weighted by their seconds.

    def identify(self, heard: LocalVoices, most: int | None = None) -> list[int]:
        """Who each of an excerpt's voices is. Until someone has spoken for long enough, they are all the first."""
        embeddings, seconds = heard.embeddings, heard.seconds_alone
        trusted = [int(local) for local in np.argsort(-seconds) if seconds[local] >= SECONDS_FOR_VOICE]
        known = self._recognized(embeddings[trusted]) if self.sums and trusted else [False] * len(trusted)
        for local, is_known in zip(trusted, known, strict=True):
            if not is_known and len(self.sums) < (most or MOST_SPEAKERS):
                self.sums.append(embeddings[local] * np.float32(seconds[local]))
        if not self.sums or not len(embeddings):
            return [0] * len(embeddings)
        cosines = self._cosines(embeddings)
        voices = match_apart(cosines)
        for local in trusted:
            if cosines[local, voices[local]] >= SAME_VOICE:
                self.sums[voices[local]] += embeddings[local] * np.float32(seconds[local])
        return voices

    def _recognized(self, embeddings: Vectors) -> list[bool]:
        """A known voice accounts for only one of them, and for any that is surely the same."""
        cosines = self._cosines(embeddings)
        known: list[bool] = (cosines.max(axis=1) >= SURELY_SAME_VOICE).tolist()
        while cosines.max() >= SAME_VOICE:
            local, voice = divmod(int(cosines.argmax()), cosines.shape[1])
            known[local] = True
            cosines[local] = cosines[:, voice] = -1
        return known

    def _cosines(self, embeddings: Vectors) -> Vectors:
        return embeddings @ unit(np.stack(self.sums)).T
