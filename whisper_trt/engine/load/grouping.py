"""Finds a checkpoint's groups of padding frames, and keeps them in the cache."""

import json
import logging
import os
from dataclasses import asdict

import torch
from torch import Tensor

from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.engine.backends.interface import Encoder
from whisper_trt.engine.encoding import EncoderPass
from whisper_trt.engine.folding import (
    FIRST_GROUPED,
    FULL_FRAMES,
    GROUPS,
    LIGHT_GROUPS,
    Folds,
    Groups,
    find_groups,
    squared_distances,
)
from whisper_trt.engine.load.warm_up import SENTENCE
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.options import cache_folder

logger = logging.getLogger(__name__)

_METHOD_VERSION = 2
_COUNTS = GROUPS, LIGHT_GROUPS


def load_folds(checkpoint: Checkpoint, encoder: Encoder, encoder_pass: EncoderPass) -> Folds:
    path = cache_folder() / "groups" / f"{checkpoint.weights_hash[:16]}-{_METHOD_VERSION}.json"
    try:
        stored = json.loads(path.read_text())
        folds = Folds(*(Groups(**{name: tuple(map(int, each)) for name, each in groups.items()}) for groups in stored))
        if all(map(_is_whole, folds, _COUNTS)):
            return folds
    except (OSError, ValueError, TypeError, AttributeError):
        pass  # It is missing or damaged, and takes one encoder pass to make again.
    distances = _distances(encoder, encoder_pass)
    folds = Folds(*(find_groups(distances, count) for count in _COUNTS))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_text(json.dumps(list(map(asdict, folds))))
        unfinished.replace(path)
    except OSError as error:
        logger.info("The groups for folded windows cannot be cached (%s), so each start finds them again.", error)
    return folds


def _is_whole(groups: Groups, count: int) -> bool:
    in_range = set(groups.labels) == set(range(count)) and set(groups.medoids) <= set(range(FULL_FRAMES))
    return in_range and (len(groups.medoids), len(groups.labels)) == (count, FULL_FRAMES - FIRST_GROUPED)


@torch.no_grad()
def _distances(encoder: Encoder, encoder_pass: EncoderPass) -> Tensor:
    """After 1 s of speech, each frame is described by its keys and values in every layer, and by its output."""
    total = torch.zeros(())

    def attend(layer: int, projected: Tensor) -> Tensor:
        nonlocal total
        _, keys, values = projected.chunk(3, dim=1)
        total = total + squared_distances(keys) + squared_distances(values)
        return encoder_pass.attend_in_full_windows(encoder, projected)

    speech = read_audio(SENTENCE)[: FIRST_GROUPED * FRAME_SAMPLES]  # Groups found on silence fit less well.
    encoded = encoder_pass.run(encoder, *encoder_pass.lay_out(speech), attend)
    return total + squared_distances(encoded)
