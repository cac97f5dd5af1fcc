import triton
import triton.language as tl
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.gpu.cache_key import FIELDS_DIGEST
from whisper_trt.kernels.state import DecoderState


@triton.jit
def _embed(
    row_slots: tl.tensor,
    first_rows: tl.tensor,
    records: tl.tensor,
    history: tl.tensor,
    rows: tl.tensor,
    embeddings: tl.tensor,
    positions: tl.tensor,
    hidden: tl.tensor,
    MODEL_WIDTH: tl.constexpr,
    POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    row = tl.program_id(0)
    listed_slot = tl.load(row_slots + row)
    slot = tl.maximum(listed_slot, 0)
    record = records + slot * fields.RECORD_SIZE
    running = (listed_slot >= 0) & (tl.load(record + fields.STOPPED) == 0)
    offset = tl.where(running, row - tl.load(first_rows + slot), 0)
    first_step = tl.load(record + fields.STEPS) == 0
    beam = tl.where(first_step, 0, offset)
    position = tl.where(running & ~first_step, tl.load(record + fields.LENGTH) - 1, offset)
    entry = history + (slot * fields.LANES + beam) * fields.PLANES * POSITIONS + position
    token = tl.load(entry + fields.TOKENS * POSITIONS, running, 0)
    known_cell = tl.load(entry + fields.CELLS * POSITIONS, running & ~first_step, 0)
    cell = tl.where(running & first_step, tl.load(record + fields.FIRST_CELL) + position, known_cell)
    tl.store(entry + fields.CELLS * POSITIONS, cell, running & first_step)

    described = rows + row * fields.ROW_SIZE
    tl.store(described + fields.ROW_SLOT, tl.where(running, slot, -1))
    tl.store(described + fields.ROW_BEAM, beam)
    tl.store(described + fields.ROW_POSITION, position)
    tl.store(described + fields.ROW_CELL, cell)
    tl.store(described + fields.ROW_FRESH, tl.where(first_step, offset, 0))

    columns = tl.arange(0, BLOCK)
    inside = columns < MODEL_WIDTH
    embedded = tl.load(embeddings + token * MODEL_WIDTH + columns, inside)
    embedded += tl.load(positions + position * MODEL_WIDTH + columns, inside)
    tl.store(hidden + row * MODEL_WIDTH + columns, embedded, inside)


def embed(state: DecoderState, embeddings: Tensor, positions: Tensor, rows: int) -> Tensor:
    width = state.dimensions.width
    _embed[(rows,)](
        state.row_slots,
        state.first_rows,
        state.records,
        state.history,
        state.rows,
        embeddings,
        positions,
        state.hidden,
        MODEL_WIDTH=width,
        POSITIONS=state.dimensions.text_positions,
        BLOCK=triton.next_power_of_2(width),
    )
    return state.hidden[:rows]
