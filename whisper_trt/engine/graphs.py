"""The runner for a GPU: each encoder batch and each decoder step is one CUDA graph replay."""

import bisect
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES
from whisper_trt.engine.folding import FULL_FRAMES
from whisper_trt.engine.packing import Keeping, Placed
from whisper_trt.engine.runner import Model, ModelRunner, Pass
from whisper_trt.errors import StartupError
from whisper_trt.kernels.state import Aligned, DecoderState, Hypothesis, Search, Start

# Steps are padded to one of these. Up to 64 rows, a step's time goes to reading weights whatever its size.
_ROW_BUCKETS = (16, 64, 128, 192, 320, 512, 768, 1024, 1344)
# Passes over folded windows are padded to one of these. TensorRT takes long to prepare each size, so it has fewer.
_PACKED_BUCKETS = (250, *range(375, 6001, 375))
_FEW_PACKED_BUCKETS = (250, 500, 750, 1125, 1500, 2250, 3000, 3750, 4500, 5250, 6000)
# The host stays this many decoder layers ahead, and at least two steps: enough that the GPU does not wait while the
# host waits for the interpreter, little enough that a new window is not kept long.
_LAYERS_AHEAD = 32


class GraphRunner(ModelRunner):
    def __init__(self, model: Model, state: DecoderState, encoder_batch: int, pages: int) -> None:
        super().__init__(model, state, encoder_batch, pages)
        # TensorRT cannot be captured on the default stream.
        self._stream = torch.cuda.Stream(state.device)
        # A stopped search no longer changes, so it is read here, past whatever is queued on the main stream.
        self._reading_stream = torch.cuda.Stream(state.device, priority=-1)
        self._launched: deque[torch.cuda.Event] = deque()
        self._most_launched = max(_LAYERS_AHEAD // state.dimensions.decoder_layers, 2)
        self._row_buckets = [rows for rows in _ROW_BUCKETS if rows < state.capacity.rows] + [state.capacity.rows]
        buckets = _PACKED_BUCKETS if model.encoder.name.startswith("torch") else _FEW_PACKED_BUCKETS
        self._packed_buckets = [rows for rows in buckets if rows <= self._most_packed_rows and model.folds]
        self._encoder_runs: dict[tuple[int, Pass], Callable[[], None]] = {}
        self._step_runs: dict[int, Callable[[], None]] = {}
        self.wait()
        self._prepare_all()

    def encode(self, windows: Sequence[Placed]) -> None:
        with torch.cuda.stream(self._stream):
            super().encode(windows)
            self._keep_pace()

    def step(self, rows_by_slot: list[tuple[int, int]]) -> None:
        with torch.cuda.stream(self._stream):
            super().step(rows_by_slot)
            self._keep_pace()

    def results(self, slots: list[int]) -> list[Hypothesis]:
        with torch.cuda.stream(self._reading_stream):
            return super().results(slots)

    def align(self, searches: list[Aligned]) -> list[list[int]]:
        with torch.cuda.stream(self._reading_stream):
            return super().align(searches)

    def _padded(self, rows: int) -> int:
        return self._packed_buckets[bisect.bisect_left(self._packed_buckets, rows)]

    def _run_encoder(self, rows: int, kind: Pass) -> None:
        self._encoder_runs[rows, kind]()

    def _run_step(self, rows: int) -> None:
        self._step_runs[self._row_buckets[bisect.bisect_left(self._row_buckets, rows)]]()

    def _keep_pace(self) -> None:
        self._launched.append(self._stream.record_event())
        if len(self._launched) > self._most_launched:
            self._launched.popleft().synchronize()

    def _prepare_all(self) -> None:
        state = self.state
        pool = torch.cuda.graph_pool_handle()  # The graphs never overlap, so they share their scratch memory.
        probe = Search(prompt=tuple(range(1000, 1008)), max_tokens=1, width=8)

        def reset_encoder() -> Tensor:
            return state.cross_cache[-1, 0].zero_()

        def reset_step() -> Tensor:
            state.begin([Start(0, probe, first_cell=0, ticket=0)])
            return state.top_logprobs[probe.first_rows - 1].zero_()

        with torch.cuda.stream(self._stream):
            noise = np.random.default_rng(0).normal(0, 0.05, WINDOW_SAMPLES).astype(np.float32)
            # Largest first, so that the smaller graphs fit in the memory that it took.
            passes = [(count * FULL_FRAMES, Pass.FULL) for count in range(1, self.limits.encoder_batch + 1)]
            kinds = (Pass.FOLDED, Pass.PARTIALS) if self.limits.keeps_frames else (Pass.FOLDED,)
            passes += itertools.product(self._packed_buckets, kinds)
            for rows, kind in sorted(passes, key=lambda each: -each[0]):
                whole = [Placed(slot, noise, folded=False) for slot in range(rows // FULL_FRAMES)]
                short = Placed(0, noise[:SAMPLE_RATE], True, Keeping(0, 0, ()) if kind is Pass.PARTIALS else None)
                self._upload(whole if kind is Pass.FULL else [short], rows)
                run = partial(ModelRunner._run_encoder, self, rows, kind)
                self._encoder_runs[rows, kind] = self._prepare(run, reset_encoder, pool, f"encoder at {rows} rows")
            state.lay_out([(0, probe.first_rows)])
            for rows in self._row_buckets[::-1]:
                run = partial(ModelRunner._run_step, self, rows)
                self._step_runs[rows] = self._prepare(run, reset_step, pool, f"decoder at {rows} rows")
        self.wait()
        torch.cuda.empty_cache()

    def _prepare(
        self, run: Callable[[], None], reset: Callable[[], Tensor], pool: torch.cuda._POOL_HANDLE, what: str
    ) -> Callable[[], None]:
        """Warms `run` up and captures it. `reset` restores its inputs and returns its output, zeroed."""
        output = reset()
        run()
        if not self.plugins.capturable:
            return run
        expected = output.float().clone()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"):
            run()
        reset()
        graph.replay()
        if not (output.float() - expected).norm() <= 0.02 * expected.norm():
            cause = "differs from a direct run when replayed as a CUDA graph"
            raise StartupError(
                f"The {what} {cause if expected.isfinite().all() else 'gives values that are not numbers'} "
                f"(encoder: {self.encoder.name}, decoder: {self.decoder.name}). Try the other --backend, or update "
                "the NVIDIA driver."
            )
        return graph.replay
