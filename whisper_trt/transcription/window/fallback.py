"""Decodes a window again, in other ways, while the guards reject its text."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from whisper_trt.engine.requests import Request, Result
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.transcription.window.guards import Attempt

Decode = Callable[[Request], Awaitable[Result]]

_RETRY_BEAM_SIZE = 5
_RETRY_TEMPERATURES = (0.2, 0.5, 0.8)


async def decode_once(decode: Decode, tokenizer: Tokenizer, request: Request) -> Attempt:
    result = await decode(request)
    return Attempt(request, result, tokenizer.decode(result.hypothesis.tokens))


async def decode_with_fallback(decode: Decode, tokenizer: Tokenizer, request: Request) -> Attempt:
    """The first attempt that passes, or else the least bad."""
    attempts = [await decode_once(decode, tokenizer, request)]
    for retry in _retries(request, attempts[0].result.language):
        latest = attempts[-1]
        # People do repeat themselves and mumble. Text that two different searches both end on is what was said.
        confirmed = not latest.loops and any(latest.text == earlier.text for earlier in attempts[:-1])
        if latest.acceptable or confirmed or (latest.silent and not latest.request.context):
            return latest
        attempts.append(await decode_once(decode, tokenizer, retry))
    return max(attempts, key=lambda attempt: (not attempt.loops, not attempt.repetitive, attempt.avg_logprob))


def _retries(request: Request, language: str) -> Iterator[Request]:
    """A prompt is the usual cause of a loop, so no retry has one."""
    options = replace(request.options, language=language)
    if not options.temperature and (request.context or options.beam_size < _RETRY_BEAM_SIZE):
        yield replace(request, context=(), options=replace(options, beam_size=max(options.beam_size, _RETRY_BEAM_SIZE)))
    for seed, temperature in enumerate(_RETRY_TEMPERATURES, start=1):
        hotter = replace(options, temperature=max(temperature, options.temperature))
        yield replace(request, context=(), options=hotter, seed=seed)
