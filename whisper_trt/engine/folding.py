"""Folded windows: a few rows stand in for all the padding after a short piece of audio.

Padding frames differ only by position, and most behave alike. So they are put into groups, once for each checkpoint,
and a window has one *stand-in* for each group. As a key, a stand-in counts for all the members that it replaces.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.audio.samples import WINDOW_SAMPLES

FULL_FRAMES = WINDOW_SAMPLES // FRAME_SAMPLES
FIRST_GROUPED = 50
GROUPS, LIGHT_GROUPS = 64, 32
_PADDING, _LIGHT_PADDING = 25, 10  # The frames just after the audio are unlike the rest, so they are not folded.
# Beyond this, torch's attention for full windows makes up for their extra rows.
_MOST_FOLDED_ROWS = 1250
_MOST_ROUNDS = 30
HIDDEN = -1e4  # As a key's bias.


def own_frames(samples: int, *, light: bool = False) -> int:
    """Those of a folded window that stand for themselves. A light partial's come in pairs."""
    frames = max(math.ceil(samples / FRAME_SAMPLES) + (_LIGHT_PADDING if light else _PADDING), FIRST_GROUPED)
    return frames + frames % 2 * light


def folded_rows(samples: int, *, light: bool = False) -> int:
    """At most. A window that is not worth folding has all its frames."""
    rows = own_frames(samples, light=light) + (LIGHT_GROUPS if light else GROUPS)
    return rows if rows <= _MOST_FOLDED_ROWS else FULL_FRAMES


@dataclass(frozen=True)
class Groups:
    medoids: tuple[int, ...]  # The frame that is most typical of each group, in order. The last is the window's last.
    labels: tuple[int, ...]  # The group of each frame from FIRST_GROUPED on.

    def rows(self, own: int, *, every_group: bool = False) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Each row's position, and its bias as a key, in a window with this many frames of its own."""
        members = np.bincount(self.labels[own - FIRST_GROUPED :], minlength=len(self.medoids))
        has_row = (members > 0) | every_group
        positions = np.concatenate([np.arange(own), np.array(self.medoids)[has_row]])
        biases = np.concatenate([np.zeros(own), np.where(members, np.log(members.clip(1)), HIDDEN)[has_row]])
        return positions.astype(np.int32), biases.astype(np.float32)


class Folds(NamedTuple):
    usual: Groups
    light: Groups  # Fewer, for partials, which are soon replaced.


def squared_distances(features: Tensor) -> Tensor:
    """[1500, size] to the distances between the grouped frames. The features are standardised first."""
    grouped = features[FIRST_GROUPED:].float()
    standard = (grouped - grouped.mean(dim=0)) / grouped.std().clamp(min=1e-6)
    return torch.cdist(standard, standard).square_()


def find_groups(squared: Tensor, count: int = GROUPS) -> Groups:
    """By k-medoids, from the frames' `squared_distances`."""
    distances = squared.nan_to_num().sqrt().cpu().numpy()
    np.fill_diagonal(distances, -1e-6)  # A medoid is in its own group, even among frames that are all the same.
    last = len(distances) - 1
    # Some frames are unlike any other and must stand alone. Taking the farthest each time finds them.
    medoids = [last]
    while len(medoids) < count:
        medoids.append(int(distances[medoids].min(axis=0).argmax()))
    for _ in range(_MOST_ROUNDS):
        labels = distances[medoids].argmin(axis=0)
        members = [np.flatnonzero(labels == group) for group in range(1, count)]
        better = [last, *(int(each[distances[np.ix_(each, each)].sum(axis=1).argmin()]) for each in members)]
        if better == medoids:
            break
        medoids = better
    medoids.sort()
    return Groups(tuple(each + FIRST_GROUPED for each in medoids), tuple(distances[medoids].argmin(axis=0).tolist()))
