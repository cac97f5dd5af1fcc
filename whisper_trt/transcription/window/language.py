"""Settles on a recording's language once enough speech has pointed to one."""

from collections import defaultdict

# In seconds of speech, weighted by the square of its probability. One word often sounds like another language.
_ENOUGH_EVIDENCE = 2.5


class LanguageVote:
    def __init__(self, given: str | None) -> None:
        self._evidence: defaultdict[str, float] = defaultdict(float)
        self.settled = given  # While this is None, each window detects its own language.

    @property
    def leader(self) -> str | None:
        return self.settled or max(self._evidence, key=self._evidence.__getitem__, default=None)

    def count(self, language: str, probability: float, speech_seconds: float, *, provisional: bool = False) -> None:
        """A provisional pass is not remembered, because its speech will be counted again."""
        evidence = self._evidence.get(language, 0.0) + probability**2 * speech_seconds
        if not provisional:
            self._evidence[language] = evidence
        if self.settled is None and evidence >= _ENOUGH_EVIDENCE:
            self.settled = language
