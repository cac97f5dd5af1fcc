"""The two networks as one `SpeakerModel`. A batch waits for the device twice, however many excerpts it has."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from whisper_trt.speakers.embedding import BANK_HOP, BANK_WINDOW, LENGTH_UNIT, CamPlusPlus, FilterBank
from whisper_trt.speakers.segmentation import VOICE_SETS, Segmentation
from whisper_trt.speakers.voices import (
    EMBEDDING_SIZE,
    EXCERPT_SAMPLES,
    EXCERPT_TICKS,
    FIRST_TICK_SAMPLE,
    SAME_VOICE,
    TICK_SAMPLES,
    TICK_SECONDS,
    Excerpt,
    LocalVoices,
    Vectors,
    unit,
)

GPU_BYTES = 2**30  # The weights, and the activations of the largest batch.

_CPU_BATCH, _GPU_BATCH = 4, 32
_GPU_PADDING = 8  # cuDNN plans each new shape, so a GPU's batches are multiples of this.
_MOST_EMBEDDED = 64  # Voices at once.
_LONGEST_ROWS = 3 * LENGTH_UNIT  # Of the filter bank, for one voice: 6 s.
_FEWEST_ROWS = 10  # Less than this is not a voice. One with less than this alone is embedded with its overlaps.
_FEWEST_TICKS_OF_PART, _PAUSE_TICKS = round(1.5 / TICK_SECONDS), round(0.3 / TICK_SECONDS)
_ROW_MIDDLES = np.arange(BANK_WINDOW // 2, EXCERPT_SAMPLES - BANK_WINDOW // 2 + 1, BANK_HOP)
_TICK_OF_ROW = ((_ROW_MIDDLES - FIRST_TICK_SAMPLE) // TICK_SAMPLES).clip(0, EXCERPT_TICKS - 1)
_TICK_STARTS = FIRST_TICK_SAMPLE + np.arange(EXCERPT_TICKS) * TICK_SAMPLES


class TorchSpeakerModel:
    """In float32 on any device."""

    def __init__(
        self, segmentation: Mapping[str, Tensor], embedding: Mapping[str, Tensor], device: torch.device, cudnn: bool
    ) -> None:
        self._device, self._cudnn, self._on_cpu = device, cudnn, device.type == "cpu"
        self.batch_size = _CPU_BATCH if self._on_cpu else _GPU_BATCH
        with self._running():
            self._segment, self._embed = Segmentation(segmentation, device), CamPlusPlus(embedding, device)
            self._bank = FilterBank(device)

    def find_voices(self, excerpts: Sequence[Excerpt]) -> list[LocalVoices]:
        padded = np.zeros((self._padded(len(excerpts)), EXCERPT_SAMPLES), np.float32)
        for row, excerpt in zip(padded, excerpts, strict=False):
            row.data[: len(excerpt.audio)] = (
                excerpt.audio.data
            )  # numpy would hand over the interpreter's lock for each.
        with self._running():
            audio = torch.from_numpy(padded).to(self._device)
            chosen, bank = self._segment(audio).argmax(dim=2), self._bank(audio).flatten(0, 1)
            activity = np.array(VOICE_SETS, bool)[chosen.cpu().numpy()[: len(excerpts)]]  # [excerpts, ticks, 3]
            activity &= (np.array([len(each.audio) for each in excerpts])[:, None] > _TICK_STARTS)[:, :, None]

            speaking = activity[:, _TICK_OF_ROW].transpose(0, 2, 1)  # [excerpts, 3, rows]
            alone = speaking & (speaking.sum(axis=1, keepdims=True) == 1)
            used = np.where(alone.sum(axis=2, keepdims=True) >= _FEWEST_ROWS, alone, speaking)
            # The first network may take someone in the context for the same voice, which would blur its embedding.
            contexts = np.array([each.context for each in excerpts])[:, None]
            new = used & (contexts <= _ROW_MIDDLES)[:, None]
            used = np.where(new.sum(axis=2, keepdims=True) >= LENGTH_UNIT, new, used)

            # It may also take two who speak in turn for one. So a long voice is embedded as two parts.
            before, is_long = _before_pause(padded[: len(excerpts)], activity)
            is_long &= contexts == 0
            activity = np.concatenate([activity, activity & before, activity & ~before], axis=2)
            early = before[:, _TICK_OF_ROW].transpose(0, 2, 1)
            used = np.concatenate([used, used & early, used & ~early], axis=1)
            present = used.sum(axis=2) >= _FEWEST_ROWS
            embedded = present & np.hstack([~is_long, is_long, is_long])
            embeddings = np.zeros((*embedded.shape, EMBEDDING_SIZE), np.float32)
            embeddings[embedded] = self._embeddings(bank, used[embedded], embedded.nonzero()[0])
        whole, first, second = np.split(embeddings, 3, axis=1)
        _, *weighted = np.split(embeddings * used.sum(axis=2, keepdims=True, dtype=np.float32), 3, axis=1)
        whole[is_long] = unit(np.add(*weighted))[is_long]
        is_two = is_long & ((first * second).sum(axis=2) < SAME_VOICE)
        kept = present & np.hstack([~is_two, is_two, is_two])
        return [LocalVoices(activity[index][:, own], embeddings[index, own]) for index, own in enumerate(kept)]

    def _embeddings(self, bank: Tensor, used: NDArray[np.bool_], excerpts: NDArray[np.intp]) -> Vectors:
        """`used` is [voices, rows]. Rows are repeated to fill a length, since zeros would move the embedding."""
        counts = used.sum(axis=1)
        rows = np.argsort(~used, axis=1, kind="stable") + excerpts[:, None] * used.shape[1]
        # A CPU's time goes on arithmetic, so short voices run apart. A GPU's goes on launching each pass.
        fitted = -(-counts // LENGTH_UNIT) * LENGTH_UNIT if self._on_cpu else np.full_like(counts, _LONGEST_ROWS)
        lengths, order, outputs = fitted.clip(max=_LONGEST_ROWS), [], []
        for length in sorted(set(lengths.tolist())):
            alike = np.flatnonzero(lengths == length)
            for voices in np.split(alike, range(_MOST_EMBEDDED, len(alike), _MOST_EMBEDDED)):
                filled = np.resize(voices, self._padded(len(voices)))
                count = counts[filled, None]
                places = (np.arange(length) + (count - length).clip(0) // 2) % count
                indices = torch.from_numpy(np.take_along_axis(rows[filled], places, axis=1)).to(self._device)
                outputs.append(self._embed(bank[indices])[: len(voices)])
                order += voices.tolist()
        if not outputs:
            return np.zeros((0, EMBEDDING_SIZE), np.float32)
        return unit(torch.cat(outputs).cpu().numpy()[np.argsort(order)])

    def _padded(self, count: int) -> int:
        return count if self._on_cpu else count + -count % _GPU_PADDING

    @contextmanager
    def _running(self) -> Iterator[None]:
        """The TensorRT back end is promised to work where cuDNN does not."""
        before = torch.backends.cudnn.enabled
        torch.backends.cudnn.enabled = before and self._cudnn
        try:
            with torch.no_grad():
                yield
        finally:
            torch.backends.cudnn.enabled = before


def _before_pause(audio: Vectors, activity: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The ticks before each voice's quietest moment that leaves enough of it on both sides, and whether it has one."""
    ticks = audio[:, FIRST_TICK_SAMPLE:][:, : EXCERPT_TICKS * TICK_SAMPLES].reshape(-1, EXCERPT_TICKS, TICK_SAMPLES)
    energy = np.pad(np.einsum("ets,ets->et", ticks, ticks), [(0, 0), (_PAUSE_TICKS // 2, (_PAUSE_TICKS - 1) // 2)])
    loudness = sliding_window_view(energy, _PAUSE_TICKS, axis=1).sum(axis=2, keepdims=True)
    so_far = (activity & (activity.sum(axis=2, keepdims=True) == 1)).cumsum(axis=1)
    is_allowed = np.minimum(so_far, so_far[:, -1:] - so_far) >= _FEWEST_TICKS_OF_PART
    pauses = np.where(is_allowed, loudness, np.inf).argmin(axis=1, keepdims=True)
    return np.arange(EXCERPT_TICKS)[:, None] < pauses, is_allowed.any(axis=1)
