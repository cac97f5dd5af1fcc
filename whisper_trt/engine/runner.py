"""Runs encoder batches and decoder steps as they are asked for. `graphs.py` adds what makes that fast on a GPU."""

import bisect
import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import torch
from torch import Tensor

from whisper_trt.audio.samples import WINDOW_SAMPLES
from whisper_trt.engine.backends.interface import Decoder, Encoder
from whisper_trt.engine.encoding import EncoderPass
from whisper_trt.engine.folding import FULL_FRAMES, Folds
from whisper_trt.engine.packing import MARGINS, Packer, Placed, sample_count, write_samples
from whisper_trt.engine.scheduling.scheduler import Limits
from whisper_trt.kernels import fields
from whisper_trt.kernels.alignment import token_frames
from whisper_trt.kernels.kept import KeptFrames
from whisper_trt.kernels.plugins import Plugins
from whisper_trt.kernels.state import Aligned, DecoderState, Hypothesis, Search, Start, upload

_MOST_PACKED_ROWS = 6000  # More would make the products no faster, and need more graphs.
_ROW_MULTIPLE = 32  # A CPU's library prepares its products anew for each number of rows.


@dataclass(frozen=True)
class Model:
    encoder_pass: EncoderPass
    encoder: Encoder
    decoder: Decoder
    plugins: Plugins
    folds: Folds | None  # None runs every window in full.
    partials_encoder: Encoder | None = None  # If partials that keep frames have another,
    kept_dtype: torch.dtype | None = None  # and if those are kept in another type than the model's.


class Pass(Enum):
    """What an encoder pass holds."""

    FULL = auto()
    FOLDED = auto()
    PARTIALS = auto()  # That keep their frames.


