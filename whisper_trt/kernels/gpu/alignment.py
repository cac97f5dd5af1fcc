"""Every size is an argument and not a constant, so that no window makes Triton compile in mid-service."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_MEDIAN_BLOCK = 256


@triton.jit
def _median_of_three(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(a, b), tl.minimum(tl.maximum(a, b), c))


@triton.jit
def _middle_of_four(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The two that are neither the least nor the greatest, in either order."""
    return tl.maximum(tl.minimum(a, b), tl.minimum(c, d)), tl.minimum(tl.maximum(a, b), tl.maximum(c, d))


@triton.jit
def _middle_of_five(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, e: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    least = tl.minimum(tl.minimum(a, b), tl.minimum(c, d))
    greatest = tl.maximum(tl.maximum(a, b), tl.maximum(c, d))
    first, second = _middle_of_four(a, b, c, d)
    return first, second, _median_of_three(least, greatest, e)


@triton.jit
def _at(row: tl.tensor, frame: tl.tensor, frames: tl.tensor) -> tl.tensor:
    return tl.load(row + tl.minimum(tl.maximum(frame, 0), frames - 1))


@triton.jit(do_not_specialize=["heads", "rows", "frames"])
def _sum_medians(weights: tl.tensor, sums: tl.tensor, heads: int, rows: int, frames: int, BLOCK: tl.constexpr) -> None:
    row, own = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for head in range(heads):
        line = weights + (head * rows + row) * frames
        # The least and the greatest of any five of seven values cannot be their median, and so on down.
        a, b, c = _middle_of_five(
            _at(line, own - 3, frames),
            _at(line, own - 2, frames),
            _at(line, own - 1, frames),
            _at(line, own, frames),
            _at(line, own + 1, frames),
        )
        a, b = _middle_of_four(a, b, c, _at(line, own + 2, frames))
        total += _median_of_three(a, b, _at(line, own + 3, frames))
    tl.store(sums + row * frames + own, total, own < frames)


def sum_medians(weights: Tensor) -> Tensor:
    heads, rows, frames = weights.shape
    sums = weights.new_empty(rows, frames)
    _sum_medians[(rows, triton.cdiv(frames, _MEDIAN_BLOCK))](weights, sums, heads, rows, frames, BLOCK=_MEDIAN_BLOCK)
    return sums


@triton.jit
def _greater(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit(do_not_specialize=["rows", "frames"])
def _warp_time(
    alignment: tl.tensor,
    all_entries: tl.tensor,
    all_totals: tl.tensor,
    starts: tl.tensor,
    rows: int,
    frames: int,
    BLOCK: tl.constexpr,
) -> None:
    # One program. Its threads pass each row's totals to their neighbours through memory, hence the barrier.
    each = tl.arange(0, BLOCK)
    inside = each < frames
    above = tl.where(each == 0, 0.0, float("-inf"))
    for row in range(rows):
        weights = tl.load(alignment + row * frames + each, inside, 0.0)
        sums = tl.cumsum(weights, 0)
        entries = weights - sums + above
        totals = sums + tl.associative_scan(entries, 0, _greater)
        tl.store(all_entries + row * frames + each, entries, inside)
        tl.store(all_totals + row * frames + each, totals, inside)
        tl.debug_barrier()
        above = tl.maximum(totals, tl.load(all_totals + row * frames + tl.maximum(each - 1, 0), inside, 0.0))

    frame = frames - 1
    for back in range(rows):
        row = rows - 1 - back
        entries = tl.load(all_entries + row * frames + each, each <= frame, float("-inf"))
        frame = tl.min(tl.where(entries == tl.max(entries, 0), each, frame), 0)  # In range even if they are NaN.
        tl.store(starts + row, frame)
        straight_up = all_totals + tl.maximum(row - 1, 0) * frames + frame
        diagonal = tl.load(straight_up - 1, frame > 0, float("-inf")) >= tl.load(straight_up)
        frame -= (diagonal & (frame > 0)).to(tl.int32)


def warp_time(alignment: Tensor, most_frames: int) -> Tensor:
    rows, frames = alignment.shape
    starts = alignment.new_empty(rows, dtype=torch.int32)
    scratch = torch.empty_like(alignment), torch.empty_like(alignment)
    _warp_time[(1,)](alignment, *scratch, starts, rows, frames, BLOCK=triton.next_power_of_2(most_frames), num_warps=8)
    return starts
