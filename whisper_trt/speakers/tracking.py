"""Follows the voices of a live stream, which must be named as they are heard. Its state is one vector for each."""

import numpy as np

from whisper_trt.options import MOST_SPEAKERS
from whisper_trt.speakers.voices import SURELY_SAME_VOICE, LocalVoices, Vectors, match_apart, unit

_SAME_VOICE = 0.40  # The cosine to a known voice, below which one is new,
_SECONDS_FOR_NEW_VOICE = 1.0  # if it has spoken alone for this long.


class VoiceTracker:
    def __init__(self) -> None:
        self._sums: list[Vectors] = []  # Of each known voice's embeddings, weighted by their seconds.

    def identify(self, heard: LocalVoices, most: int | None = None) -> list[int]:
        """Who each of an excerpt's voices is. Until someone has spoken for long enough, they are all the first."""
        embeddings, seconds = heard.embeddings, heard.seconds_alone
        trusted = [int(local) for local in np.argsort(-seconds) if seconds[local] >= _SECONDS_FOR_NEW_VOICE]
        known = self._recognized(embeddings[trusted]) if self._sums and trusted else [False] * len(trusted)
        for local, is_known in zip(trusted, known, strict=True):
            if not is_known and len(self._sums) < (most or MOST_SPEAKERS):
                self._sums.append(embeddings[local] * np.float32(seconds[local]))
        if not self._sums or not len(embeddings):
            return [0] * len(embeddings)
        cosines = self._cosines(embeddings)
        voices = match_apart(cosines)
        for local in trusted:
            if cosines[local, voices[local]] >= _SAME_VOICE:
                self._sums[voices[local]] += embeddings[local] * np.float32(seconds[local])
        return voices

    def _recognized(self, embeddings: Vectors) -> list[bool]:
        """A known voice accounts for only one of them, and for any that is surely the same."""
        cosines = self._cosines(embeddings)
        known: list[bool] = (cosines.max(axis=1) >= SURELY_SAME_VOICE).tolist()
        while cosines.max() >= _SAME_VOICE:
            local, voice = divmod(int(cosines.argmax()), cosines.shape[1])
            known[local] = True
            cosines[local] = cosines[:, voice] = -1
        return known

    def _cosines(self, embeddings: Vectors) -> Vectors:
        return embeddings @ unit(np.stack(self._sums)).T
