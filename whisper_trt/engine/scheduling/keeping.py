"""Hands out the pages of kept frames to open utterances. No tensors and no threads."""

import math
import time
from dataclasses import dataclass, field

from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.engine.folding import LIGHT_GROUPS
from whisper_trt.engine.packing import LIGHTLY_REDONE_FRAMES, REDONE_FRAMES, Keeping
from whisper_trt.engine.requests import OpenUtterance
from whisper_trt.kernels.fields import PAGE_FRAMES

_ABANDONED_SECONDS = 30.0  # An utterance that has had no partial for so long has lost its owner.


@dataclass
class _Kept:
    used: float
    frames: int = 0
    stand_ins: int = 0
    pages: list[int] = field(default_factory=list)


class PagePool:
    def __init__(self, pages: int, light_partials: bool = False) -> None:
        self._is_light = light_partials
        self._free = list(range(pages))[::-1]
        self._utterances: dict[int, _Kept] = {}  # The one that was used longest ago comes first.
        self._pages = pages

    @property
    def pages_in_use(self) -> int:
        return self._pages - len(self._free)

    def open(self, key: int) -> None:
        """When a partial arrives, so that one which is still waiting when its utterance ends keeps nothing."""
        now = time.monotonic()
        self._utterances[key] = kept = self._utterances.pop(key, None) or _Kept(now)
        kept.used = now
        while now - (oldest := next(iter(self._utterances.items())))[1].used > _ABANDONED_SECONDS:
            self.free(oldest[0])

    def free(self, key: int) -> None:
        if kept := self._utterances.pop(key, None):
            self._free += reversed(kept.pages)

    def holds(self, utterance: OpenUtterance) -> bool:
        """The frames that the partial counts on."""
        kept = self._utterances.get(utterance.key)
        return utterance.kept_frames <= (kept.frames if kept else 0)

    def kept_stand_ins(self, utterance: OpenUtterance) -> int:
        kept = self._utterances.get(utterance.key)
        return kept.stand_ins if kept and utterance.kept_frames else 0

    def extend(self, utterance: OpenUtterance, samples: int, *, rough: bool = False) -> Keeping:
        """For a partial with this much audio that is about to be encoded. It keeps as much as there are pages for.

        If an utterance's first partial is `rough`, so are the rest.
        """
        if (kept := self._utterances.get(utterance.key)) is None:
            return Keeping(0, 0, ())
        frames = utterance.skipped_frames + samples // FRAME_SAMPLES
        wanted = frames // 2 * 2 - LIGHTLY_REDONE_FRAMES if self._is_light else frames - REDONE_FRAMES
        if not utterance.kept_frames:
            kept.stand_ins = LIGHT_GROUPS * (rough and self._is_light and len(kept.pages) + len(self._free) > 1)
        reserved = 2 * kept.stand_ins  # In frames. Where rows are pairs, each takes the room of two.
        while len(kept.pages) < math.ceil((reserved + max(wanted, 0)) / PAGE_FRAMES) and self._free:
            kept.pages.append(self._free.pop())
        kept.frames = max(min(wanted, len(kept.pages) * PAGE_FRAMES - reserved), utterance.kept_frames)
        return Keeping(utterance.kept_frames, kept.frames, tuple(kept.pages), kept.stand_ins)
