"""Transcribes one sentence at start-up, so that no client is the first, and to see that folding does it no harm."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.audio.samples import to_samples
from whisper_trt.engine.core import EngineCore
from whisper_trt.engine.requests import OpenUtterance, Priority, Request, VoicesRequest
from whisper_trt.engine.runner import ModelRunner
from whisper_trt.errors import DecodingError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.speakers.voices import EXCERPT_SAMPLES

logger = logging.getLogger(__name__)

SENTENCE = Path(__file__).with_name("warm_up.ogg")  # Synthesised English speech.
_MOST_TOKENS = 24
_FIRST_PARTIAL = to_samples(1.5)
_KEY = 1


def warm_up(engine: EngineCore, runner: ModelRunner) -> None:
    """Language detection, a beam search and an alignment. Turns off folding, or kept frames, if it changes the text."""
    audio, options = read_audio(SENTENCE), TranscriptionOptions()
    request = Request(
        audio=audio, options=options, language="en", timestamps=False, align=True, max_tokens=_MOST_TOKENS
    )

    def transcribe(request: Request) -> str:
        result = engine.submit(
            replace(request, language=None), lambda last: request if last.languages else None
        ).result()
        return engine.checkpoint.tokenizer.decode(result.hypothesis.tokens)

    def by_partials() -> str:
        """The same text from the last of them, by then mostly from kept frames."""
        kept_frames = 0
        for end in (*range(_FIRST_PARTIAL, len(audio), _FIRST_PARTIAL // 2), len(audio)):
            utterance = OpenUtterance(_KEY, kept_frames)
            own = audio[utterance.skipped_frames * FRAME_SAMPLES : end]
            tokens = _MOST_TOKENS if end == len(audio) else 1
            result = engine.submit(
                replace(request, audio=own, utterance=utterance, align=False, max_tokens=tokens)
            ).result()
            kept_frames = result.kept_frames
        engine.forget(_KEY)
        return engine.checkpoint.tokenizer.decode(result.hypothesis.tokens)

    name, full = engine.checkpoint.name, transcribe(replace(request, full_window=True))
    if runner.limits.folds and transcribe(request) != full:
        logger.info("Using full windows for %s, which are slower: folding changes its text for a test sentence.", name)
        engine.limits = runner.limits = replace(runner.limits, folds=False, keeps_frames=False)
    elif runner.limits.keeps_frames and _words(by_partials()) != _words(full):
        logger.info("Encoding each partial whole for %s, which is slower: kept frames change its test sentence.", name)
        engine.limits = runner.limits = replace(runner.limits, keeps_frames=False)


def warm_up_speakers(engine: EngineCore, batch_size: int) -> None:
    """The smallest batch, and on a GPU the largest. Raises DecodingError unless the sentence's voice is found."""
    request = VoicesRequest(read_audio(SENTENCE)[:EXCERPT_SAMPLES], Priority.FILE)
    for count in (1,) if engine.device == "cpu" else (1, batch_size + 1):
        for future in [engine.find_voices(request) for _ in range(count)]:
            embeddings = future.result().embeddings
            if not (len(embeddings) and np.isfinite(embeddings).all()):
                raise DecodingError("They find no voice in a test sentence.")


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
