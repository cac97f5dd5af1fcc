"""Whisper's rules for what may come next, and each row's best continuations under them."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.state import DecoderState, Vocabulary

_BLOCK = 64  # Tokens. The padded vocabulary is a whole number of these.


def score_rows(state: DecoderState, logits: Tensor) -> None:
    """Fills `top_tokens`, `top_logprobs` and `end_logprobs` from [rows, padded vocabulary] logits."""
    vocabulary = state.vocabulary
    for slot, rows in state.running_rows(len(logits)):
        record, positions = state.records[slot].tolist(), state.rows[rows, fields.ROW_POSITION].tolist()
        if record[fields.START_POSITION] in positions:
            raw = logits[rows.start + positions.index(record[fields.START_POSITION]), : len(vocabulary.flags)]
            state.float_records[slot, fields.NO_SPEECH] = raw.float().softmax(0)[vocabulary.no_speech]
        in_prompt = sum(position + 1 < record[fields.PROMPT_LENGTH] for position in positions)
        if in_prompt < len(positions):
            _score(state, slot, record, slice(rows.start + in_prompt, rows.stop), logits)


def _score(state: DecoderState, slot: int, record: list[int], rows: slice, logits: Tensor) -> None:
    vocabulary, raw, described = state.vocabulary, logits[rows].float(), state.rows[rows].tolist()
    size, rules, width = len(vocabulary.flags), record[fields.RULES], record[fields.WIDTH]
    positions = [each[fields.ROW_POSITION] for each in described]
    allowed = _apply_bans(raw, vocabulary, record, positions)
    if rules == fields.TIMESTAMPED_TEXT:
        for row, each in zip(allowed, described, strict=True):
            history = state.history[slot, each[fields.ROW_BEAM], fields.TOKENS]
            generated = history[record[fields.PROMPT_LENGTH] : each[fields.ROW_POSITION] + 1].tolist()
            _apply_timestamp_rules(row, vocabulary, generated)
    if rules == fields.GIVEN_TEXT:
        text = [*state.history[slot, 0, fields.TOKENS, : record[fields.LENGTH]].tolist(), vocabulary.end]
        given = torch.tensor([[text[min(position + 1, len(text) - 1)]] for position in positions], device=raw.device)
        allowed.scatter_(1, given, raw.gather(1, given))
    logprobs = allowed.log_softmax(1)
    if rules == fields.GIVEN_TEXT:
        logprobs = allowed.fill_(-math.inf).scatter_(1, given, logprobs.gather(1, given))

    keys, end_logprobs = logprobs, logprobs[:, vocabulary.end].clone()
    if temperature := float(state.float_records[slot, fields.TEMPERATURE]):
        keys = logprobs / temperature
        keys[:, :size] += torch.stack([gumbel_noise(record[fields.SEED], each, size) for each in positions]).to(raw)
    end_keys, keys[:, vocabulary.end] = keys[:, vocabulary.end].clone(), -math.inf
    top_keys, tokens = _top_of_rows(keys, width)
    top_logprobs = top_keys
    if temperature:  # The sample is the only candidate.
        ends = end_keys > top_keys[:, 0]
        top_logprobs = logprobs.gather(1, tokens).masked_fill_((top_keys == -math.inf) | ends[:, None], -math.inf)
        end_logprobs.masked_fill_(~ends, -math.inf)
    state.top_tokens[rows, :width] = tokens.clamp_(max=size - 1)
    state.top_logprobs[rows, :width] = top_logprobs
    state.end_logprobs[rows] = end_logprobs.nan_to_num_(-math.inf, neginf=-math.inf)


def _top_of_rows(keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk` of each row, which is slow on a CPU: the best tokens are in the blocks that have the highest peaks."""
    by_block = keys.view(len(keys), -1, _BLOCK)
    blocks = by_block.amax(2).topk(min(count, by_block.shape[1])).indices
    top_keys, places = by_block.gather(1, blocks[..., None].expand(-1, -1, _BLOCK)).flatten(1).topk(count)
    return top_keys, blocks.gather(1, places // _BLOCK) * _BLOCK + places % _BLOCK


def _apply_bans(raw: Tensor, vocabulary: Vocabulary, record: list[int], positions: list[int]) -> Tensor:
    """A copy of [rows, padded vocabulary], under the rules that do not depend on the text."""
    flags, rules = vocabulary.flags, record[fields.RULES]
    if rules == fields.LANGUAGE:
        allowed = raw.minimum(_ceiling(flags, raw.shape[1], fields.NAMES_LANGUAGE, banned=False))
        allowed[:, len(flags) :] = -math.inf
        return allowed
    allowed = raw.minimum(_ceiling(flags, raw.shape[1], fields.SUPPRESSED | record[fields.BANNED], banned=True))
    allowed[:, len(flags) if rules == fields.TIMESTAMPED_TEXT else vocabulary.first_timestamp :] = -math.inf
    for row, position in enumerate(positions):
        if position + 1 == record[fields.PROMPT_LENGTH]:
            allowed[row].clamp_(max=_ceiling(flags, raw.shape[1], fields.SUPPRESSED_AT_FIRST, banned=True))
        if position + 1 < record[fields.MIN_LENGTH]:
            allowed[row, vocabulary.end] = -math.inf
    return allowed


@lru_cache(32)
def _ceiling(flags: Tensor, padded_size: int, bits: int, *, banned: bool) -> Tensor:
    """The highest logit for each token, if those with any of these bits are the banned ones, or the only ones not."""
    has_bits = torch.nn.functional.pad(flags, (0, padded_size - len(flags))).bitwise_and(bits).bool()
    return torch.where(has_bits == banned, -math.inf, math.inf)


def _apply_timestamp_rules(logits: Tensor, vocabulary: Vocabulary, generated: list[int]) -> None:
    first = vocabulary.first_timestamp
    if not generated:
        logits[:first] = logits[vocabulary.latest_first_timestamp + 1 :] = -math.inf
    elif generated[-1] < first:  # Within a segment, which must end later than it began.
        logits[first : max(generated) + 1] = -math.inf
    elif len(generated) == 1 or generated[-2] >= first:  # A segment has just opened.
        logits[first:] = -math.inf
    else:  # A segment has just closed, and the next may open at the same time.
        logits[: vocabulary.end] = logits[first : generated[-1]] = -math.inf
    if logits[first:].logsumexp(0) > logits[:first].max():
        logits[:first] = -math.inf


def gumbel_noise(seed: int, position: int, size: int) -> Tensor:
    """Noise that depends on nothing else in the batch. The Triton kernel computes the same 32-bit hash."""
    low_bits = 0xFFFFFFFF
    mixed = (torch.arange(size) * 0x2C1B3C6D + (seed * 512 + position) * 0x297A2D39) & low_bits
    for _ in range(3):
        mixed = (mixed ^ mixed >> 16) * 0x45D9F3B & low_bits
    uniform = ((mixed >> 9).float() + 0.5) / 2**23
    return -(-uniform.log()).log()
