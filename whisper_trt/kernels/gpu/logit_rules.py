"""Two kernels: one scans a chunk of a row's logits, the other merges a row's chunks.

The timestamps are a chunk of their own, because the rule that weighs them against all text can only be applied in
the merge.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.gpu.cache_key import FIELDS_DIGEST
from whisper_trt.kernels.gpu.overlap import await_inputs, can_overlap
from whisper_trt.kernels.state import DecoderState

_BEAMS = tl.constexpr(fields.BEAMS)
_CHUNK = 2048
_SCAN_WARPS = 2

# What the scan reports for each chunk.
_RAW_LOG_SUM = tl.constexpr(0)
_LOG_SUM = tl.constexpr(1)
_PEAK = tl.constexpr(2)
_END_KEY = tl.constexpr(3)
_SUMMARY_SIZE = tl.constexpr(4)


@triton.jit
def _log_sum_exp(values: tl.tensor, peak: tl.tensor) -> tl.tensor:
    shift = tl.where(peak > float("-inf"), peak, 0.0)
    return peak + tl.log(tl.maximum(tl.sum(tl.exp(values - shift), 0), 1e-30))


@triton.jit
def _gumbel_noise(seed: tl.tensor, position: tl.tensor, tokens: tl.tensor) -> tl.tensor:
    mixed = tokens.to(tl.uint32) * 0x2C1B3C6D + (seed.to(tl.uint32) * 512 + position.to(tl.uint32)) * 0x297A2D39
    for _ in tl.static_range(3):
        mixed = (mixed ^ (mixed >> 16)) * 0x45D9F3B
    return -tl.log(-tl.log(((mixed >> 9).to(tl.float32) + 0.5) / 8388608.0))


@triton.jit
def _scan_chunk(
    logits: tl.tensor,
    flags: tl.tensor,
    rows: tl.tensor,
    records: tl.tensor,
    float_records: tl.tensor,
    history: tl.tensor,
    summaries: tl.tensor,
    chunk_keys: tl.tensor,
    chunk_tokens: tl.tensor,
    STRIDE: tl.constexpr,
    VOCABULARY: tl.constexpr,
    END: tl.constexpr,
    FIRST_TIMESTAMP: tl.constexpr,
    LATEST_FIRST_TIMESTAMP: tl.constexpr,
    POSITIONS: tl.constexpr,
    POSITIONS_BLOCK: tl.constexpr,
    CHUNKS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    await_inputs()
    chunk, row = tl.program_id(0), tl.program_id(1)
    described = rows + row * fields.ROW_SIZE
    slot, position = tl.load(described + fields.ROW_SLOT), tl.load(described + fields.ROW_POSITION)
    if slot < 0:
        return
    record = records + slot * fields.RECORD_SIZE
    prompt_length, rules = tl.load(record + fields.PROMPT_LENGTH), tl.load(record + fields.RULES)
    generated = position + 1 - prompt_length
    at_start = position == tl.load(record + fields.START_POSITION)
    if (generated < 0) & ~at_start:
        return

    # Whole aligned blocks are loaded and then narrowed, which keeps the loads wide.
    of_timestamps = chunk == CHUNKS - 1
    first_token = tl.where(of_timestamps, FIRST_TIMESTAMP // 64, chunk * (CHUNK // 64)) * 64
    tokens = first_token + tl.arange(0, CHUNK)
    raw = tl.load(logits + row.to(tl.int64) * STRIDE + tokens, tokens < STRIDE, 0.0).to(tl.float32)
    raw = tl.where((tokens < VOCABULARY) & ((tokens >= FIRST_TIMESTAMP) == of_timestamps), raw, float("-inf"))
    flag = tl.load(flags + tokens, tokens < VOCABULARY, 0)

    lowest, highest = 0, FIRST_TIMESTAMP - 1
    if rules == fields.TIMESTAMPED_TEXT:
        lane = (slot * fields.LANES + tl.load(described + fields.ROW_BEAM)) * fields.PLANES + fields.TOKENS
        last = tl.load(history + lane * POSITIONS + position)
        before_last = tl.load(history + lane * POSITIONS + position - 1, generated >= 2, FIRST_TIMESTAMP)
        opened = (generated >= 1) & (last >= FIRST_TIMESTAMP) & (before_last >= FIRST_TIMESTAMP)
        closed = (generated >= 1) & (last >= FIRST_TIMESTAMP) & (before_last < FIRST_TIMESTAMP)
        lowest = tl.where(generated == 0, FIRST_TIMESTAMP, tl.where(closed, END, 0))
        highest = tl.where(generated == 0, LATEST_FIRST_TIMESTAMP, tl.where(opened, FIRST_TIMESTAMP - 1, VOCABULARY))
        if of_timestamps:
            seen = tl.arange(0, POSITIONS_BLOCK)
            written = tl.load(history + lane * POSITIONS + seen, (seen >= prompt_length) & (seen <= position), 0)
            lowest = tl.max(written, 0) + tl.where(closed, 0, 1)
    banned = tl.where(generated == 0, fields.SUPPRESSED | fields.SUPPRESSED_AT_FIRST, fields.SUPPRESSED)
    banned |= tl.load(record + fields.BANNED)
    may_end = position + 1 >= tl.load(record + fields.MIN_LENGTH)
    allowed = ((flag & banned) == 0) & (tokens >= lowest) & (tokens <= highest) & (may_end | (tokens != END))
    allowed = tl.where(rules == fields.LANGUAGE, (flag & fields.NAMES_LANGUAGE) != 0, allowed)
    following = history + (slot * fields.LANES * fields.PLANES + fields.TOKENS) * POSITIONS + position + 1
    is_drafted = (rules == fields.GIVEN_TEXT) & (position + 1 < tl.load(record + fields.LENGTH))
    is_given = (rules == fields.GIVEN_TEXT) & (tokens == tl.load(following, is_drafted, END))
    keys = tl.where(allowed | is_given, raw, float("-inf"))

    summary = summaries + (row * CHUNKS + chunk) * _SUMMARY_SIZE
    if at_start:
        tl.store(summary + _RAW_LOG_SUM, _log_sum_exp(raw, tl.max(raw, 0)))
    peak = tl.max(keys, 0)
    tl.store(summary + _PEAK, peak)
    tl.store(summary + _LOG_SUM, _log_sum_exp(keys, peak))
    keys = tl.where(is_given | (rules != fields.GIVEN_TEXT), keys, float("-inf"))
    temperature = tl.load(float_records + slot * fields.RECORD_SIZE + fields.TEMPERATURE)
    if temperature > 0:
        keys = keys / temperature + _gumbel_noise(tl.load(record + fields.SEED), position, tokens)
    if chunk == END // CHUNK:
        tl.store(summary + _END_KEY, tl.max(tl.where(tokens == END, keys, float("-inf")), 0))
        keys = tl.where(tokens == END, float("-inf"), keys)
    for rank in range(tl.load(record + fields.WIDTH)):
        key = tl.max(keys, 0)
        token = tl.min(tl.where(keys == key, tokens, VOCABULARY - 1), 0)  # In range even if the logits are NaN.
        tl.store(chunk_keys + (row * CHUNKS + chunk) * fields.BEAMS + rank, key)
        tl.store(chunk_tokens + (row * CHUNKS + chunk) * fields.BEAMS + rank, token)
        keys = tl.where(tokens == token, float("-inf"), keys)


@triton.jit
def _merge_chunks(
    logits: tl.tensor,
    rows: tl.tensor,
    records: tl.tensor,
    float_records: tl.tensor,
    summaries: tl.tensor,
    chunk_keys: tl.tensor,
    chunk_tokens: tl.tensor,
    top_tokens: tl.tensor,
    top_logprobs: tl.tensor,
    end_logprobs: tl.tensor,
    STRIDE: tl.constexpr,
    VOCABULARY: tl.constexpr,
    END: tl.constexpr,
    NO_SPEECH: tl.constexpr,
    CHUNKS: tl.constexpr,
    CHUNKS_BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    await_inputs()
    row = tl.program_id(0)
    described = rows + row * fields.ROW_SIZE
    slot, position = tl.load(described + fields.ROW_SLOT), tl.load(described + fields.ROW_POSITION)
    if slot < 0:
        return
    record, floats = records + slot * fields.RECORD_SIZE, float_records + slot * fields.RECORD_SIZE
    row_logits = logits + row.to(tl.int64) * STRIDE
    chunks = tl.arange(0, CHUNKS_BLOCK)
    summary = summaries + (row * CHUNKS + chunks) * _SUMMARY_SIZE
    if position == tl.load(record + fields.START_POSITION):
        raw_sums = tl.load(summary + _RAW_LOG_SUM, chunks < CHUNKS, float("-inf"))
        no_speech = tl.load(row_logits + NO_SPEECH).to(tl.float32) - _log_sum_exp(raw_sums, tl.max(raw_sums, 0))
        tl.store(floats + fields.NO_SPEECH, tl.exp(no_speech))
    if position + 1 < tl.load(record + fields.PROMPT_LENGTH):
        return

    log_sums = tl.load(summary + _LOG_SUM, chunks < CHUNKS, float("-inf"))
    best_text = tl.max(tl.load(summary + _PEAK, chunks < CHUNKS - 1, float("-inf")), 0)
    timestamps_win = tl.max(tl.where(chunks == CHUNKS - 1, log_sums, float("-inf")), 0) > best_text
    first_chunk = tl.where(timestamps_win, CHUNKS - 1, 0)
    log_sums = tl.where(chunks >= first_chunk, log_sums, float("-inf"))
    log_sum = _log_sum_exp(log_sums, tl.max(log_sums, 0))

    width = tl.load(record + fields.WIDTH)
    entries = tl.arange(0, CHUNKS_BLOCK * fields.BEAMS)
    filled = (entries // fields.BEAMS < CHUNKS) & (entries % fields.BEAMS < width)
    keys = tl.load(chunk_keys + row * CHUNKS * fields.BEAMS + entries, filled, float("-inf"))
    keys = tl.where(entries // fields.BEAMS >= first_chunk, keys, float("-inf"))
    tokens = tl.load(chunk_tokens + row * CHUNKS * fields.BEAMS + entries, filled, 0)
    ranks = tl.arange(0, fields.BEAMS)
    best_keys = tl.full([_BEAMS], float("-inf"), tl.float32)
    best_tokens = tl.zeros([_BEAMS], tl.int32)
    for rank in range(width):
        key = tl.max(keys, 0)
        token = tl.min(tl.where(keys == key, tokens, VOCABULARY - 1), 0)
        best_keys, best_tokens = tl.where(ranks == rank, key, best_keys), tl.where(ranks == rank, token, best_tokens)
        keys = tl.where(tokens == token, float("-inf"), keys)

    end_key = tl.load(summaries + (row * CHUNKS + END // CHUNK) * _SUMMARY_SIZE + _END_KEY)
    end_key = tl.where(timestamps_win, float("-inf"), end_key)
    # When sampling, the sample is the only candidate.
    searching, end_is_best = tl.load(floats + fields.TEMPERATURE) == 0, end_key > tl.max(best_keys, 0)
    best_keys = tl.where(searching | ~end_is_best, best_keys, float("-inf"))
    logprobs = tl.load(row_logits + best_tokens).to(tl.float32) - log_sum
    logprobs = tl.where(best_keys > float("-inf"), logprobs, float("-inf"))
    end_logprob = tl.load(row_logits + END).to(tl.float32) - log_sum
    end_logprob = tl.where((end_key > float("-inf")) & (searching | end_is_best), end_logprob, float("-inf"))
    tl.store(top_tokens + row * fields.BEAMS + ranks, best_tokens, ranks < width)
    tl.store(top_logprobs + row * fields.BEAMS + ranks, logprobs, ranks < width)
    tl.store(end_logprobs + row, end_logprob)


def score_rows(state: DecoderState, logits: Tensor) -> None:
    (rows, stride), vocabulary = logits.shape, state.vocabulary
    chunks = triton.cdiv(vocabulary.first_timestamp, _CHUNK) + 1
    summaries = logits.new_empty((rows, chunks, _SUMMARY_SIZE.value), dtype=torch.float32)
    keys = logits.new_empty((rows, chunks, fields.BEAMS), dtype=torch.float32)
    tokens = logits.new_empty((rows, chunks, fields.BEAMS), dtype=torch.int32)
    sizes = {"STRIDE": stride, "VOCABULARY": len(vocabulary.flags), "CHUNKS": chunks, "CHUNK": _CHUNK}
    searches = state.rows, state.records, state.float_records
    _scan_chunk[(chunks, rows)](
        logits,
        vocabulary.flags,
        *searches,
        state.history,
        summaries,
        keys,
        tokens,
        END=vocabulary.end,
        FIRST_TIMESTAMP=vocabulary.first_timestamp,
        LATEST_FIRST_TIMESTAMP=vocabulary.latest_first_timestamp,
        POSITIONS=state.dimensions.text_positions,
        POSITIONS_BLOCK=triton.next_power_of_2(state.dimensions.text_positions),
        num_warps=_SCAN_WARPS,
        launch_pdl=can_overlap(),
        **sizes,
    )
    _merge_chunks[(rows,)](
        logits,
        *searches,
        summaries,
        keys,
        tokens,
        state.top_tokens,
        state.top_logprobs,
        state.end_logprobs,
        END=vocabulary.end,
        NO_SPEECH=vocabulary.no_speech,
        CHUNKS_BLOCK=triton.next_power_of_2(chunks),
        num_warps=1,
        launch_pdl=can_overlap(),
        **sizes,
    )
