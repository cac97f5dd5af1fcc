"""The device memory that the plugins share: caches, searches, and the layout of the next step.

A window holds a *slot* while it is decoded. A step runs *rows*: on a search's first step one for each token of its
prompt and draft, afterwards one for each beam. Each token's self-attention key and value lie in a *cell*.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.model.checkpoint import Dimensions
from whisper_trt.model.tokenizer import Tokenizer

_FEWEST_KEYS_IN_SPLIT = 1500 // fields.MAX_KEY_SPLITS


@dataclass(frozen=True)
class Capacity:
    slots: int
    rows: int
    cells: int
    term_nodes: int = 2**22

    def groups(self, rows: int) -> int:
        """The most row groups that a step of this many rows can have."""
        return min(rows, self.slots + rows // fields.GROUP_ROWS)


@dataclass(frozen=True)
class Search:
    """One decoding of a window."""

    prompt: tuple[int, ...]
    max_tokens: int
    rules: int = fields.TEXT
    start_position: int = 0
    draft: tuple[int, ...] = ()  # A guess at the result, verified in one step. Only for width 1.
    width: int = 1
    patience: float = 1.0
    length_penalty: float = 1.0
    temperature: float = 0.0  # Only for width 1.
    seed: int = 0
    min_tokens: int = 0
    cut_loops: bool = True
    # To hear one part of the audio: the frames where that part starts, where it ends, and where the padding starts.
    focus: tuple[int, int, int] = (0, 0, 0)
    terms: bytes = b""  # A `term_tree`. Only for a beam search of plain text.
    banned_scripts: int = 0

    @property
    def first_rows(self) -> int:
        return len(self.prompt) + len(self.draft)

    @property
    def later_rows(self) -> int:
        """A search for one token has stopped by then, but keeps a row until the host hears of it."""
        return self.width if self.max_tokens > 1 else 1

    @property
    def cells(self) -> int:
        """The beams share the prompt's cells."""
        return len(self.prompt) + self.max_tokens * self.width


class Start(NamedTuple):
    slot: int
    search: Search
    first_cell: int
    ticket: int
    first_node: int = 0  # For its terms.


class Aligned(NamedTuple):
    """What to align of a finished search."""

    slot: int
    positions: range  # Those that predicted its tokens.
    first_frame: int
    frames: int  # That hold audio.


@dataclass(frozen=True)
class Hypothesis:
    tokens: tuple[int, ...]  # Without the prompt and without <|endoftext|>.
    logprobs: tuple[float, ...]
    score: float  # The sum of the log-probabilities, that of <|endoftext|> included.
    ending: int
    no_speech_prob: float
    # From a search for the language: the likeliest tokens, with their log-probabilities.
    candidates: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Vocabulary:
    """What the logit rules know about tokens."""

    flags: Tensor  # [vocabulary], int32
    end: int
    no_speech: int
    first_timestamp: int
    latest_first_timestamp: int

    @classmethod
    def of(cls, tokenizer: Tokenizer, size: int, device: torch.device) -> "Vocabulary":
        flags = torch.zeros(size, dtype=torch.int32)
        flags[: tokenizer.end] = torch.tensor(tokenizer.scripts) * fields.FIRST_SCRIPT
        flags[list(tokenizer.suppressed)] |= fields.SUPPRESSED
        flags[list(tokenizer.suppressed_at_first)] |= fields.SUPPRESSED_AT_FIRST
        flags[list(tokenizer.languages.values())] |= fields.NAMES_LANGUAGE
        flags[list(tokenizer.continuing_words)] |= fields.CONTINUES_WORD
        timestamps = tokenizer.first_timestamp, tokenizer.latest_first_timestamp
        return cls(flags.to(device), tokenizer.end, tokenizer.no_speech, *timestamps)


def upload(destination: Tensor, source: np.ndarray) -> None:
    """Queues a copy behind the device's work, without waiting for that work."""
    staged = torch.empty(source.shape, dtype=destination.dtype, pin_memory=destination.is_cuda)
    staged.numpy()[...] = source
    destination.copy_(staged, non_blocking=True)


