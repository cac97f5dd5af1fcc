"""Translates a whole transcript, where waiting costs little and every sentence is wanted."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from whisper_trt.results import Segment, Transcript, describe_losses
from whisper_trt.translation.sentences import Sentences
from whisper_trt.translation.translator import CONTEXT_SENTENCES, Translation, Translator

_RETRY_SECONDS = (1, 5)
_OUTAGES_TO_GIVE_UP = 3  # Sentences in a row. Or a dead translator would take its timeout for each of thousands.


async def translate_transcript(
    translator: Translator, transcript: Transcript, language: str, terms: Sequence[str] = ()
) -> Transcript:
    """A segment for each sentence, at the original's times, and a loss for each that was not translated.

    Run one at a time: each takes all of the translator's turns.
    """
    cutter = Sentences()
    sentences = [each for segment in transcript.segments for each in cutter.add(segment)] + cutter.flush()
    sentences.sort(key=lambda each: each.start)
    remaining, done = iter(enumerate(sentences)), dict[int, Translation]()
    outages: list[Translation] = []

    async def translate(sentence: Segment, before: Sequence[Segment]) -> Translation:
        if len(outages) >= _OUTAGES_TO_GIVE_UP:
            return replace(outages[-1], original=sentence)
        for seconds in (0, *_RETRY_SECONDS):
            await asyncio.sleep(seconds)
            if not (translation := await translator.translate(sentence, language, before, terms)).is_outage:
                outages.clear()
                return translation
        outages.append(translation)
        return translation

    async def work() -> None:
        for index, sentence in remaining:
            done[index] = await translate(sentence, sentences[max(index - CONTEXT_SENTENCES, 0) : index])

    await asyncio.gather(*(work() for _ in range(translator.concurrency)))
    translations = [done[index] for index in sorted(done)]
    losses = [each.loss for each in translations if each.text is None]
    return replace(
        transcript,
        segments=tuple(each.segment for each in translations),
        language=language,
        warnings=(*transcript.warnings, *describe_losses(losses)),
        losses=(*transcript.losses, *losses),
    )
