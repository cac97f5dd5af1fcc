"""Closes a step: verifies a draft, picks the next beams, keeps the best finished one, and decides when to stop."""

import math

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.state import DecoderState


def update_beams(state: DecoderState, rows: int) -> None:
    for slot, its_rows in state.running_rows(rows):
        _update(state, slot, its_rows)


def _update(state: DecoderState, slot: int, rows: slice) -> None:
    record, history = state.records[slot].tolist(), state.history[slot]
    width, prompt_length, length = record[fields.WIDTH], record[fields.PROMPT_LENGTH], record[fields.LENGTH]
    scores = state.float_records[slot, fields.SCORES : fields.SCORES + width]
    if record[fields.STEPS] == 0:
        length = _verify_draft(state, history[0], rows.start, prompt_length, length)
        before = history[0, fields.LOGPROBS, prompt_length:length].view(torch.float32).sum()[None]
        rows = slice(rows.start + length - 1, rows.start + length)
    else:
        before = scores.clone()

    earned = state.float_records[slot, fields.BONUSES : fields.BONUSES + width]
    bonuses, end_bonuses = (each[rows] * bool(record[fields.TERMS]) for each in (state.top_bonuses, state.end_bonuses))
    totals = before[:, None] + state.top_logprobs[rows, :width] + bonuses[:, :width]
    ranked = totals.flatten().sort(descending=True, stable=True)
    scores[:], chosen = ranked.values[:width], ranked.indices[:width]
    # A hypothesis finishes only if it would have been among the next beams.
    end_scores = before + state.end_logprobs[rows] + end_bonuses
    finishing = int((end_scores > scores[-1]).sum())
    scored_tokens = length + 1 - prompt_length
    if finishing:
        best = int(end_scores.argmax())
        score, bonus = float(end_scores[best]), float(earned[best] + end_bonuses[best])
        _offer_result(state, slot, history[best, :, :length], score, bonus, scored_tokens, fields.ENDED)

    if record[fields.TERMS]:
        earned[:] = earned[chosen // width] + bonuses[:, :width].flatten()[chosen]
        state.records[slot, fields.NODES :][:width] = state.top_nodes[rows, :width].flatten()[chosen]
        state.float_records[slot, fields.AT_RISK :][:width] = state.top_at_risk[rows, :width].flatten()[chosen]
    history[:width, :, :length] = history[chosen // width, :, :length]
    first_new_cell = record[fields.FIRST_CELL] + prompt_length + (length - prompt_length) * width
    history[:width, fields.TOKENS, length] = state.top_tokens[rows, :width].flatten()[chosen]
    history[:width, fields.CELLS, length] = first_new_cell + torch.arange(width)
    history[:width, fields.LOGPROBS, length] = state.top_logprobs[rows, :width].flatten()[chosen].view(torch.int32)
    length += 1

    finished = record[fields.FINISHED] + finishing
    stopped = finished >= record[fields.FINISH_AFTER]
    generated = history[0, fields.TOKENS, prompt_length:length].clamp(max=state.vocabulary.first_timestamp).tolist()
    looping = record[fields.CUT_LOOPS] and length % fields.LOOP_CHECK_EVERY == 0 and is_looping(generated)
    if not stopped and (looping or length >= record[fields.MAX_LENGTH]):
        ending = fields.LOOPING if looping else fields.OUT_OF_ROOM
        _offer_result(state, slot, history[0, :, :length], float(scores[0]), float(earned[0]), scored_tokens, ending)
        stopped = True
    state.records[slot, fields.LENGTH] = length
    state.records[slot, fields.STEPS] += 1
    state.records[slot, fields.FINISHED] = finished
    if stopped:
        state.records[slot, fields.STOPPED] = 1
        state.stopped_tickets[slot] = record[fields.TICKET]


def _verify_draft(state: DecoderState, lane: Tensor, first_row: int, prompt_length: int, length: int) -> int:
    """The length up to which greedy decoding would have written the draft itself."""
    for position in range(prompt_length, length):
        row = first_row + position - 1
        logprob = state.top_logprobs[row, 0]
        if state.top_tokens[row, 0] != lane[fields.TOKENS, position] or state.end_logprobs[row] > logprob:
            return position
        lane[fields.LOGPROBS, position] = logprob.view(torch.int32)
    return length


def _offer_result(
    state: DecoderState, slot: int, lane: Tensor, score: float, bonus: float, scored_tokens: int, ending: int
) -> None:
    integers, floats = state.records[slot], state.float_records[slot]
    rank = score / math.pow(scored_tokens, floats[fields.LENGTH_PENALTY])
    if not integers[fields.RESULT_ENDING] or rank > floats[fields.RESULT_RANK]:
        state.history[slot, fields.RESULT_LANE, :, : lane.shape[1]] = lane
        integers[fields.RESULT_LENGTH], integers[fields.RESULT_ENDING] = lane.shape[1], ending
        floats[fields.RESULT_SCORE], floats[fields.RESULT_RANK] = score - bonus, rank


def is_looping(tokens: list[int]) -> bool:
    for period in range(1, fields.LOOP_MAX_PERIOD + 1):
        run = max(fields.LOOP_MIN_TOKENS, fields.LOOP_REPEATS * period)
        if len(tokens) >= run + period and tokens[-run:] == tokens[-run - period : -period]:
            return True
    return False
