"""Searches a window's text again, in other ways, while the guards reject it. The window keeps its encoding."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from whisper_trt.engine.requests import Request, Searches
from whisper_trt.kernels import fields
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.transcription.window.guards import Attempt

_RETRY_BEAM_SIZE = 5
_RETRY_TEMPERATURES = (0.2, 0.5, 0.8)
_ALL_THE_ROOM = 448


@dataclass
class RetryBudget:
    """The searches that a window may have beyond its first, on the whole of it and on its parts together."""

    left: int = 12

    def spend(self, searches: int = 1) -> bool:
        affordable = searches <= self.left
        self.left -= searches * affordable
        return affordable


def search_once(tokenizer: Tokenizer, request: Request) -> Searches[Attempt]:
    result = yield request
    return Attempt(request, result, tokenizer.decode(result.hypothesis.tokens))


def search_with_fallback(
    tokenizer: Tokenizer, first: Attempt, bare_context: tuple[int, ...], budget: RetryBudget
) -> Searches[Attempt]:
    """The first attempt that passes, or else the least bad. `bare_context` is the context without the user's prompt."""
    attempts = [first]
    for retry in _retries(first, bare_context):
        latest = attempts[-1]
        # People do mumble. Text that two different searches both end on is what was said.
        confirmed = not latest.loops and any(latest.text == earlier.text for earlier in attempts[:-1])
        unprompted_silence = latest.silent and latest.request.context == bare_context
        if (latest.acceptable and not _is_cramped(latest, tokenizer)) or confirmed or unprompted_silence:
            return latest
        if not budget.spend():
            break
        attempts.append((yield from search_once(tokenizer, retry)))
    return max(attempts, key=lambda each: (each.acceptable, not each.loops, not each.repetitive, each.avg_logprob))


def _is_cramped(attempt: Attempt, tokenizer: Tokenizer) -> bool:
    """It ran out of room before any timestamp from which the rest could be transcribed."""
    hypothesis = attempt.result.hypothesis
    has_timestamp = any(token >= tokenizer.first_timestamp for token in hypothesis.tokens[1:])
    return hypothesis.ending == fields.OUT_OF_ROOM and not has_timestamp and attempt.request.max_tokens < _ALL_THE_ROOM


def _retries(first: Attempt, bare_context: tuple[int, ...]) -> Iterator[Request]:
    """A prompt is the usual cause of a loop, so no retry has one."""
    options, cut_off = first.request.options, first.result.hypothesis.ending != fields.ENDED
    request = replace(first.request, context=bare_context)
    if first.result.hypothesis.ending == fields.OUT_OF_ROOM and not first.repetitive:
        request = replace(request, max_tokens=_ALL_THE_ROOM)
    wider = replace(options, beam_size=max(options.beam_size, _RETRY_BEAM_SIZE))
    if cut_off or (not options.temperature and (first.request.context != bare_context or wider != options)):
        yield replace(request, options=wider, cut_loops=not first.loops)  # What was cut as a loop may yet end.
    for seed, temperature in enumerate(_RETRY_TEMPERATURES, start=1):
        yield replace(request, options=replace(options, temperature=max(temperature, options.temperature)), seed=seed)
