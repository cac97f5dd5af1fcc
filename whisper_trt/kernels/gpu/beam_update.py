"""One program for each slot. Its threads exchange history through memory, hence the barriers."""

import triton
import triton.language as tl

from whisper_trt.kernels import fields
from whisper_trt.kernels.gpu.cache_key import FIELDS_DIGEST
from whisper_trt.kernels.gpu.overlap import await_inputs, can_overlap
from whisper_trt.kernels.state import DecoderState


@triton.jit
def _offer_result(
    record: tl.tensor,
    floats: tl.tensor,
    lanes: tl.tensor,
    beam: tl.tensor,
    length: tl.tensor,
    score: tl.tensor,
    bonus: tl.tensor,
    scored_tokens: tl.tensor,
    ending: tl.tensor,
    POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rank = score / tl.exp(tl.log(scored_tokens.to(tl.float32)) * tl.load(floats + fields.LENGTH_PENALTY))
    better = (tl.load(record + fields.RESULT_ENDING) == 0) | (rank > tl.load(floats + fields.RESULT_RANK))
    tl.debug_barrier()
    if better:
        positions = tl.arange(0, BLOCK)
        for plane in tl.static_range(tl.constexpr(fields.PLANES)):
            kept = tl.load(lanes + (beam * fields.PLANES + plane) * POSITIONS + positions, positions < length)
            result = lanes + (fields.RESULT_LANE * fields.PLANES + plane) * POSITIONS
            tl.store(result + positions, kept, positions < length)
        tl.store(record + fields.RESULT_LENGTH, length)
        tl.store(record + fields.RESULT_ENDING, ending)
        tl.store(floats + fields.RESULT_SCORE, score - bonus)
        tl.store(floats + fields.RESULT_RANK, rank)


@triton.jit
def _is_looping(generated: tl.tensor, count: tl.tensor, FIRST_TIMESTAMP: tl.constexpr) -> tl.tensor:
    periods = tl.arange(0, fields.LOOP_MAX_PERIOD)[:, None] + 1
    back = tl.arange(0, fields.LOOP_MAX_PERIOD * fields.LOOP_REPEATS)[None, :]
    runs = tl.maximum(periods * fields.LOOP_REPEATS, fields.LOOP_MIN_TOKENS)
    compared = (back < runs) & (count >= runs + periods)
    recent = tl.minimum(tl.load(generated + count - 1 - back, back < count, 0), FIRST_TIMESTAMP)
    earlier = tl.minimum(tl.load(generated + count - 1 - back - periods, compared, -1), FIRST_TIMESTAMP)
    matches = tl.sum((recent == earlier).to(tl.int32), 1, keep_dims=True)
    return tl.max((matches == runs).to(tl.int32)) > 0


@triton.jit
def _update_beams(
    first_rows: tl.tensor,
    records: tl.tensor,
    float_records: tl.tensor,
    history: tl.tensor,
    stopped_tickets: tl.tensor,
    top_tokens: tl.tensor,
    top_logprobs: tl.tensor,
    end_logprobs: tl.tensor,
    top_bonuses: tl.tensor,
    top_nodes: tl.tensor,
    top_at_risk: tl.tensor,
    end_bonuses: tl.tensor,
    FIRST_TIMESTAMP: tl.constexpr,
    POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    await_inputs()
    slot = tl.program_id(0)
    record, floats = records + slot * fields.RECORD_SIZE, float_records + slot * fields.RECORD_SIZE
    first_row, width = tl.load(first_rows + slot), tl.load(record + fields.WIDTH)
    prompt_length, length = tl.load(record + fields.PROMPT_LENGTH), tl.load(record + fields.LENGTH)
    steps, finished = tl.load(record + fields.STEPS), tl.load(record + fields.FINISHED)
    first_cell, max_length = tl.load(record + fields.FIRST_CELL), tl.load(record + fields.MAX_LENGTH)
    finish_after, cut_loops = tl.load(record + fields.FINISH_AFTER), tl.load(record + fields.CUT_LOOPS)
    has_terms = tl.load(record + fields.TERMS) != 0
    if (first_row < 0) | (tl.load(record + fields.STOPPED) != 0):
        return
    lanes = history + slot * fields.LANES * fields.PLANES * POSITIONS
    beams, positions = tl.arange(0, fields.BEAMS), tl.arange(0, BLOCK)

    parents_available, parent_row = width, first_row
    draft_score = tl.zeros([], tl.float32)
    if steps == 0:
        drafted = (positions >= prompt_length) & (positions < length)
        predicting = first_row + positions - 1
        logprobs = tl.load(top_logprobs + predicting * fields.BEAMS, drafted, 0.0)
        written = tl.load(lanes + fields.TOKENS * POSITIONS + positions, drafted, 0)
        rejected = tl.load(top_tokens + predicting * fields.BEAMS, drafted, 0) != written
        rejected |= tl.load(end_logprobs + predicting, drafted, 0.0) > logprobs
        length = tl.min(tl.where(rejected, positions, length), 0)
        accepted = drafted & (positions < length)
        tl.store(lanes + fields.LOGPROBS * POSITIONS + positions, logprobs.to(tl.int32, bitcast=True), accepted)
        draft_score = tl.sum(tl.where(accepted, logprobs, 0.0), 0)
        parents_available, parent_row = 1, first_row + length - 1
        tl.debug_barrier()

    # Candidate c continues beam c // 8 with its (c % 8)th best token. A new record's scores are zero.
    candidates = tl.arange(0, fields.BEAMS * fields.BEAMS)
    real = (candidates // fields.BEAMS < parents_available) & (candidates % fields.BEAMS < width)
    totals = tl.load(floats + fields.SCORES + candidates // fields.BEAMS) + draft_score
    totals += tl.load(top_logprobs + parent_row * fields.BEAMS + candidates, real, float("-inf"))
    totals += tl.load(top_bonuses + parent_row * fields.BEAMS + candidates, real & has_terms, 0.0)
    totals = tl.where(totals == totals, totals, float("-inf"))
    ahead = (totals[None, :] > totals[:, None]) | (
        (totals[None, :] == totals[:, None]) & (candidates[None, :] < candidates[:, None])
    )
    ranks = tl.sum((ahead & real[None, :]).to(tl.int32), 1)
    placed = (ranks[None, :] == beams[:, None]) & real[None, :]
    chosen = tl.sum(tl.where(placed, candidates[None, :], 0), 1)
    scores = tl.max(tl.where(placed, totals[None, :], float("-inf")), 1)
    kept = beams < width
    tokens = tl.load(top_tokens + parent_row * fields.BEAMS + chosen, kept, 0)
    token_logprobs = tl.load(top_logprobs + parent_row * fields.BEAMS + chosen, kept, 0.0)
    nodes = tl.load(top_nodes + parent_row * fields.BEAMS + chosen, kept & has_terms, 0)
    at_risk = tl.load(top_at_risk + parent_row * fields.BEAMS + chosen, kept & has_terms, 0.0)
    earned = tl.load(floats + fields.BONUSES + chosen // fields.BEAMS)
    earned += tl.load(top_bonuses + parent_row * fields.BEAMS + chosen, kept & has_terms, 0.0)

    end_bonus = tl.load(end_bonuses + parent_row + beams, (beams < parents_available) & has_terms, 0.0)
    earned_at_end = tl.load(floats + fields.BONUSES + beams) + end_bonus
    end_scores = tl.load(floats + fields.SCORES + beams) + draft_score
    end_scores += tl.load(end_logprobs + parent_row + beams, beams < parents_available, float("-inf")) + end_bonus
    finishing = tl.sum((end_scores > tl.min(tl.where(kept, scores, float("inf")), 0)).to(tl.int32), 0)
    scored_tokens = length + 1 - prompt_length
    if finishing > 0:
        score, beam = tl.max(end_scores, 0, return_indices=True)
        bonus = tl.sum(tl.where(beams == beam, earned_at_end, 0.0), 0)
        _offer_result(record, floats, lanes, beam, length, score, bonus, scored_tokens, fields.ENDED, POSITIONS, BLOCK)

    parents = chosen // fields.BEAMS
    moved = (kept & (parents != beams))[:, None] & (positions < length)[None, :]
    source = lanes + parents[:, None] * fields.PLANES * POSITIONS + positions[None, :]
    own_lanes = lanes + beams * fields.PLANES * POSITIONS
    destination = own_lanes[:, None] + positions[None, :]
    inherited_tokens = tl.load(source + fields.TOKENS * POSITIONS, moved)
    inherited_cells = tl.load(source + fields.CELLS * POSITIONS, moved)
    inherited_logprobs = tl.load(source + fields.LOGPROBS * POSITIONS, moved)
    tl.debug_barrier()
    tl.store(destination + fields.TOKENS * POSITIONS, inherited_tokens, moved)
    tl.store(destination + fields.CELLS * POSITIONS, inherited_cells, moved)
    tl.store(destination + fields.LOGPROBS * POSITIONS, inherited_logprobs, moved)
    new_cells = first_cell + prompt_length + (length - prompt_length) * width + beams
    tl.store(own_lanes + fields.TOKENS * POSITIONS + length, tokens, kept)
    tl.store(own_lanes + fields.CELLS * POSITIONS + length, new_cells, kept)
    tl.store(own_lanes + fields.LOGPROBS * POSITIONS + length, token_logprobs.to(tl.int32, bitcast=True), kept)
    tl.store(floats + fields.SCORES + beams, scores, kept)
    tl.store(floats + fields.BONUSES + beams, earned, kept)
    tl.store(floats + fields.AT_RISK + beams, at_risk, kept)
    tl.store(record + fields.NODES + beams, nodes, kept)
    length += 1
    tl.debug_barrier()

    stopped = finished + finishing >= finish_after
    looping = (cut_loops != 0) & (length % fields.LOOP_CHECK_EVERY == 0)
    if looping:
        generated = lanes + fields.TOKENS * POSITIONS + prompt_length
        looping = _is_looping(generated, length - prompt_length, FIRST_TIMESTAMP)
    cut = ~stopped & (looping | (length >= max_length))
    if cut:
        ending = tl.where(looping, fields.LOOPING, fields.OUT_OF_ROOM)
        top_score, its_bonus = tl.max(scores, 0), tl.sum(tl.where(beams == 0, earned, 0.0), 0)
        _offer_result(record, floats, lanes, 0, length, top_score, its_bonus, scored_tokens, ending, POSITIONS, BLOCK)
    tl.store(record + fields.LENGTH, length)
    tl.store(record + fields.STEPS, steps + 1)
    tl.store(record + fields.FINISHED, finished + finishing)
    if stopped | cut:
        tl.store(record + fields.STOPPED, 1)
        tl.store(stopped_tickets + slot, tl.load(record + fields.TICKET))


def update_beams(state: DecoderState, rows: int) -> None:
    positions = state.dimensions.text_positions
    _update_beams[(state.capacity.slots,)](
        state.first_rows,
        state.records,
        state.float_records,
        state.history,
        state.stopped_tickets,
        state.top_tokens,
        state.top_logprobs,
        state.end_logprobs,
        state.top_bonuses,
        state.top_nodes,
        state.top_at_risk,
        state.end_bonuses,
        FIRST_TIMESTAMP=state.vocabulary.first_timestamp,
        POSITIONS=positions,
        BLOCK=triton.next_power_of_2(positions),
        num_warps=8,
        launch_pdl=can_overlap(),
    )
