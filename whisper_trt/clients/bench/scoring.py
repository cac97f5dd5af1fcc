"""Judges the records of a load run: does the server hold that many live streams?"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from whisper_trt.clients.bench.load import FRAME_SECONDS, Interval, StreamRecord
from whisper_trt.results import Segment

LONGEST_LAG = LONGEST_FINAL_LATENCY = 1.0  # At the 95th percentile.
MOST_EXTRA_WER = 0.5  # Points above one stream's, against a reference.
MOST_UNLIKE_WORDS = 1.0  # Percent, where one stream's text is the reference: a difference may be for the better.
_PAUSE_SECONDS = 0.7  # Without speech, for what came before to count as an end of speech.
_REACH_SECONDS = 0.3  # Segment times are no more exact than this.
_WITHOUT_SPACES = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_WITHOUT_SPACES}]|[^\s{_WITHOUT_SPACES}]+")


@dataclass(frozen=True)
class LoadReport:
    """Times are in seconds. A figure is None where there was nothing to measure."""

    streams: int
    refused: int
    broken: int  # Admitted streams that did not end normally.
    dropped: int  # Ends of speech that no completed text reached.
    ends_of_speech: int
    lag_p50: float | None
    lag_p95: float | None
    update_gap_worst: float | None
    update_gap_p95: float | None
    final_latency_p50: float | None
    final_latency_p95: float | None
    partial_latency_p95: float | None
    wer: float | None  # In percent, over the admitted streams.
    partial_error: float | None  # The percentage of the partials' words that their finals changed.
    generator_lateness_p99: float | None
    generator_lateness_worst: float | None

    def failures(self, most_wer: float = MOST_UNLIKE_WORDS) -> list[str]:
        """Why this count of streams does not hold. Empty if it does."""
        counts = {
            "streams refused": self.refused,
            "streams broken off": self.broken,
            "ends of speech never completed": self.dropped,
        }
        limits = [
            ("95th percentile of lag", self.lag_p95, LONGEST_LAG, " s"),
            ("95th percentile of final latency", self.final_latency_p95, LONGEST_FINAL_LATENCY, " s"),
            ("word error rate", self.wer, most_wer, "%"),
        ]
        failures = [f"{name}: {count}" for name, count in counts.items() if count]
        for name, value, limit, unit in limits:
            if value is not None and value > limit:
                failures.append(f"{name}: {value:.2f}{unit}, over {limit:.2f}{unit}")
        return failures if failures or self.ends_of_speech else ["no end of speech to measure"]


def plain_words(text: str) -> str:
    """Without case or punctuation."""
    return re.sub(r"[!-/:-@\[-`{-~¡¿«»।،؟\u2010-\u2027\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f]", " ", text.casefold())


def score(records: Sequence[StreamRecord], normalize: Callable[[str], str] = plain_words) -> LoadReport:
    admitted = [record for record in records if record.admitted]
    lags = [lag for record in admitted for lag in _lags(record)]
    gaps = [gap for record in admitted for gap in _update_gaps(record)]
    ends = [latency for record in admitted for latency in _final_latencies(record)]
    finals = [latency for latency in ends if latency is not None]
    lateness = [late for record in admitted for late in record.lateness]
    return LoadReport(
        streams=len(records),
        refused=len(records) - len(admitted),
        broken=sum(record.error is not None for record in admitted),
        dropped=len(ends) - len(finals),
        ends_of_speech=len(ends),
        lag_p50=_percentile(lags, 50),
        lag_p95=_percentile(lags, 95),
        update_gap_worst=_percentile(gaps, 100),
        update_gap_p95=_percentile(gaps, 95),
        final_latency_p50=_percentile(finals, 50),
        final_latency_p95=_percentile(finals, 95),
        partial_latency_p95=_percentile([late for record in admitted for late in _partial_latencies(record)], 95),
        wer=_error_rate([[_words(normalize(text)) for text in (r.reference, r.text)] for r in admitted if r.reference]),
        partial_error=_error_rate([pair for record in admitted for pair in _partials_with_finals(record)]),
        generator_lateness_p99=_percentile(lateness, 99),
        generator_lateness_worst=_percentile(lateness, 100),
    )


def speech_spans(segments: Sequence[Segment]) -> list[Interval]:
    """Where a transcript says that there was speech: its words, or whole segments where they have no times."""
    return [(part.start, part.end) for segment in segments for part in segment.words or (segment,)]


def _lags(record: StreamRecord) -> list[float]:
    """At each frame of speech, the age of the oldest speech that no text yet covers."""
    if not record.speech:
        return []
    starts, ends = np.array(record.speech).T
    frames = np.concatenate([np.arange(start, end, FRAME_SECONDS) for start, end in record.speech])
    texts = [
        (m.time, s.end + _REACH_SECONDS * s.completed) for m in record.messages for s in m.segments if s.text.strip()
    ]
    times, reaches = np.array([(0, 0), *texts]).T
    covered = np.maximum.accumulate(reaches)[np.searchsorted(times, frames, side="right") - 1]
    first_uncovered = np.append(starts, math.inf)[np.searchsorted(ends, covered, side="right")]
    return (frames - np.maximum(covered, first_uncovered)).clip(min=0).tolist()


def _update_gaps(record: StreamRecord) -> list[float]:
    """The seconds of speech before the first update, between updates, and after the last."""
    if not record.speech:
        return []
    starts, ends = np.array(record.speech).T
    times = np.array([0, *(m.time for m in record.messages if any(s.text.strip() for s in m.segments)), math.inf])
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


def _partials_with_finals(record: StreamRecord) -> Iterator[list[list[str]]]:
    """For each partial: as many words of the final text from its start on, and its own words."""
    finals = [(segment.end, _words(plain_words(segment.text))) for segment in record.completed]
    shown_finals = {(segment.end, segment.text) for segment in record.completed}
    for segment in (segment for message in record.messages for segment in message.segments):
        if (segment.end, segment.text) not in shown_finals:
            own = _words(plain_words(segment.text))
            later = (word for end, words in finals if end > segment.start for word in words)
            yield [list(islice(later, len(own))), own]


def _words(text: str) -> list[str]:
    """In a script without spaces, each character counts as a word."""
    return _WORD.findall(text)


def _error_rate(pairs: Sequence[Sequence[list[str]]]) -> float | None:
    words = sum(len(reference) for reference, _ in pairs)
    return 100 * sum(Levenshtein.distance(*pair) for pair in pairs) / words if words else None


def _percentile(values: Sequence[float], percent: float) -> float | None:
    return float(np.percentile(values, percent)) if values else None
