"""The real engine on the CPU, without the transcription layer above it."""

import hashlib
from contextlib import closing
from dataclasses import fields
from functools import cache
from unittest import mock

import torch

from tests.model.oracle import tiny_folder
from whisper_trt.audio.mel import FRAME_REACH
from whisper_trt.engine.core import EngineCore, Speed
from whisper_trt.engine.folding import Folds
from whisper_trt.engine.load.loading import load_runners
from whisper_trt.engine.packing import Packer, Placed, sample_count, write_samples
from whisper_trt.engine.requests import Request
from whisper_trt.kernels.fields import FRAME_FIRST, FRAME_FIRST_PAGE, FRAME_SAMPLE
from whisper_trt.kernels.state import Search
from whisper_trt.model.checkpoint import load_checkpoint
from whisper_trt.options import EngineOptions, TranscriptionOptions

ANY_SPEED = Speed(0.02, 0.005)


def request(audio, **settings):
    """Greedy and in English unless told otherwise. Takes the fields of a request and those of its options."""
    own = {field.name: settings.pop(field.name) for field in fields(Request) if field.name in settings}
    own = {"language": "en"} | own
    return Request(
        audio=audio, options=TranscriptionOptions(language=own["language"], **{"beam_size": 1} | settings), **own
    )


@cache
def tiny_engine(max_batch_size=8, full_windows=True, precision="float32"):
    """With full windows and in float32 by default, which is what the oracles compute."""
    checkpoint, encoded = _tiny()
    engine = Engine(checkpoint, max_batch_size, full_windows, precision)
    run = engine.runner._encoder_pass.run

    def encode_once(encoder, samples, frames, attend, kept=None, pairs=None):
        """The tests decode the same few clips many times, and the encoder would take most of their time."""
        if frames[:, FRAME_FIRST_PAGE].max() >= 0:  # A partial's pass also keeps its frames.
            return run(encoder, samples, frames, attend, kept, pairs)
        heard = samples[: frames[:, FRAME_SAMPLE].max() + FRAME_REACH]
        key = hashlib.sha256(heard.numpy().tobytes() + frames[:, FRAME_FIRST:].numpy().tobytes()).digest()
        if key not in encoded:
            encoded[key] = run(encoder, samples, frames, attend)
        return encoded[key]

    engine.runner._encoder_pass.run = encode_once
    return engine


def packed(clips, groups=None):
    """The samples and the frames of one encoder pass, which is folded if there are groups."""
    windows, packer = (
        [Placed(slot, clip, bool(groups)) for slot, clip in enumerate(clips)],
        Packer(groups and Folds(groups, groups), len(clips)),
    )
    write_samples(windows, (samples := torch.full((sample_count(windows),), torch.nan)).numpy())
    return samples, torch.from_numpy(packer.tables(windows, sum(map(packer.rows, windows)))[0])


@cache
def _tiny():
    return load_checkpoint(tiny_folder()), {}


class Engine:
    def __init__(self, checkpoint, max_batch_size=8, full_windows=True, precision="float32"):
        self.checkpoint, self.tokenizer = checkpoint, checkpoint.tokenizer
        options = EngineOptions(
            device="cpu", max_batch_size=max_batch_size, full_windows=full_windows, precision=precision
        )
        (self.runner,) = load_runners([checkpoint], options, torch.device("cpu"))

    def core(self):
        return closing(EngineCore(self.runner, self.checkpoint, ANY_SPEED))

    def decode(self, audio, **settings):
        with self.core() as core:
            return core.submit(request(audio, **settings)).result()

    @torch.no_grad()
    def logits(self, audio, tokens):
        """After each of the tokens: [tokens, vocabulary]."""
        outputs, run_stage = [], self.runner.decoder.run_stage

        def recorded(*arguments):
            outputs.append(run_stage(*arguments))
            return outputs[-1]

        self.runner.encode([Placed(0, audio, self.runner.limits.folds)])
        self.runner.begin(0, Search(prompt=tuple(tokens), max_tokens=1), first_cell=0)
        with mock.patch.object(self.runner.decoder, "run_stage", recorded):
            self.runner.step([(0, len(tokens))])
        self.runner.take_stopped()
        return outputs[-1][1][:, : self.checkpoint.dimensions.vocabulary]
