"""All that is asked of one window's encoding. It runs on the engine's thread, which may be in another process."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.engine.requests import USUAL_MAX_TOKENS, Priority, Request, Searches
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Hypothesis
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.window.fallback import RetryBudget, search_once, search_with_fallback
from whisper_trt.transcription.window.guards import Attempt, is_repetitive
from whisper_trt.transcription.window.language import LanguageBelief, Utterance, joined, utterance_bounds
from whisper_trt.transcription.window.omissions import is_sparse
from whisper_trt.transcription.window.prompts import script_tokens

_SHORTEST_HALF_SECONDS = 2.0
_LONGEST_PHRASE = to_samples(12)
_SHORTEST_PAUSE = to_samples(0.5)


@dataclass(frozen=True)
class Searcher:
    """Its searches change nothing outside themselves: all that they learn is in what they return."""

    tokenizer: Tokenizer
    options: TranscriptionOptions
    prompt: tuple[int, ...]
    priority: Priority
    folds: bool = True

    def request(self, window: Window, audio: Samples, language: str | None) -> Request:
        timed = self.options.word_timestamps or len(window.pieces) > 1
        context = (*self.prompt, *script_tokens(self.tokenizer, self.options, language or ""))
        return Request(
            audio=audio,
            options=self.options,
            language=language,
            priority=self.priority,
            context=context,
            full_window=self.priority != Priority.PARTIAL and self._needs_full_window(window, context),
            timestamps=not is_one_phrase(window),
            align=timed or partial(_shows_trouble, self.tokenizer, window),
            # Short windows reserve less of the cache. Scripts that take a token for each byte reach 25 a second.
            max_tokens=min(32 + 25 * len(audio) // SAMPLE_RATE, USUAL_MAX_TOKENS),
        )

    def _needs_full_window(self, window: Window, context: tuple[int, ...]) -> bool:
        """Folding costs words after a prompt and for a doubtful sound. In a file's long windows it saves little."""
        return (
            not self.folds
            or bool(context)
            or window.doubtful
            or (self.priority == Priority.FILE and to_samples(window.seconds) > _LONGEST_PHRASE)
        )

    def once(self, request: Request) -> Searches[Attempt]:
        """One search, and one more in a full window if folding may have spoiled it."""
        attempt = yield from search_once(self.tokenizer, request)
        if attempt.result.folded and (attempt.silent or not attempt.acceptable or attempt.may_have_stopped_early):
            attempt = yield from search_once(self.tokenizer, replace(request, full_window=True))
        return attempt

    def text(self, window: Window, audio: Samples, language: str, retries: int) -> Searches[tuple[Attempt, int]]:
        """The best attempt, and the retries that are left."""
        budget = RetryBudget(retries)
        attempt = yield from self.once(self.request(window, audio, language))
        if window.doubtful and not self.prompt:  # With enough tries, the model finds text for any noise.
            return attempt, budget.left
        if not (attempt.repetitive and middle_pause(window, budget.left)):  # Halves cure that better than sampling.
            bare_context = script_tokens(self.tokenizer, self.options, language)
            attempt = yield from search_with_fallback(self.tokenizer, attempt, bare_context, budget)
        return attempt, budget.left

    def languages(self, window: Window, audio: Samples, bounds: list[tuple[float, float]]) -> Searches[list[Utterance]]:
        """Each utterance's language takes one decoder step, in which the window's other utterances are hidden."""
        request, utterances = self.request(window, audio, None), []
        for start, end in bounds:
            result = yield replace(request, focus=(to_samples(start), to_samples(end)) if len(bounds) > 1 else None)
            utterances.append(Utterance(start, end, window.speech_between(start, end), result.languages))
        return utterances

    def languages_and_text(
        self, window: Window, audio: Samples, belief: LanguageBelief, retries: int
    ) -> Searches[tuple[list[Utterance], Attempt, int]]:
        """The text is in the language that the window and the belief suggest together, which nearly always stands."""
        utterances = yield from self.languages(window, audio, utterance_bounds(window))
        attempt, left = yield from self.text(window, audio, belief.after(joined(utterances)).language, retries)
        return utterances, attempt, left

    def partial(
        self, window: Window, audio: Samples, draft: tuple[int, ...], language: str | LanguageBelief
    ) -> Searches[tuple[Utterance | None, Attempt]]:
        """One search and no retries. Given a belief, it first listens for the language."""
        heard = None
        if isinstance(language, LanguageBelief):
            (heard,) = yield from self.languages(window, audio, [(0, window.seconds)])
            language = language.after(heard).language
        request = replace(self.request(window, audio, language), timestamps=False, align=False, draft=draft)
        return heard, (yield from search_once(self.tokenizer, request))


def is_one_phrase(window: Window) -> bool:
    """It needs no timestamps, since the VAD knows where it is, and Whisper hears better without them."""
    gaps = (after.start - before.end for before, after in itertools.pairwise(window.speech))
    return window.end - window.start <= _LONGEST_PHRASE and all(gap < _SHORTEST_PAUSE for gap in gaps)


def middle_pause(window: Window, retries: int) -> float | None:
    """Where to divide a window, if it can be: at a long pause that is near its middle."""
    margins = [(time, length, min(time, window.seconds - time)) for time, length in window.pauses()]
    usable = [(length * margin, time) for time, length, margin in margins if margin >= _SHORTEST_HALF_SECONDS]
    return max(usable)[1] if usable and retries >= 2 else None


def _shows_trouble(tokenizer: Tokenizer, window: Window, hypothesis: Hypothesis) -> bool:
    repeats = hypothesis.ending == fields.LOOPING or is_repetitive(tokenizer.decode(hypothesis.tokens))
    return repeats or is_sparse(window, tokenizer, hypothesis.tokens)
