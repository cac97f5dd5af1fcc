"""Whisper's rules for what may come next, and each row's best continuations under them."""

import math

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.state import DecoderState, Vocabulary


def score_rows(state: DecoderState, logits: Tensor) -> None:
    """Fills `top_tokens`, `top_logprobs` and `end_logprobs` from [rows, padded vocabulary] logits."""
    vocabulary = state.vocabulary
    for slot, rows in state.running_rows(len(logits)):
        record = state.records[slot].tolist()
        temperature = float(state.float_records[slot, fields.TEMPERATURE])
        for row, described in enumerate(state.rows[rows].tolist(), start=rows.start):
            position = described[fields.ROW_POSITION]
            raw = logits[row, : len(vocabulary.flags)].float()
            if position == record[fields.START_POSITION]:
                state.float_records[slot, fields.NO_SPEECH] = raw.softmax(0)[vocabulary.no_speech]
            if position + 1 < record[fields.PROMPT_LENGTH]:
                continue
            history = state.history[slot, described[fields.ROW_BEAM], fields.TOKENS]
            generated = history[record[fields.PROMPT_LENGTH] : position + 1].tolist()
            may_end = position + 1 >= record[fields.MIN_LENGTH]
            allowed = _apply_rules(raw, vocabulary, record, generated, may_end)
            if is_given := record[fields.RULES] == fields.GIVEN_TEXT:
                given = int(history[position + 1]) if position + 1 < record[fields.LENGTH] else vocabulary.end
                allowed[given] = raw[given]
            logprobs = allowed.log_softmax(0)

            keys = logprobs.clone()
            if is_given:
                keys[:given] = keys[given + 1 :] = -math.inf
            if temperature:
                keys = keys / temperature + gumbel_noise(record[fields.SEED], position, len(keys)).to(keys.device)
            end_key, keys[vocabulary.end] = float(keys[vocabulary.end]), -math.inf
            top_keys, tokens = keys.topk(record[fields.WIDTH])
            top_logprobs = logprobs[tokens].masked_fill(top_keys == -math.inf, -math.inf)
            end_logprob = float(logprobs[vocabulary.end]) if end_key > -math.inf else -math.inf
            if temperature:  # The sample is the only candidate.
                if end_key > top_keys[0]:
                    top_logprobs[:] = -math.inf
                else:
                    end_logprob = -math.inf
            state.top_tokens[row, : len(tokens)] = tokens
            state.top_logprobs[row, : len(tokens)] = top_logprobs
            state.end_logprobs[row] = end_logprob


def _apply_rules(raw: Tensor, vocabulary: Vocabulary, record: list[int], generated: list[int], may_end: bool) -> Tensor:
    rules = record[fields.RULES]
    if rules == fields.LANGUAGE:
        return raw.masked_fill((vocabulary.flags & fields.NAMES_LANGUAGE).logical_not(), -math.inf)
    banned = fields.SUPPRESSED if generated else fields.SUPPRESSED | fields.SUPPRESSED_AT_FIRST
    logits = raw.masked_fill((vocabulary.flags & (banned | record[fields.BANNED])).bool(), -math.inf)
    first = vocabulary.first_timestamp
    if not may_end:
        logits[vocabulary.end] = -math.inf
    if rules != fields.TIMESTAMPED_TEXT:
        logits[first:] = -math.inf
        return logits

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
    return logits


def gumbel_noise(seed: int, position: int, size: int) -> Tensor:
    """Noise that depends on nothing else in the batch. The Triton kernel computes the same 32-bit hash."""
    low_bits = 0xFFFFFFFF
    mixed = (torch.arange(size) * 0x2C1B3C6D + (seed * 512 + position) * 0x297A2D39) & low_bits
    for _ in range(3):
        mixed = (mixed ^ mixed >> 16) * 0x45D9F3B & low_bits
    uniform = ((mixed >> 9).float() + 0.5) / 2**23
    return -(-uniform.log()).log()
