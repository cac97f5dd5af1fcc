"""The memory plan's arithmetic, at the sizes of the released models."""

from dataclasses import replace

import pytest
import torch

from tests.kernels.small import DIMENSIONS, small_vocabulary
from whisper_trt.engine import memory
from whisper_trt.errors import StartupError
from whisper_trt.kernels.kept import page_bytes
from whisper_trt.kernels.reference.fp8 import FP8
from whisper_trt.kernels.state import DecoderState, Search
from whisper_trt.model.checkpoint import Checkpoint, Dimensions
from whisper_trt.options import MAX_BEAM_SIZE


def shaped(name, dimensions, alignment_heads):
    return Checkpoint(name, dimensions, None, tuple((0, head) for head in range(alignment_heads)), {}, False)


LARGE = shaped("large-v3", Dimensions(128, 1280, 32, 20, 32, 20, 1500, 448, 51866), 10)
TURBO = shaped("turbo", replace(LARGE.dimensions, decoder_layers=4), 6)
BASE = shaped("base", Dimensions(80, 512, 6, 8, 6, 8, 1500, 448, 51865), 8)
WEIGHT_BYTES = {"base": 2 * 73_000_000, "large-v3": 2 * 1_550_000_000, "turbo": 2 * 809_000_000}


def left_after_weights(checkpoint, card_gb):
    """Cards hold a little less than their name says: a 16 GB T4 shows 15 GiB, and CUDA takes some of that."""
    return int(card_gb * 15 / 16 * memory.GIB) - memory._CONTEXT_BYTES - WEIGHT_BYTES[checkpoint.name]


def fit(wanted, available, checkpoint, cross_dtype=torch.float16):
    return memory.fit_slots([wanted], available, [checkpoint], cross_dtype)[0]


@pytest.mark.parametrize(("checkpoint", "card_gb", "fewest"), [(TURBO, 8, 32), (LARGE, 16, 16)])
def test_the_plan_takes_the_most_windows_that_fit_the_card(checkpoint, card_gb, fewest):
    available = left_after_weights(checkpoint, card_gb)
    slots = fit(256, available, checkpoint)
    assert slots >= fewest
    assert memory.bytes_needed(slots, checkpoint, torch.float16) <= available
    assert memory.bytes_needed(slots + 1, checkpoint, torch.float16) > available


def test_the_plan_takes_no_more_than_is_wanted():
    assert fit(4, left_after_weights(LARGE, 80), LARGE) == 4


def test_an_fp8_cache_holds_more_windows():
    available = left_after_weights(LARGE, 16)
    assert fit(256, available, LARGE, FP8) > fit(256, available, LARGE)


def test_a_card_too_small_for_one_window_is_refused():
    with pytest.raises(StartupError, match=r"too little memory for large-v3.*smaller --model"):
        fit(64, left_after_weights(LARGE, 4), LARGE)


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


@pytest.mark.parametrize("checkpoint", [BASE, TURBO, LARGE])
def test_the_weights_size_follows_from_the_dimensions(checkpoint):
    assert memory.weight_bytes(checkpoint.dimensions) == pytest.approx(WEIGHT_BYTES[checkpoint.name], rel=0.01)


@pytest.mark.parametrize("card_gb", [8, 16, 24, 80])
@pytest.mark.parametrize("streams", [0, 10, 1200])
def test_a_model_alone_has_all_the_memory(card_gb, streams):
    available = left_after_weights(TURBO, card_gb)
    slots = fit(memory.live_gpu_slots(available, TURBO, torch.half) if streams else 128, available, TURBO)
    spare = available - memory.bytes_needed(slots, TURBO, torch.half)
    pages = memory.pages_for(streams, spare, TURBO.dimensions, torch.half)
    assert memory.plan([memory.Demand(TURBO)], available, None, streams, torch.half) == [(slots, pages)]


@pytest.mark.parametrize("available_gb", [5, 9, 20, 70, 135])
@pytest.mark.parametrize("checkpoints", [(TURBO, BASE), (TURBO, LARGE), (BASE, LARGE, TURBO)])
def test_several_models_fit_together_and_kept_frames_leave_a_quarter(available_gb, checkpoints):
    spare = available_gb * memory.GIB
    shares = memory.plan(list(map(memory.Demand, checkpoints)), spare, None, 1200, torch.half)
    kept = []
    for checkpoint, share in zip(checkpoints, shares, strict=True):
        spare -= memory.bytes_needed(share.slots, checkpoint, torch.half)
        kept.append(share.pages * page_bytes(checkpoint.dimensions, torch.half))
    assert all(share.slots >= 1 and share.pages >= 0 for share in shares)
    assert sum(kept) <= 0.75 * spare and sum(kept[1:]) <= 0.75 * spare / 4


def test_engines_built_for_a_small_batch_limit_only_their_own_model():
    demands = [memory.Demand(TURBO, built_for=4), memory.Demand(BASE)]
    assert memory.plan(demands, 70 * memory.GIB, None, 0, torch.half) == [(4, 0), (128, 0)]


def test_models_that_do_not_fit_after_their_weights_are_told_which_would():
    with pytest.raises(StartupError, match=r"\(turbo 2\.\d, large-v3 4\.\d\).*turbo would fit"):
        memory.plan([memory.Demand(TURBO), memory.Demand(LARGE)], memory.GIB, None, 0, torch.half)
