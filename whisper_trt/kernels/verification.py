"""Runs each Triton kernel beside its reference, on the same made-up searches, and compares all that they write."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.kept import Pool
from whisper_trt.kernels.plugins import Plugins, gpu_plugins, reference_plugins
from whisper_trt.kernels.reference.fp8 import FP8, RowScaled
from whisper_trt.kernels.state import Capacity, DecoderState, Search, Start, Vocabulary
from whisper_trt.kernels.term_tree import NODE_BYTES, term_tree
from whisper_trt.model.checkpoint import Dimensions
from whisper_trt.model.layers import Linear, Norm, padded_vocabulary

logger = logging.getLogger(__name__)

# The tensors of the state that each plugin writes.
_WRITTEN = {
    "embed": ("rows", "hidden", "history"),
    "self_attention": ("attended", "self_cache"),
    "store_cross": ("cross_cache", "cross_lengths", "cross_biases"),
    "cross_attention": ("attended", "alignment_queries"),
    "score_rows": ("top_tokens", "top_logprobs", "end_logprobs", "records"),
    "boost_terms": ("top_tokens", "top_logprobs", "top_bonuses", "top_nodes", "top_at_risk", "end_bonuses"),
    "restore_cross": ("cross_cache", "cross_biases"),
    "update_beams": ("records", "history", "stopped_tickets"),
}
_STARTUP_SEARCHES = (
    # A rare script. Without Latin, the beams would be chosen among unlikely tokens, whose logits can be equal.
    Search(prompt=(1, 2, 3), max_tokens=3, rules=fields.TIMESTAMPED_TEXT, width=5, banned_scripts=4),
    Search(prompt=tuple(range(17)), max_tokens=4, start_position=2, draft=(7,)),
    Search(prompt=(4,), max_tokens=2, temperature=0.5, seed=1, focus=(2, 7, 9)),
    Search(prompt=(5, 6), max_tokens=3, rules=fields.GIVEN_TEXT, draft=(1000, 7), focus=(0, 0, 9)),
)
# With nothing beside it, its keys are split as finely as they ever are on this GPU.
_LONE_SEARCH = Search(prompt=tuple(range(17)), max_tokens=2, min_tokens=2)


def verified_plugins(
    dimensions: Dimensions, vocabulary: Vocabulary, cross_dtype: torch.dtype, kept_dtype: torch.dtype = torch.float16
) -> Plugins:
    """The Triton kernels, except that any which fails on this GPU gives way to its reference, with a warning."""
    searches = (*_STARTUP_SEARCHES, search_with_terms(vocabulary))
    comparison = Comparison(dimensions, vocabulary, searches, torch.float16, cross_dtype)
    comparison.state.split_programs = 0  # Whatever the GPU's size, these searches take their keys whole.
    comparison.run_searches()
    alone = Comparison(dimensions, vocabulary, [_LONE_SEARCH], torch.float16, cross_dtype)
    alone.run_searches()
    comparison.failures |= alone.failures
    comparison.run_norms(fp8=FP8 in (cross_dtype, kept_dtype))
    comparison.run_projections()
    comparison.run_packed_attention(kept_dtype)
    comparison.run_kept_frames(kept_dtype)
    comparison.run_alignment()
    for name, reason in comparison.failures.items():
        logger.warning(
            "The %s kernel fails on this GPU (%s). Its plain torch reference runs instead, without CUDA graphs, "
            "which is much slower. Upgrading torch and triton together may cure it.",
            name,
            reason,
        )
    replacements = {name: getattr(comparison.references, name) for name in comparison.failures}
    return replace(comparison.kernels, **replacements, capturable=not replacements)


def search_with_terms(vocabulary: Vocabulary, width: int = 3, max_tokens: int = 4) -> Search:
    """Its terms are made of the tokens that a comparison finds likely, and of so many others as fill several blocks."""
    likely, endings = _likely_text(vocabulary).tolist()[1:-1], (fields.ENDS_WITH_WORD, fields.ENDS_ANYWHERE)
    terms = [
        ((first, *likely[index % 5 :: 5][: index % 3]), 1.0 + index / 8, endings[index % 2])
        for index, first in enumerate(likely)
    ]
    terms += [((token, 9), 0.5, fields.ENDS_WITH_WORD) for token in range(1000, 1300) if token not in likely]
    return Search(prompt=(1, 2), max_tokens=max_tokens, width=width, terms=term_tree(terms))


def _likely_text(vocabulary: Vocabulary) -> Tensor:
    return torch.linspace(7, vocabulary.end, 16).long()


class Comparison:
    """Each kernel starts from its reference's state, so one that fails does not make the others fail."""

    def __init__(
        self,
        dimensions: Dimensions,
        vocabulary: Vocabulary,
        searches: Sequence[Search],
        dtype: torch.dtype,
        cross_dtype: torch.dtype,
        seed: int = 0,
    ) -> None:
        self.kernels, self.references = gpu_plugins(), reference_plugins()
        self.failures: dict[str, str] = {}
        self._searches, self._dtype = searches, dtype
        self._generator = torch.Generator(vocabulary.flags.device).manual_seed(seed)
        rows = sum(max(search.first_rows, search.width) for search in searches) + 1
        capacity = Capacity(len(searches), rows, sum(search.cells for search in searches), sum(map(_nodes, searches)))
        self.state, self._twin = (
            DecoderState(replace(dimensions, decoder_layers=1), vocabulary, [(0, 1)], capacity, dtype, cross_dtype)
            for _ in range(2)
        )
        for unwritten in (
            self.state.cross_cache,
            self.state.self_cache,
            self.state.alignment_queries,
            self.state.term_nodes,
        ):
            unwritten.zero_()

    def run_searches(self, adjust_logits: Callable[[Tensor], None] | None = None) -> None:
        state, dimensions = self.state, self.state.dimensions
        slots = list(enumerate(self._searches))[::-1]  # Rows need not come in the order of their slots.
        # The first slot's window is whole, and the others are folded, each shorter than the last.
        frames = self._frames([*((slot, dimensions.audio_positions // (1 + slot**3)) for slot, _ in slots), (-1, 3)])
        self._compare("store_cross", 0, frames, self._random(len(frames), 2 * dimensions.width))
        for slot, search in slots:
            earlier = self._searches[:slot]
            state.begin([Start(slot, search, sum(each.cells for each in earlier), slot + 1, sum(map(_nodes, earlier)))])
        embeddings = self._random(dimensions.vocabulary, dimensions.width)
        positions = self._random(dimensions.text_positions, dimensions.width)
        layout = [(slot, search.first_rows) for slot, search in slots]
        while not state.stopped_tickets.all():
            state.lay_out(layout)
            rows = sum(count for _, count in layout) + 1  # With one row of padding.
            self._compare("embed", embeddings, positions, rows)
            self._compare("self_attention", 0, self._random(rows, 3 * dimensions.width))
            self._compare("cross_attention", 0, self._random(rows, dimensions.width) * 3)
            logits = self._logits(rows)
            if adjust_logits:
                adjust_logits(logits)
            self._compare("score_rows", logits)
            self._compare("boost_terms", logits)
            self._compare("update_beams", rows)
            layout = [(slot, search.later_rows) for slot, search in slots]

    def run_packed_attention(self, kept_dtype: torch.dtype, lengths: Sequence[int] = (150, 7, 1, 70, 90)) -> None:
        """Every other window has kept frames."""
        dimensions, frames = self.state.dimensions, self._frames(list(enumerate(lengths)))
        projected = self._random(len(frames), 3 * dimensions.width)
        for pool, table in self._kept(
            frames, [(70, 0, 64, 0, 1)[slot % 5] for slot in range(len(lengths))], kept_dtype
        ):
            self._compare_plain("packed_attention", projected, frames, dimensions.encoder_heads, pool, table)

    def run_kept_frames(self, kept_dtype: torch.dtype) -> None:
        width, slots = self.state.dimensions.width, self.state.capacity.slots
        frames = self._frames([(slot, 9) for slot in range(slots)])
        for pool, table in self._kept(frames, [(70, 0, 3)[slot % 3] for slot in range(slots)], kept_dtype):
            self._compare("store_cross", 0, frames, self._random(len(frames), 2 * width))
            self._compare("restore_cross", 0, pool, table)
        frames[2:7, fields.FRAME_KEEP_AT] = torch.arange(62, 67)
        for keys_values in (self._random(len(frames), 3 * width)[:, width:], self._random(len(frames), 2 * width)):
            self._compare_plain("keep_frames", pool.keys_values, frames, keys_values * 200)  # Beyond FP8's range.

    def run_alignment(self, rows: int = 6) -> None:
        most = self.state.dimensions.audio_positions
        weights = (self._random(2, rows, most - 3).float() * 64).round() / 64  # So that every sum is exact.
        self._compare_plain("sum_medians", weights)
        self._compare_plain("warp_time", weights[0], most)

    def run_norms(self, fp8: bool) -> None:
        width = self.state.dimensions.width
        hidden, branch = self._random(2, 3, width)
        norm = Norm(self._random(width), self._random(width))
        for added in (branch, None):
            self._compare_plain("add_norm", hidden, added, norm)
        if fp8:
            scaled = RowScaled(branch, self._random(3).float(), self._random(width))
            for any_added, dtype in ((None, FP8), (branch, FP8), (scaled, FP8), (scaled, self._dtype)):
                self._compare_plain("fp8_add_norm", hidden, any_added, norm, dtype)
            self._compare_plain("fp8_gelu", self._random(3, 4 * width))

    def run_projections(self, rows: int = 16) -> None:
        width = self.state.dimensions.width
        for outputs in (width, 3 * width):
            layer = Linear(self._random(outputs, width) / width**0.5, self._random(outputs))
            self._compare_plain("project", self._random(rows, width), layer)

    def _random(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.state.device, dtype=self._dtype)

    def _frames(self, windows: Sequence[tuple[int, int]]) -> Tensor:
        """The table of an encoder pass, from each window's slot and length."""
        slots, lengths = torch.tensor(windows, device=self.state.device).T
        frames = torch.zeros(int(lengths.sum()), fields.FRAME_SIZE, dtype=torch.int32, device=self.state.device)
        ends = lengths.cumsum(0)
        for column, values in {
            fields.FRAME_SLOT: slots,
            fields.FRAME_FIRST: ends - lengths,
            fields.FRAME_END: ends,
        }.items():
            frames[:, column] = values.repeat_interleave(lengths)
        frames[:, fields.FRAME_KEEP_AT] = -1
        frames.view(torch.float32)[:, fields.FRAME_BIAS] = self._random(len(frames)).abs()
        return frames

    def _kept(self, frames: Tensor, counts: Sequence[int], dtype: torch.dtype) -> Iterator[tuple[Pool, Tensor]]:
        """Pools of frames and of pairs, and a table that gives each slot this many rows, in pages out of order."""
        table, slots = torch.zeros(len(counts), fields.PAGE_TABLE_SIZE, dtype=torch.int32), len(counts)
        table[:, :4] = torch.tensor(
            [(count, slots + slot, slot, 2 * slots + slot) for slot, count in enumerate(counts)]
        )
        table = table.to(self.state.device)
        frames[:, fields.FRAME_KEPT] = table[frames[:, fields.FRAME_SLOT], fields.PAGE_TABLE_KEPT]
        for rows in (fields.PAGE_FRAMES, fields.PAGE_FRAMES // 2):
            keys_values = self._random(3 * slots, rows, 2 * self.state.dimensions.width).to(dtype)
            yield Pool(keys_values, self._random(3 * slots, rows).abs().float()), table

    def _logits(self, rows: int) -> Tensor:
        """The likely tokens have distinct logits, because the order of equals is not defined."""
        vocabulary, device = self.state.vocabulary, self.state.device
        logits = self._random(rows, padded_vocabulary(len(vocabulary.flags))) - 8
        text = _likely_text(vocabulary)
        timestamps = torch.cat([torch.arange(8) * 5, torch.linspace(60, 1500, 8).long()]) + vocabulary.first_timestamp
        likely = torch.cat([text, timestamps, torch.tensor([vocabulary.no_speech])]).to(device)
        order = torch.rand(rows, len(likely), generator=self._generator, device=device).argsort(dim=1)
        logits[:, likely] = (order * 0.3).to(self._dtype) + self._random(rows, len(likely)).clamp(-1, 1) * 0.1
        return logits

    def _compare(self, name: str, *arguments: Any) -> None:
        for attribute, tensor in vars(self.state).items():
            if isinstance(tensor, Tensor):
                getattr(self._twin, attribute).copy_(tensor)
        getattr(self.references, name)(self.state, *arguments)

        def run_kernel() -> list[Tensor]:
            getattr(self.kernels, name)(self._twin, *arguments)
            return _written(self._twin, name)

        self._expect(name, run_kernel, _written(self.state, name))

    def _compare_plain(self, name: str, changed_in_place: Tensor, *arguments: Any) -> None:
        def run(plugins: Plugins) -> list[Tensor]:
            own_copy = changed_in_place.clone()
            result = getattr(plugins, name)(own_copy, *arguments)
            return [own_copy, *(result if isinstance(result, tuple) else [] if result is None else [result])]

        self._expect(name, lambda: run(self.kernels), run(self.references))

    def _expect(self, name: str, run_kernel: Callable[[], list[Tensor]], expected: list[Tensor]) -> None:
        if name in self.failures:
            return
        try:
            for found, wanted in zip(run_kernel(), expected, strict=True):
                if wanted.is_floating_point():
                    tolerance = max(2 * torch.finfo(wanted.dtype).eps, 1e-2 if self._dtype == torch.float16 else 1e-4)
                    torch.testing.assert_close(found.float(), wanted.float(), rtol=tolerance, atol=tolerance)
                else:
                    torch.testing.assert_close(found, wanted)
        except Exception as error:  # Triton's compiler and its launcher raise many unrelated types.
            self.failures[name] = f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"


def _nodes(search: Search) -> int:
    return len(search.terms) // NODE_BYTES


def _written(state: DecoderState, name: str) -> list[Tensor]:
    """Tables of mixed types come apart, so that their integers are compared exactly and their floats closely."""
    parts = []
    for attribute in _WRITTEN[name]:
        tensor = getattr(state, attribute)
        if attribute == "records":
            parts += [tensor[:, : fields.TEMPERATURE], state.float_records[:, fields.TEMPERATURE :]]
        elif attribute == "history":
            parts += [tensor[:, :, : fields.LOGPROBS], tensor[:, :, fields.LOGPROBS].view(torch.float32)]
        elif attribute == "top_tokens":
            parts.append(tensor * state.top_logprobs.isfinite())
        else:
            parts.append(tensor)
    return parts
