"""Runs encoder batches and decoder steps as they are asked for. `graphs.py` adds what makes that fast on a GPU."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from whisper_trt.audio.mel import LogMel
from whisper_trt.audio.samples import WINDOW_SAMPLES, Samples
from whisper_trt.engine.backend import Decoder, Encoder
from whisper_trt.engine.scheduler import Limits
from whisper_trt.kernels.alignment import alignment_weights
from whisper_trt.kernels.plugins import Plugins
from whisper_trt.kernels.state import DecoderState, Hypothesis, Search, upload

_SILENCE = np.zeros(WINDOW_SAMPLES, np.float32).data


class ModelRunner:
    def __init__(
        self, encoder: Encoder, decoder: Decoder, plugins: Plugins, state: DecoderState, encoder_batch: int
    ) -> None:
        self.encoder, self.decoder, self.plugins, self.state = encoder, decoder, plugins, state
        self.limits = Limits(state.capacity, state.dimensions.text_positions, encoder_batch, encoder_batch)
        self._log_mel = LogMel(state.dimensions.mel_bins, state.device)
        self._audio = torch.zeros(encoder_batch, WINDOW_SAMPLES, device=state.device)
        self._audio_slots = torch.zeros(encoder_batch, dtype=torch.int32, device=state.device)
        self._audio_lengths = torch.full_like(self._audio_slots, WINDOW_SAMPLES)
        self._layout: list[tuple[int, int]] = []
        self._tickets = itertools.count()
        self._awaited_tickets = np.full(state.capacity.slots, -1, np.int32)
        self._stopped_tickets = torch.zeros(state.capacity.slots, dtype=torch.int32, pin_memory=self._audio.is_cuda)
        self._stopped_tickets_view = self._stopped_tickets.numpy()

    def encode(self, slots: Sequence[int], windows: Sequence[Samples]) -> None:
        """Batches come in powers of two, so that a few shapes cover every count with no padding."""
        done = 0
        while done < len(windows):
            count = 1 << (len(windows) - done).bit_length() - 1
            self._upload_audio(windows[done : done + count])
            upload(self._audio_slots[:count], np.array(slots[done : done + count]))
            upload(self._audio_lengths[:count], np.array([len(window) for window in windows[done : done + count]]))
            self._run_encoder(count)
            done += count

    def begin(self, slot: int, search: Search, first_cell: int) -> None:
        ticket = self._awaited_tickets[slot] = next(self._tickets) % 2**30 + 1
        self.state.begin(slot, search, first_cell, ticket)

    def step(self, rows_by_slot: list[tuple[int, int]]) -> None:
        if rows_by_slot != self._layout:
            self.state.lay_out(rows_by_slot)
            self._layout = rows_by_slot
        self._run_step(sum(rows for _, rows in rows_by_slot))

    def take_stopped(self) -> list[int]:
        """The slots whose searches the device has reported as stopped, each once. Does not wait for the device."""
        slots = (self._stopped_tickets_view == self._awaited_tickets).nonzero()[0]
        self._awaited_tickets[slots] = -1
        return slots.tolist()

    def result(self, slot: int) -> Hypothesis:
        return self.state.result(slot)

    def first_tokens(self, slot: int) -> dict[int, float]:
        return self.state.first_tokens(slot)

    def alignment(self, slot: int, positions: list[int], frames: int) -> NDArray[np.float32]:
        return alignment_weights(self.state, slot, positions, frames).cpu().numpy()

    def wait(self) -> None:
        """Until the device has done all that it was asked."""
        if self._audio.is_cuda:
            torch.cuda.synchronize(self.state.device)

    def _upload_audio(self, windows: Sequence[Samples]) -> None:
        """In one copy, staged through memoryviews: each call into torch or numpy can lose the interpreter's lock."""
        longest = max(1, *map(len, windows))
        staged = torch.empty(len(windows), longest, pin_memory=self._audio.is_cuda)
        for row, window in zip(staged.numpy(), windows, strict=True):
            row.data[: len(window)] = np.ascontiguousarray(window, np.float32).data
            row.data[len(window) :] = _SILENCE[len(window) : longest]
        self._audio[: len(windows), :longest].copy_(staged, non_blocking=True)
        self._audio[: len(windows), longest:].zero_()

    def _run_encoder(self, windows: int) -> None:
        lengths = self._audio_lengths[:windows] if self.state.dimensions.pads_with_zeros else None
        encoded = self.encoder.encode(self._log_mel(self._audio[:windows], lengths).to(self.state.hidden.dtype))
        for layer in range(self.state.dimensions.decoder_layers):
            keys_values = self.encoder.project_cross(layer, encoded)
            self.plugins.store_cross(self.state, layer, self._audio_slots[:windows], keys_values)

    def _run_step(self, rows: int) -> None:
        state, decoder, plugins = self.state, self.decoder, self.plugins
        hidden = plugins.embed(state, decoder.embeddings, decoder.positions, rows)
        hidden, projected = decoder.run_stage(0, hidden, None)
        for layer in range(state.dimensions.decoder_layers):
            hidden, queries = decoder.run_stage(2 * layer + 1, hidden, plugins.self_attention(state, layer, projected))
            hidden, projected = decoder.run_stage(2 * layer + 2, hidden, plugins.cross_attention(state, layer, queries))
        plugins.score_rows(state, projected)
        plugins.update_beams(state, rows)
        self._stopped_tickets.copy_(state.stopped_tickets, non_blocking=True)
