"""The order and the sums of loading on a GPU, with a card that only counts bytes."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from tests.engine.test_memory import BASE, LARGE, TURBO
from whisper_trt.engine import memory
from whisper_trt.engine.load import gpu
from whisper_trt.engine.load.loading import load_runners
from whisper_trt.engine.load.selection import only
from whisper_trt.engine.memory import GIB
from whisper_trt.errors import StartupError
from whisper_trt.kernels.kept import page_bytes
from whisper_trt.options import EngineOptions


class Card:
    def __init__(self):
        self.size, self.others, self.by_torch, self.by_tensorrt = 80 * GIB, 0, 0, 0
        self.others_at_each_load, self.events, self.given = 0, [], []

    @property
    def free(self):
        return self.size - memory._CONTEXT_BYTES - self.others - self.by_torch - self.by_tensorrt

    def store(self, checkpoint, flavour, capability, given):
        self.given.append(given)
        flavour = SimpleNamespace(save_compiled_kernels=lambda: self.events.append("saved"))
        return SimpleNamespace(checkpoint=checkpoint, flavour=flavour, max_batch_size=256, bytes_read=0)

    def on_torch(self, checkpoint, plugins):
        self.by_torch += memory.weight_bytes(checkpoint.dimensions) // 2
        return self._part("torch")

    def on_tensorrt(self, store, device):
        store.bytes_read += (size := memory.weight_bytes(store.checkpoint.dimensions) // 2)
        self.by_tensorrt += size
        return self._part("tensorrt")

    def _part(self, name):
        self.others += self.others_at_each_load
        self.events.append("weights")
        return SimpleNamespace(name=name, max_rows=10**6)

    def runner(self, model, state, encoder_batch, pages):
        checkpoint, slots = model.encoder_pass, state.slots
        self.by_torch += memory.bytes_needed(slots, checkpoint, torch.half)
        self.by_torch += pages * page_bytes(checkpoint.dimensions, model.kept_dtype)
        self.events.append("runner")
        assert self.free >= 0
        return SimpleNamespace(name=checkpoint.name, backend=model.encoder.name, slots=slots, pages=pages)

    def load(self, *checkpoints, **options):
        self.by_torch = self.by_tensorrt = 0
        options = EngineOptions(**{"device": "cuda:0", "backend": "torch"} | options)
        return load_runners(checkpoints, options, torch.device("cuda:0"), streams=1200)


@pytest.fixture
def card(monkeypatch):
    card = Card()
    cuda = {
        "device": nullcontext,
        "mem_get_info": lambda _: (card.free, card.size),
        "memory_reserved": lambda _: card.by_torch,
        "get_device_name": lambda _: "a card",
        "get_device_capability": lambda _: (9, 0),
    }
    parts = {
        **dict.fromkeys(("encoder_layers", "decoder_layers", "placed", "EncoderPass"), lambda first, *_: first),
        **dict.fromkeys(("verified_plugins", "load_flavour", "load_folds"), lambda *_: object()),
        **dict.fromkeys(("check_encoder", "check_decoder"), lambda *_: card.events.append("check")),
        **dict.fromkeys(("TorchEncoder", "Fp8Encoder", "TorchDecoder"), card.on_torch),
        **dict.fromkeys(("TensorRTEncoder", "TensorRTDecoder"), card.on_tensorrt),
        "Vocabulary": SimpleNamespace(of=lambda *given: SimpleNamespace(flags=SimpleNamespace(device=given[2]))),
        "DecoderState": lambda *given: given[3],
        "choose_backends": lambda *_: only("tensorrt"),
        "EngineStore": card.store,
        "GraphRunner": card.runner,
    }
    for module, stand_ins in ((torch.cuda, cuda), (gpu, parts)):
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(module, name, stand_in)
    return card


def test_all_weights_come_before_any_plan_and_given_engines_are_the_defaults(card):
    runners = card.load(TURBO, BASE, backend="auto", engine_dir="engines")
    assert card.events == ["weights"] * 4 + ["check"] * 4 + ["runner"] * 2 + ["saved"]
    assert [(each.name, each.backend) for each in runners] == [("turbo", "tensorrt"), ("base", "tensorrt")]
    assert list(map(str, card.given)) == ["engines", "None"]


def test_auto_falls_back_to_torch_for_every_model(card, monkeypatch):
    def check(decoder, checkpoint):
        if checkpoint is BASE:
            raise StartupError("It does not agree.")

    monkeypatch.setattr(gpu, "check_decoder", check)
    assert [each.backend for each in card.load(TURBO, BASE, backend="auto")] == ["torch", "torch"]


@pytest.mark.parametrize("backend", ["torch", "tensorrt"])
@pytest.mark.parametrize("checkpoints", [[TURBO], [TURBO, BASE]])
def test_a_limit_gives_the_plan_of_a_card_of_that_size_whatever_other_programs_do(card, backend, checkpoints):
    card.size = 12 * GIB
    expected = card.load(*checkpoints, backend=backend)
    for change in (0, 10 * GIB, -10 * GIB):
        card.size, card.others, card.others_at_each_load = 140 * GIB, 50 * GIB, change
        assert card.load(*checkpoints, backend=backend, gpu_memory_gb=12) == expected
        assert memory._CONTEXT_BYTES + card.by_torch + card.by_tensorrt <= 12 * GIB


def test_a_limit_gives_no_more_than_is_free(card):
    card.others = 74 * GIB
    assert card.load(TURBO, gpu_memory_gb=40) == card.load(TURBO)


def test_models_that_cannot_fit_are_refused_before_any_weights_are_loaded(card):
    with pytest.raises(StartupError, match=r"together.*turbo and base would fit"):
        card.load(TURBO, LARGE, BASE, gpu_memory_gb=6)
    assert not card.events