class DecoderState:
    def __init__(
        self,
        dimensions: Dimensions,
        vocabulary: Vocabulary,
        alignment_heads: Sequence[tuple[int, int]],
        capacity: Capacity,
        dtype: torch.dtype,
        cross_dtype: torch.dtype,
    ) -> None:
        self.dimensions, self.vocabulary, self.capacity = dimensions, vocabulary, capacity
        self.alignment_heads = tuple(alignment_heads)
        self.device = vocabulary.flags.device
        slots, rows, cells = capacity.slots, capacity.rows, capacity.cells
        layers, heads = dimensions.decoder_layers, dimensions.decoder_heads
        self.head_size = dimensions.width // heads

        def zeros(*shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=self.device)

        def unwritten(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
            return torch.empty(shape, dtype=dtype, device=self.device)  # On a CPU, takes memory only once used.

        # In both caches, the 2 is keys, then values.
        self.cross_cache = unwritten(
            layers, slots, 2, heads, dimensions.audio_positions, self.head_size, dtype=cross_dtype
        )
        self.cross_lengths = zeros(slots) + dimensions.audio_positions  # A folded window has fewer frames,
        self.cross_biases = zeros(slots, dimensions.audio_positions, dtype=torch.float32)  # and some count for more.
        self.self_cache = unwritten(layers, cells, 2, heads, self.head_size)
        # With these queries kept, word times need no further pass of either network.
        self.alignment_queries = unwritten(cells, len(alignment_heads), self.head_size)
        self.alignment_index = zeros(layers, heads) - 1
        for index, (layer, head) in enumerate(alignment_heads):
            self.alignment_index[layer, head] = index
        self.aligning_layers, self.aligning_heads = torch.tensor(alignment_heads, device=self.device).T.contiguous()

        self.records = zeros(slots, fields.RECORD_SIZE)
        self.float_records = self.records.view(torch.float32)
        self.history = zeros(slots, fields.LANES, fields.PLANES, dimensions.text_positions)
        self.stopped_tickets = zeros(slots)

        # The host writes the layout in one copy, and only when a search joins or leaves.
        groups = capacity.groups(rows)
        # Each part is padded to 16 bytes, or Triton would compile the kernels again for each alignment.
        self._layout_sizes = [size + -size % 4 for size in (rows, slots, groups, groups, 1)]
        self._layout = zeros(sum(self._layout_sizes))
        self._empty_layout = array("i", np.repeat([-1, -1, 0, 0, 0], self._layout_sizes).tolist())
        self.row_slots, self.first_rows, self.group_first_rows, self.group_sizes, self.key_splits = self._layout.split(
            self._layout_sizes
        )
        # Cross-attention splits its keys until it has about this many programs, so that a small batch fills the GPU.
        on_gpu = self.device.type == "cuda"
        self.split_programs = 2 * (torch.cuda.get_device_properties(self.device).multi_processor_count if on_gpu else 8)
        self.split_results = zeros(self.split_programs, fields.GROUP_ROWS, self.head_size, dtype=torch.float32)
        self.split_log_sums = zeros(self.split_programs, fields.GROUP_ROWS, dtype=torch.float32)
        self.split_arrivals = zeros(self.split_programs)

        self.rows = zeros(rows, fields.ROW_SIZE)
        self.hidden = zeros(rows, dimensions.width, dtype=dtype)
        self.attended = zeros(rows, dimensions.width, dtype=dtype)
        # Each row's best continuations, in order. <|endoftext|> is kept apart from them.
        self.top_tokens = zeros(rows, fields.BEAMS)
        self.top_logprobs = zeros(rows, fields.BEAMS, dtype=torch.float32)
        self.end_logprobs = zeros(rows, dtype=torch.float32)
        # For searches with key terms: each continuation's bonus, its node, and what is then at risk.
        self.top_bonuses = zeros(rows, fields.BEAMS, dtype=torch.float32)
        self.top_nodes = zeros(rows, fields.BEAMS)
        self.top_at_risk = zeros(rows, fields.BEAMS, dtype=torch.float32)
        self.end_bonuses = zeros(rows, dtype=torch.float32)
        self.term_nodes = unwritten(
            1 + capacity.term_nodes, fields.NODE_SIZE, dtype=torch.int32
        )  # The first is unused.

    def begin(self, starts: Sequence[Start]) -> None:
        """In one copy, whatever their number: each call into torch can lose the interpreter's lock."""
        longest = max(start.search.first_rows for start in starts)
        described = array("i")
        for slot, search, first_cell, ticket, first_node in starts:
            if search.terms:
                nodes = np.frombuffer(search.terms, np.int32).reshape(-1, fields.NODE_SIZE)
                upload(self.term_nodes[1 + first_node :][: len(nodes)], nodes)
            described.append(slot)
            described.frombytes(_record(search, first_cell, ticket, 1 + first_node if search.terms else 0))
            described.extend((*search.prompt, *search.draft, *[0] * (longest - search.first_rows)))
        table = torch.empty(len(starts), 1 + fields.RECORD_SIZE + longest, dtype=torch.int32, device=self.device)
        upload(table, np.frombuffer(described, np.int32).reshape(table.shape))
        self.records[table[:, 0]] = table[:, 1:-longest]
        self.history[:, 0, fields.TOKENS, :longest][table[:, 0]] = table[:, -longest:]

    def lay_out(self, rows_by_slot: Sequence[tuple[int, int]]) -> None:
        """Gives each (slot, number of rows) its rows, in order."""
        layout = self._empty_layout[:]
        row, first_rows, group, group_sizes, key_splits, _ = accumulate(self._layout_sizes, initial=0)
        first_group = group
        for slot, count in rows_by_slot:
            layout[first_rows + slot], end = row, row + count
            layout[row:end] = array("i", (slot,)) * count
            while row < end:
                layout[group], layout[group_sizes] = row, (size := min(end - row, fields.GROUP_ROWS))
                row, group, group_sizes = row + size, group + 1, group_sizes + 1
        most_splits = self.split_programs // max((group - first_group) * self.dimensions.decoder_heads, 1)
        layout[key_splits] = max(min(most_splits, self.dimensions.audio_positions // _FEWEST_KEYS_IN_SPLIT), 1)
        upload(self._layout, np.frombuffer(layout, np.int32))

    def results(self, slots: Sequence[int]) -> list[Hypothesis]:
        """In one copy."""
        upload(chosen := torch.empty(len(slots), dtype=torch.int32, device=self.device), np.array(slots))
        parts = self.records, self.history[:, fields.RESULT_LANE], self.history[:, : fields.BEAMS, :, 1]
        table = torch.cat([part[chosen].flatten(1) for part in parts], dim=1).cpu().numpy()
        return [_hypothesis(row.data, self.dimensions.text_positions) for row in table.view(np.uint8)]

    def running_rows(self, rows: int) -> list[tuple[int, slice]]:
        """For the references, which may wait for the device: each running slot, with its rows in this step."""
        slots = self.rows[:rows, fields.ROW_SLOT].tolist()
        ends = {slot: row + 1 for row, slot in enumerate(slots) if slot >= 0}
        return [(slot, slice(slots.index(slot), end)) for slot, end in ends.items()]


def _record(search: Search, first_cell: int, ticket: int, root: int) -> bytes:
    record, prompt_length = bytearray(4 * fields.RECORD_SIZE), len(search.prompt)
    integers, floats = memoryview(record).cast("i"), memoryview(record).cast("f")
    for column, value in {
        fields.TICKET: ticket,
        fields.WIDTH: search.width,
        fields.PROMPT_LENGTH: prompt_length,
        fields.MIN_LENGTH: prompt_length + search.min_tokens,
        fields.MAX_LENGTH: prompt_length + search.max_tokens,
        fields.START_POSITION: search.start_position,
        fields.RULES: search.rules,
        fields.FIRST_CELL: first_cell,
        fields.FINISH_AFTER: max(round(search.width * search.patience), 1) if search.width > 1 else 1,
        fields.SEED: search.seed,
        fields.CUT_LOOPS: search.cut_loops,
        fields.LENGTH: search.first_rows,
        fields.TERMS: root,
        fields.BANNED: search.banned_scripts * fields.FIRST_SCRIPT,
    }.items():
        integers[column] = value
    integers[fields.HEARD_FROM], integers[fields.HEARD_UNTIL], integers[fields.PADDING_FROM] = search.focus
    floats[fields.TEMPERATURE], floats[fields.LENGTH_PENALTY] = search.temperature, search.length_penalty
    return bytes(record)


def _hypothesis(row: memoryview, positions: int) -> Hypothesis:
    """From a slot's record, then the planes of its result's lane, then each beam's planes at position 1."""
    integers, floats = row.cast("i"), row.cast("f")
    lane, beams = fields.RECORD_SIZE, fields.RECORD_SIZE + fields.PLANES * positions
    first, end = integers[fields.PROMPT_LENGTH], integers[fields.RESULT_LENGTH]
    tokens, logprobs = (lane + plane * positions for plane in (fields.TOKENS, fields.LOGPROBS))
    candidates = {}
    if integers[fields.RULES] == fields.LANGUAGE:
        each_beam = integers[beams + fields.TOKENS :: fields.PLANES], floats[beams + fields.LOGPROBS :: fields.PLANES]
        candidates = {token: logprob for token, logprob in zip(*each_beam, strict=True) if logprob > -np.inf}
    return Hypothesis(
        tokens=tuple(integers[tokens + first : tokens + end]),
        logprobs=tuple(floats[logprobs + first : logprobs + end]),
        score=floats[fields.RESULT_SCORE],
        ending=integers[fields.RESULT_ENDING],
        no_speech_prob=floats[fields.NO_SPEECH],
        candidates=candidates,
    )
