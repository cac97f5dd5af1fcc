"""Judges the records of a load run: does the server hold that many live streams?"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from whisper_trt.clients.bench.load import FRAME_SECONDS, Interval, StreamRecord
from whisper_trt.results import Segment

LONGEST_UPDATE_GAP = 1.5  # Seconds of speech.
LONGEST_FINAL_LATENCY = 1.0  # At the 95th percentile.
MOST_EXTRA_WER = 1.0  # Points above one stream's.
_PAUSE_SECONDS = 0.7  # Without speech, for what came before to count as an end of speech.
_REACH_SECONDS = 0.3  # Segment times are no more exact than this.
_WITHOUT_SPACES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_WITHOUT_SPACES}]|[^\s{_WITHOUT_SPACES}]+")


@dataclass(frozen=True)
class Report:
    """Times are in seconds. A figure is None where there was nothing to measure."""

    streams: int
    refused: int
    broken: int  # Admitted streams that did not end normally.
    dropped: int  # Ends of speech that no completed text reached.
    ends_of_speech: int
    update_gap_worst: float | None
    update_gap_p95: float | None
    final_latency_p50: float | None
    final_latency_p95: float | None
    partial_latency_p95: float | None
    wer: float | None  # In percent, over the admitted streams.
    generator_lateness_p99: float | None
    generator_lateness_worst: float | None

    def failures(self, solo_wer: float = 0.0) -> list[str]:
        """Why this count of streams does not hold. Empty if it does. `solo_wer` is that of one stream alone."""
        counts = {
            "streams refused": self.refused,
            "streams broken off": self.broken,
            "ends of speech never completed": self.dropped,
        }
        limits = [
            ("longest speech without an update", self.update_gap_worst, LONGEST_UPDATE_GAP, " s"),
            ("95th percentile of final latency", self.final_latency_p95, LONGEST_FINAL_LATENCY, " s"),
            ("word error rate", self.wer, solo_wer + MOST_EXTRA_WER, "%"),
        ]
        failures = [f"{name}: {count}" for name, count in counts.items() if count]
        for name, value, limit, unit in limits:
            if value is not None and value > limit:
                failures.append(f"{name}: {value:.2f}{unit}, over {limit:.2f}{unit}")
        return failures if failures or self.ends_of_speech else ["no end of speech to measure"]


def plain_words(text: str) -> str:
    """Without case or punctuation."""
    return re.sub(r"[!-/:-@\[-`{-~¡¿«»।،؟\u2010-\u2027\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f]", " ", text.casefold())


def score(records: Sequence[StreamRecord], normalize: Callable[[str], str] = plain_words) -> Report:
    admitted = [record for record in records if record.admitted]
    gaps = [gap for record in admitted for gap in _update_gaps(record)]
    ends = [latency for record in admitted for latency in _final_latencies(record)]
    finals = [latency for latency in ends if latency is not None]
    lateness = [late for record in admitted for late in record.lateness]
    return Report(
        streams=len(records),
        refused=len(records) - len(admitted),
        broken=sum(record.error is not None for record in admitted),
        dropped=len(ends) - len(finals),
        ends_of_speech=len(ends),
        update_gap_worst=_percentile(gaps, 100),
        update_gap_p95=_percentile(gaps, 95),
        final_latency_p50=_percentile(finals, 50),
        final_latency_p95=_percentile(finals, 95),
        partial_latency_p95=_percentile([late for record in admitted for late in _partial_latencies(record)], 95),
        wer=_word_error_rate(admitted, normalize),
        generator_lateness_p99=_percentile(lateness, 99),
        generator_lateness_worst=_percentile(lateness, 100),
    )


def speech_spans(segments: Sequence[Segment]) -> list[Interval]:
    """Where a transcript says that there was speech: its words, or whole segments where they have no times."""
    return [(part.start, part.end) for segment in segments for part in segment.words or (segment,)]


def _update_gaps(record: StreamRecord) -> list[float]:
    """The seconds of speech before the first update, between updates, and after the last."""
    if not record.speech:
        return []
    starts, ends = np.array(record.speech).T
    times = np.array([0, *(message.time for message in record.messages), math.inf])
    gaps = np.diff((times[:, None].clip(starts, ends) - starts).sum(axis=1))
    return gaps[gaps > 0].tolist()


def _final_latencies(record: StreamRecord) -> Iterator[float | None]:
    """One for each end of speech, and None for one that was never completed."""
    completions = [(s.end, message.time) for message in record.messages for s in message.segments if s.completed]
    for (_, end), (next_start, _) in pairwise([*record.speech, (math.inf, math.inf)]):
        if next_start - end >= _PAUSE_SECONDS:
            yield next((max(time - end, 0) for reach, time in completions if reach >= end - _REACH_SECONDS), None)


def _partial_latencies(record: StreamRecord) -> Iterator[float]:
    # Final text is shown once as a partial. That one, like a repeat, does not end at the newest sample decoded.
    finals = {(segment.end, segment.text) for segment in record.completed}
    newest = 0.0
    for message in record.messages:
        for segment in message.segments:
            if not segment.completed and segment.end > newest and (segment.end, segment.text) not in finals:
                newest = segment.end
                frame = math.ceil(round(newest / FRAME_SECONDS, 3)) - 1
                if frame < len(record.sent_at):
                    yield message.time - record.sent_at[frame]


def _word_error_rate(records: Sequence[StreamRecord], normalize: Callable[[str], str]) -> float | None:
    """In a script without spaces, each character counts as a word."""
    pairs = [[_WORD.findall(normalize(text)) for text in (r.reference, r.text)] for r in records if r.reference]
    words = sum(len(reference) for reference, _ in pairs)
    return 100 * sum(Levenshtein.distance(*pair) for pair in pairs) / words if words else None


def _percentile(values: Sequence[float], percent: float) -> float | None:
    return float(np.percentile(values, percent)) if values else None
