"""Translates a talk at its home, so each sentence once for each language that is read, on however many front ends.

Readers have no key. They can choose only among the languages on offer, and each of those has one request open at most.
"""

import asyncio
from collections import Counter

from whisper_trt.formats.pieces import LONGEST_PAUSE_MS
from whisper_trt.results import Segment
from whisper_trt.server.talks.talk import Talk
from whisper_trt.translation.sentences import Sentences
from whisper_trt.translation.translator import CONTEXT_SENTENCES, Translator

_MOST_SENTENCES_BEHIND = 10  # While the talk is live, its readers want what is being said now.
_SECONDS_AFTER_OUTAGE = 1  # Or a translator that is restarting would fail a whole backlog at once.


async def translate_talk(translator: Translator, talk: Talk) -> None:
    """Until it is cancelled."""
    await _TalkTranslation(translator, talk).run()


class _TalkTranslation:
    def __init__(self, translator: Translator, talk: Talk) -> None:
        self._translator, self._talk = translator, talk
        self._cutter, self._sentences = Sentences(), list[Segment]()
        self._finals_cut = self._finals_whole = 0  # None of the latter is in a sentence that is still open.
        self._given = Counter[str]()  # Sentences, by language.
        self._busy: set[str] = set()

    async def run(self) -> None:
        talk, now, quiet_at = self._talk, asyncio.get_running_loop().time, 0.0
        async with asyncio.TaskGroup() as tasks:
            while True:
                if (finals := talk.finals[self._finals_cut :]) or talk.is_speaking:
                    quiet_at = now() + LONGEST_PAUSE_MS / 1000
                self._cut(finals, is_over=talk.state == "ended" or now() >= quiet_at)
                for language in talk.read_languages - self._busy:
                    self._busy.add(language)
                    tasks.create_task(self._catch_up(language))
                try:
                    async with asyncio.timeout_at(quiet_at if self._cutter.is_open else None):
                        await talk.changed()
                except TimeoutError:
                    continue

    def _cut(self, finals: list[Segment], *, is_over: bool) -> None:
        self._sentences += [sentence for final in finals for sentence in self._cutter.add(final)]
        self._sentences += self._cutter.flush() if is_over else []
        self._finals_cut += len(finals)
        if not self._cutter.is_open:
            self._finals_whole = self._finals_cut

    async def _catch_up(self, language: str) -> None:
        talk, sentences = self._talk, self._sentences
        while (index := self._given[language]) < len(sentences) and language in talk.read_languages:
            if talk.state == "live" and len(sentences) - index > _MOST_SENTENCES_BEHIND:
                translation = self._translator.passed_over(sentences[index], language)
            else:
                before = sentences[max(index - CONTEXT_SENTENCES, 0) : index]
                translation = await self._translator.translate(sentences[index], language, before, talk.terms)
            talk.add_translation(translation)
            self._given[language] += 1
            await asyncio.sleep(_SECONDS_AFTER_OUTAGE * translation.is_outage)  # Even with 0, the speaker gets a turn.
        if self._given[language] == len(sentences):
            talk.catch_up(language, self._finals_whole)
        self._busy.remove(language)
