"""Gives a search's key terms their bonus, along a prefix tree of their tokens.

Each beam is at a node of the tree. A token that leads to one of that node's children, or of the root's, earns a bonus.
What a term has earned is *at risk* until it is complete and its word has ended: any other token takes it back.
"""

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.state import DecoderState

_Option = tuple[
    int, float, float, int, float
]  # A token, its log-probability, its bonus, its node, and what is at risk.


def boost_terms(state: DecoderState, logits: Tensor) -> None:
    """After `score_rows`: chooses each row's best continuations again, by their log-probability and bonus together."""
    for slot, rows in state.running_rows(len(logits)):
        record = state.records[slot].tolist()
        for row, described in enumerate(state.rows[rows].tolist(), start=rows.start):
            if record[fields.TERMS] and described[fields.ROW_POSITION] + 1 >= record[fields.PROMPT_LENGTH]:
                beam = described[fields.ROW_BEAM]
                at_risk = float(state.float_records[slot, fields.AT_RISK + beam])
                tree = state.term_nodes[record[fields.TERMS] :]
                _boost_row(
                    state, row, logits[row].float(), tree, record[fields.NODES + beam], at_risk, record[fields.WIDTH]
                )


def _boost_row(
    state: DecoderState, row: int, logits: Tensor, tree: Tensor, node: int, at_risk: float, width: int
) -> None:
    log_sum = logits[state.top_tokens[row, 0]] - state.top_logprobs[row, 0]
    ending = int(tree[node, fields.NODE_ENDING])

    def still_at_risk(tokens: Tensor) -> Tensor:
        continues = (state.vocabulary.flags[tokens] & fields.CONTINUES_WORD) != 0
        return at_risk * ((continues & (ending == fields.ENDS_WITH_WORD)) | (not ending))

    options: list[_Option] = []
    for parent in dict.fromkeys([node, 0]):
        first, count = tree[parent, fields.NODE_FIRST_CHILD : fields.NODE_CHILDREN + 1].tolist()
        children = torch.arange(first, first + count, device=tree.device)
        tokens = tree[children, fields.NODE_TOKEN]
        logprobs, risked = (logits[tokens] - log_sum).clamp(max=0), still_at_risk(tokens)
        gains = tree[children, fields.NODE_BONUS].view(torch.float32).minimum(-fields.REFUNDED * logprobs)
        bonuses, then_at_risk = (gains, risked + gains) if parent else (gains - risked, gains)
        chosen = (logprobs + bonuses).argsort(descending=True)[:width]
        options += zip(
            *(each[chosen].tolist() for each in (tokens, logprobs, bonuses, children, then_at_risk)), strict=True
        )
    tokens, logprobs = state.top_tokens[row, :width], state.top_logprobs[row, :width]
    for token, logprob, lost in zip(tokens.tolist(), logprobs.tolist(), still_at_risk(tokens).tolist(), strict=True):
        options.append((token, logprob, -lost, 0, 0.0))

    best: dict[int, _Option] = {}
    for option in sorted(options, key=lambda option: -(option[1] + option[2])):
        best.setdefault(option[0], option)
    outputs = state.top_tokens, state.top_logprobs, state.top_bonuses, state.top_nodes, state.top_at_risk
    for output, values in zip(outputs, zip(*list(best.values())[:width], strict=True), strict=True):
        output[row, :width] = output.new_tensor(values)
    state.end_bonuses[row] = 0.0 if ending else -at_risk
