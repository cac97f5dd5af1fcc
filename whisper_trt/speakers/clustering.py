"""Groups the voices of all a recording's excerpts into speakers."""

from collections.abc import Sequence

import numpy as np

from whisper_trt.options import MOST_SPEAKERS
from whisper_trt.speakers.naming import Naming
from whisper_trt.speakers.turns import Identified, vote
from whisper_trt.speakers.voices import (
    EXCERPT_SAMPLES,
    SURELY_SAME_VOICE,
    TICK_SAMPLES,
    LocalVoices,
    Turn,
    Vectors,
    match_apart,
    unit,
)

STEP_SAMPLES = 148 * TICK_SAMPLES  # From one excerpt of a file to the next: 2.5 s.

_SAME_VOICE = 0.475  # The mean cosine between two clusters, from which they merge.
_SHORTEST_EMBEDDED_SECONDS = 0.5
_SMALLEST_SHARE, _SMALLEST_SECONDS = 0.01, (0.5, 3.0)  # Of a speaker: that share of the recording, within these.
# Clusters are kept apart if this share of the smaller was heard beside the other. In hours, once proves nothing.
_HEARD_TOGETHER = 0.05
_EXCERPTS_AT_ONCE, _CLUSTERS_CARRIED = 200, 2 * MOST_SPEAKERS


def find_turns(
    excerpts: Sequence[tuple[int, LocalVoices]], seconds: float, most: int | None = None, naming: Naming | None = None
) -> list[Turn]:
    """Takes each excerpt with its first sample, and the length of the recording. `naming` hears them all."""
    heard = [voices for _, voices in excerpts if len(voices.embeddings)]
    if not heard:
        return []
    clusters = _Clusters(heard[0].embeddings.shape[1])
    for first in range(0, len(heard), _EXCERPTS_AT_ONCE):
        clusters.add(heard[first : first + _EXCERPTS_AT_ONCE])
    centroids = clusters.centroids(float(np.clip(_SMALLEST_SHARE * seconds, *_SMALLEST_SECONDS)), most or MOST_SPEAKERS)

    def identify(voices: LocalVoices) -> list[int]:
        if len(centroids) < 2 or not len(voices.embeddings):
            return [0] * len(voices.embeddings)
        return match_apart(voices.embeddings @ centroids.T)

    described = [voices for _, voices in excerpts]
    identified = (naming or Naming()).hear(described, list(map(identify, described)))
    return vote(
        [Identified(start, each.activity, own) for (start, each), own in zip(excerpts, identified, strict=True)]
    )


class _Clusters:
    """Average linkage. The mean cosine between two clusters is the product of their means, so no member is kept."""

    def __init__(self, size: int) -> None:
        self._means = np.zeros((0, size), np.float32)
        self._counts, self._seconds = np.zeros(0, np.float32), np.zeros(0)  # The longest speaker comes first.
        self._together = np.zeros((0, 0), np.float32)  # The excerpts that each two clusters share.

    def add(self, excerpts: Sequence[LocalVoices]) -> None:
        seconds = np.concatenate([each.seconds_alone for each in excerpts])
        trusted = seconds >= _SHORTEST_EMBEDDED_SECONDS
        source = np.repeat(np.arange(len(excerpts)), [len(each.embeddings) for each in excerpts])[trusted]
        known = len(self._counts)
        self._means = np.concatenate([self._means, np.concatenate([each.embeddings for each in excerpts])[trusted]])
        self._counts = np.concatenate([self._counts, np.ones(len(source), np.float32)])
        self._seconds = np.concatenate([self._seconds, seconds[trusted] * STEP_SAMPLES / EXCERPT_SAMPLES])
        self._together = np.pad(self._together, (0, len(source)))
        self._together[known:, known:] = source[:, None] == source
        if len(source):
            self._merge()

    def centroids(self, least_seconds: float, most: int) -> Vectors:
        return unit(self._means[self._seconds >= least_seconds][:most])

    def _merge(self) -> None:
        means, counts, seconds, together = self._means, self._counts, self._seconds, self._together
        alive = np.ones(len(counts), bool)
        cosines = _mergeable(means @ means.T, together / np.minimum.outer(counts, counts))
        np.fill_diagonal(cosines, -1)
        while cosines.flat[best := int(cosines.argmax())] >= _SAME_VOICE:
            kept, gone = divmod(best, len(counts))
            means[kept] = (counts[kept] * means[kept] + counts[gone] * means[gone]) / (counts[kept] + counts[gone])
            counts[kept] += counts[gone]
            seconds[kept] += seconds[gone]
            together[kept] = together[:, kept] = together[kept] + together[gone]
            alive[gone] = False
            merged = _mergeable(means @ means[kept], together[kept] / np.minimum(counts, counts[kept]))
            cosines[kept] = cosines[:, kept] = np.where(alive, merged, -1)
            cosines[gone] = cosines[:, gone] = cosines[kept, kept] = -1
        order = np.flatnonzero(alive)[np.argsort(-seconds[alive], kind="stable")][:_CLUSTERS_CARRIED]
        self._means, self._counts, self._seconds = means[order], counts[order], seconds[order]
        self._together = together[np.ix_(order, order)]


def _mergeable(cosines: Vectors, share_together: Vectors) -> Vectors:
    return np.where((share_together < _HEARD_TOGETHER) | (cosines >= SURELY_SAME_VOICE), cosines, -1)
