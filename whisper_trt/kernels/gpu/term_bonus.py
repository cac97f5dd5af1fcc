"""One program for each row, which holds the best continuations so far in its registers."""

import triton
import triton.language as tl
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.gpu.cache_key import FIELDS_DIGEST
from whisper_trt.kernels.gpu.overlap import await_inputs, can_overlap
from whisper_trt.kernels.state import DecoderState

_BEAMS = tl.constexpr(fields.BEAMS)
_BLOCK = 256


@triton.jit
def _still_at_risk(flags: tl.tensor, tokens: tl.tensor, ending: tl.tensor, at_risk: tl.tensor) -> tl.tensor:
    continues = (tl.load(flags + tokens) & fields.CONTINUES_WORD) != 0
    return tl.where((ending == 0) | ((ending == fields.ENDS_WITH_WORD) & continues), at_risk, 0.0)


@triton.jit
def _boost_terms(
    logits: tl.tensor,
    flags: tl.tensor,
    rows: tl.tensor,
    records: tl.tensor,
    float_records: tl.tensor,
    term_nodes: tl.tensor,
    top_tokens: tl.tensor,
    top_logprobs: tl.tensor,
    top_bonuses: tl.tensor,
    top_nodes: tl.tensor,
    top_at_risk: tl.tensor,
    end_bonuses: tl.tensor,
    STRIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    await_inputs()
    row = tl.program_id(0)
    described = rows + row * fields.ROW_SIZE
    slot, beam = tl.load(described + fields.ROW_SLOT), tl.load(described + fields.ROW_BEAM)
    if slot < 0:
        return
    record = records + slot * fields.RECORD_SIZE
    root = tl.load(record + fields.TERMS)
    if (root == 0) | (tl.load(described + fields.ROW_POSITION) + 1 < tl.load(record + fields.PROMPT_LENGTH)):
        return
    tree, node = term_nodes + root * fields.NODE_SIZE, tl.load(record + fields.NODES + beam)
    at_risk = tl.load(float_records + slot * fields.RECORD_SIZE + fields.AT_RISK + beam)
    ending = tl.load(tree + node * fields.NODE_SIZE + fields.NODE_ENDING)
    row_logits, places = logits + row.to(tl.int64) * STRIDE, tl.arange(0, _BEAMS)
    top, used = row * _BEAMS + places, places < tl.load(record + fields.WIDTH)
    log_sum = tl.load(row_logits + tl.load(top_tokens + row * _BEAMS)).to(tl.float32) - tl.load(
        top_logprobs + row * _BEAMS
    )

    best_tokens, best_logprobs = tl.load(top_tokens + top, used, 0), tl.load(top_logprobs + top, used, 0.0)
    best_bonuses = -_still_at_risk(flags, best_tokens, ending, at_risk)
    best_nodes, best_at_risk = tl.zeros([_BEAMS], tl.int32), tl.zeros([_BEAMS], tl.float32)
    for turn in range(1 + (node > 0).to(tl.int32)):  # The root's children, and then the node's.
        parent = tree + turn * node * fields.NODE_SIZE
        first = tl.load(parent + fields.NODE_FIRST_CHILD)
        end = first + tl.load(parent + fields.NODE_CHILDREN)
        for start in range(first, end, BLOCK):
            children = start + tl.arange(0, BLOCK)
            tokens = tl.load(tree + children * fields.NODE_SIZE + fields.NODE_TOKEN, children < end, 0)
            offered = tl.load(tree + children * fields.NODE_SIZE + fields.NODE_BONUS, children < end, 0)
            logprobs = tl.minimum(tl.load(row_logits + tokens).to(tl.float32) - log_sum, 0.0)
            gains = tl.minimum(offered.to(tl.float32, bitcast=True), -fields.REFUNDED * logprobs)
            risked = _still_at_risk(flags, tokens, ending, at_risk)
            bonuses, then_at_risk = tl.where(turn > 0, gains, gains - risked), tl.where(turn > 0, risked + gains, gains)
            keys = tl.where(children < end, logprobs + bonuses, float("-inf"))
            best_keys = tl.where(used, best_logprobs + best_bonuses, float("inf"))
            key = tl.max(keys, 0)
            while (key >= tl.min(best_keys, 0)) & (key > float("-inf")):
                child = tl.min(tl.where(keys == key, children, end), 0)
                chosen = children == child
                token = tl.sum(tl.where(chosen, tokens, 0), 0)
                # It takes the place of the same token if that is there, and otherwise of the worst.
                rivals = tl.where(used & (best_tokens == token), float("-inf"), best_keys)
                taken = (places == tl.argmin(rivals, 0)) & (key >= best_keys - 1e-5)
                best_tokens, best_nodes = tl.where(taken, token, best_tokens), tl.where(taken, child, best_nodes)
                best_logprobs = tl.where(taken, tl.sum(tl.where(chosen, logprobs, 0.0), 0), best_logprobs)
                best_bonuses = tl.where(taken, tl.sum(tl.where(chosen, bonuses, 0.0), 0), best_bonuses)
                best_at_risk = tl.where(taken, tl.sum(tl.where(chosen, then_at_risk, 0.0), 0), best_at_risk)
                best_keys, keys = tl.where(taken, key, best_keys), tl.where(chosen, float("-inf"), keys)
                key = tl.max(keys, 0)

    totals = tl.where(used, best_logprobs + best_bonuses, float("-inf"))
    totals = tl.where(totals == totals, totals, float("-inf"))
    ahead = (totals[None, :] > totals[:, None]) | (
        (totals[None, :] == totals[:, None]) & (places[None, :] < places[:, None])
    )
    ranked = row * _BEAMS + tl.sum(ahead.to(tl.int32), 1)
    tl.debug_barrier()
    tl.store(top_tokens + ranked, best_tokens, used)
    tl.store(top_logprobs + ranked, best_logprobs, used)
    tl.store(top_bonuses + ranked, best_bonuses, used)
    tl.store(top_nodes + ranked, best_nodes, used)
    tl.store(top_at_risk + ranked, best_at_risk, used)
    tl.store(end_bonuses + row, tl.where(ending == 0, -at_risk, 0.0))


def boost_terms(state: DecoderState, logits: Tensor) -> None:
    _boost_terms[(len(logits),)](
        logits,
        state.vocabulary.flags,
        state.rows,
        state.records,
        state.float_records,
        state.term_nodes,
        state.top_tokens,
        state.top_logprobs,
        state.top_bonuses,
        state.top_nodes,
        state.top_at_risk,
        state.end_bonuses,
        STRIDE=logits.shape[1],
        BLOCK=_BLOCK,
        num_warps=2,
        launch_pdl=can_overlap(),
    )
