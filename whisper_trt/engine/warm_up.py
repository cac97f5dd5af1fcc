"""Transcribes one sentence at start-up, so that no client is the first, and to see that folding does it no harm."""

import logging
from dataclasses import replace
from pathlib import Path

from whisper_trt.audio.decoding import read_audio
from whisper_trt.engine.core import EngineCore
from whisper_trt.engine.requests import Request
from whisper_trt.engine.runner import ModelRunner
from whisper_trt.options import TranscriptionOptions

logger = logging.getLogger(__name__)

SENTENCE = Path(__file__).with_name("warm_up.ogg")  # Synthesised English speech.
_MOST_TOKENS = 24


def warm_up(engine: EngineCore, runner: ModelRunner) -> None:
    """Language detection, a beam search and an alignment. Turns folding off if it changes the text."""
    audio, options = read_audio(SENTENCE), TranscriptionOptions()
    request = Request(
        audio=audio, options=options, language="en", timestamps=False, align=True, max_tokens=_MOST_TOKENS
    )

    def transcribe(request: Request) -> str:
        result = engine.submit(
            replace(request, language=None), lambda last: request if last.languages else None
        ).result()
        return engine.checkpoint.tokenizer.decode(result.hypothesis.tokens)

    full = transcribe(replace(request, full_window=True))
    if runner.limits.folds and transcribe(request) != full:
        logger.info("Using full windows, which are slower: folding changes this model's text for a test sentence.")
        engine.limits = runner.limits = replace(runner.limits, folds=False)