class ModelRunner:
    def __init__(self, model: Model, state: DecoderState, encoder_batch: int, pages: int = 0) -> None:
        self.encoder, self.decoder, self.plugins, self.state = model.encoder, model.decoder, model.plugins, state
        positions, folds, slots = state.dimensions.text_positions, model.folds is not None, state.capacity.slots
        light = state.dimensions.traits.light_partials
        self.limits = Limits(state.capacity, positions, encoder_batch, encoder_batch, folds, folds, light, pages)
        self._encoder_pass, self._packer = model.encoder_pass, Packer(model.folds, slots, light)
        self._kept = KeptFrames(state.dimensions, slots, pages, model.kept_dtype or state.hidden.dtype, state.device)
        self._partials_encoder = model.partials_encoder or model.encoder
        self._most_packed_rows = min(encoder_batch * FULL_FRAMES, _MOST_PACKED_ROWS)
        self._samples = torch.zeros(encoder_batch * (WINDOW_SAMPLES + MARGINS), device=state.device)
        self._frames = torch.zeros(
            encoder_batch * FULL_FRAMES, fields.FRAME_SIZE, dtype=torch.int32, device=state.device
        )
        self._pairs = torch.zeros_like(self._frames)
        self._layout: list[tuple[int, int]] = []
        self._starts: list[Start] = []  # They go to the device together, with the next step.
        self._tickets = itertools.count()
        self._awaited_tickets = np.full(state.capacity.slots, -1, np.int32)
        self._stopped_tickets = torch.zeros(state.capacity.slots, dtype=torch.int32, pin_memory=self._samples.is_cuda)
        self._stopped_tickets_view = self._stopped_tickets.numpy()

    def encode(self, windows: Sequence[Placed]) -> None:
        """One pass for the full windows, and as few as hold the folded ones, and the partials."""
        if full := [window for window in windows if not window.folded]:
            self._upload(full, len(full) * FULL_FRAMES)
            self._run_encoder(len(full) * FULL_FRAMES, Pass.FULL)
        for kind in (Pass.FOLDED, Pass.PARTIALS):
            own = [window for window in windows if window.folded and bool(window.keeping) == (kind is Pass.PARTIALS)]
            totals, first = [0, *itertools.accumulate(map(self._packer.rows, own))], 0
            while first < len(own):
                end = bisect.bisect_right(totals, totals[first] + self._most_packed_rows) - 1
                self._upload(own[first:end], rows := self._padded(totals[end] - totals[first]))
                self._run_encoder(rows, kind)
                first = end

    def begin(self, slot: int, search: Search, first_cell: int, first_node: int = 0) -> None:
        ticket = self._awaited_tickets[slot] = next(self._tickets) % 2**30 + 1
        self._starts.append(Start(slot, search, first_cell, ticket, first_node))

    def step(self, rows_by_slot: list[tuple[int, int]]) -> None:
        if self._starts:
            self.state.begin(self._starts)
            self._starts = []
        if rows_by_slot != self._layout:
            self.state.lay_out(rows_by_slot)
            self._layout = rows_by_slot
        # On a CPU, it saves a part of what each of a step's many small operations costs.
        with nullcontext() if self._samples.is_cuda else torch.inference_mode():
            self._run_step(sum(rows for _, rows in rows_by_slot))

    def take_stopped(self) -> list[int]:
        """The slots whose searches the device has reported as stopped, each once. Does not wait for the device."""
        slots = (self._stopped_tickets_view == self._awaited_tickets).nonzero()[0]
        self._awaited_tickets[slots] = -1
        return slots.tolist()

    def results(self, slots: list[int]) -> list[Hypothesis]:
        return self.state.results(slots)

    def align(self, searches: list[Aligned]) -> list[list[int]]:
        """For each, the frame at which each position begins. They come back in one copy."""
        frames = iter(torch.cat([token_frames(self.state, self.plugins, each) for each in searches]).tolist())
        return [list(itertools.islice(frames, len(each.positions))) for each in searches]

    def wait(self) -> None:
        """Until the device has done all that it was asked."""
        if self._samples.is_cuda:
            torch.cuda.synchronize(self.state.device)

    def _padded(self, rows: int) -> int:
        return min(rows + -rows % _ROW_MULTIPLE, self._most_packed_rows)

    def _upload(self, windows: Sequence[Placed], rows: int) -> None:
        staged = torch.empty(sample_count(windows), pin_memory=self._samples.is_cuda)
        write_samples(windows, staged.numpy())
        self._samples[: len(staged)].copy_(staged, non_blocking=True)
        frames, pages = self._packer.tables(windows, rows)
        upload(self._frames[:rows], frames)
        if windows[0].keeping:
            upload(self._kept.table, pages)
            if self.limits.light_partials:
                upload(self._pairs[:rows], self._packer.pair_table(windows, rows, pages))

    def _run_encoder(self, rows: int, kind: Pass) -> None:
        frames, kept = self._frames[:rows], self._kept if kind is Pass.PARTIALS else None
        pairs = self._pairs[:rows] if kept and self.limits.light_partials else None
        encoder, last = self._partials_encoder if kept else self.encoder, frames if pairs is None else pairs
        heads, width = self.state.dimensions.encoder_heads, self.state.dimensions.width

        def attend(layer: int, projected: Tensor) -> Tensor:
            pool, own = self._kept.encoder[layer], frames if layer < self._kept.first_paired_layer else last
            if kept:
                self.plugins.keep_frames(pool.keys_values, own, projected[:, width:])
            return self.plugins.packed_attention(projected, own, heads, pool, self._kept.table)

        if kept:
            kept.note_biases(kept.encoder[0], frames)
            kept.note_biases(kept.cross[0], last)
        packed = None if kind is Pass.FULL else attend
        encoded = self._encoder_pass.run(encoder, self._samples, frames, packed, kept, pairs)
        for layer in range(self.state.dimensions.decoder_layers):
            keys_values = encoder.project_cross(layer, encoded)
            self.plugins.store_cross(self.state, layer, last, keys_values)
            if kept:
                self.plugins.restore_cross(self.state, layer, kept.cross[layer], kept.table)
                self.plugins.keep_frames(kept.cross[layer].keys_values, last, keys_values)

    def _run_step(self, rows: int) -> None:
        state, decoder, plugins = self.state, self.decoder, self.plugins
        hidden = plugins.embed(state, decoder.embeddings, decoder.positions, rows)
        hidden, projected = decoder.run_stage(0, hidden, None)
        for layer in range(state.dimensions.decoder_layers):
            hidden, queries = decoder.run_stage(2 * layer + 1, hidden, plugins.self_attention(state, layer, projected))
            hidden, projected = decoder.run_stage(2 * layer + 2, hidden, plugins.cross_attention(state, layer, queries))
        plugins.score_rows(state, projected)
        plugins.boost_terms(state, projected)
        plugins.update_beams(state, rows)
        self._stopped_tickets.copy_(state.stopped_tickets, non_blocking=True)
