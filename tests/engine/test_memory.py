"""The memory plan's arithmetic, at the sizes of the released models."""

from dataclasses import replace

import pytest
import torch

from tests.kernels.small import DIMENSIONS, small_vocabulary
from whisper_trt.engine import memory
from whisper_trt.errors import StartupError
from whisper_trt.kernels.reference.fp8 import FP8
from whisper_trt.kernels.state import DecoderState, Search
from whisper_trt.model.checkpoint import Checkpoint, Dimensions
from whisper_trt.options import MAX_BEAM_SIZE


def shaped(name, dimensions, alignment_heads):
    return Checkpoint(name, dimensions, None, tuple((0, head) for head in range(alignment_heads)), {}, False)


LARGE = shaped("large-v3", Dimensions(128, 1280, 32, 20, 32, 20, 1500, 448, 51866), 10)
TURBO = shaped("turbo", replace(LARGE.dimensions, decoder_layers=4), 6)
WEIGHT_BYTES = {"large-v3": 2 * 1_550_000_000, "turbo": 2 * 809_000_000}


def left_after_weights(checkpoint, card_gb):
    """Cards hold a little less than their name says: a 16 GB T4 shows 15 GiB, and CUDA takes some of that."""
    return int(card_gb * 15 / 16 * memory.GIB) - memory._CONTEXT_BYTES - WEIGHT_BYTES[checkpoint.name]


@pytest.mark.parametrize(("checkpoint", "card_gb", "fewest"), [(TURBO, 8, 32), (LARGE, 16, 16)])
def test_the_plan_takes_the_most_windows_that_fit_the_card(checkpoint, card_gb, fewest):
    available = left_after_weights(checkpoint, card_gb)
    slots = memory.fit_slots(256, available, checkpoint, torch.float16)
    assert slots >= fewest
    assert memory.bytes_needed(slots, checkpoint, torch.float16) <= available
    assert memory.bytes_needed(slots + 1, checkpoint, torch.float16) > available


def test_the_plan_takes_no_more_than_is_wanted():
    assert memory.fit_slots(4, left_after_weights(LARGE, 80), LARGE, torch.float16) == 4


def test_an_fp8_cache_holds_more_windows():
    available = left_after_weights(LARGE, 16)
    assert memory.fit_slots(256, available, LARGE, FP8) > memory.fit_slots(256, available, LARGE, torch.float16)


def test_a_card_too_small_for_one_window_is_refused():
    with pytest.raises(StartupError, match=r"too little memory for large-v3.*smaller --model"):
        memory.fit_slots(64, left_after_weights(LARGE, 4), LARGE, torch.float16)


@pytest.mark.parametrize("slots", [1, 5, 64])
def test_the_widest_and_longest_search_always_fits(slots):
    capacity = memory.capacity_for(slots, LARGE.dimensions)
    for prompt in (1, 224, 447):
        search = Search(prompt=(0,) * prompt, max_tokens=448 - prompt, width=MAX_BEAM_SIZE)
        assert search.cells <= capacity.cells and max(search.first_rows, search.width) <= capacity.rows


def test_each_further_window_is_planned_as_the_state_allocates_it():
    checkpoint = shaped("small", replace(DIMENSIONS, decoder_layers=8, audio_positions=1500), 2)

    def allocated(slots):
        capacity = memory.capacity_for(slots, checkpoint.dimensions)
        arguments = checkpoint.dimensions, small_vocabulary("cpu"), checkpoint.alignment_heads, capacity
        tensors = vars(DecoderState(*arguments, torch.float16, torch.float16)).values()
        storages = [tensor.untyped_storage() for tensor in tensors if isinstance(tensor, torch.Tensor)]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    planned = [memory.bytes_needed(slots, checkpoint, torch.float16) for slots in (8, 16)]
    assert allocated(16) - allocated(8) == pytest.approx(planned[1] - planned[0], rel=0.03)
