"""Text, metadata and errors in Deepgram's shapes."""

import itertools
import math
import re
import statistics
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from whisper_trt.results import Segment, Transcript, Word, loss_fields
from whisper_trt.sentence_ends import is_between_sentences
from whisper_trt.server.deepgram.query import Query
from whisper_trt.server.refusals import Refusal, refusal_response
from whisper_trt.server.request_log import current_request
from whisper_trt.transcription.text.segments import with_words
from whisper_trt.version import __version__

Fields = dict[str, Any]

_OPENING_MARKS, _CLOSING_MARKS = "\"'“‘«([¿¡", "\"'”’»)].,!?;:…،؟।۔"
_WIDE_MARKS = re.compile("[。、，！？；：「」]")
_PARAGRAPH_PAUSE_SECONDS = 2.0


def deepgram_error(refusal: Refusal, status: int | None = None) -> Response:
    body = {"err_code": refusal.cause.code.upper(), "err_msg": str(refusal), "request_id": current_request.get().id}
    response = refusal_response(refusal, body, status or refusal.cause.status)
    response.headers["dg-error"] = ascii(str(refusal))[1:-1]  # Most WebSocket libraries do not show the body.
    return response


def model_fields(name: str) -> Fields:
    info = {"name": name, "version": __version__, "arch": "whisper"}
    return {"model_info": info, "model_uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, name))}


def audio_warnings(warnings: Sequence[str]) -> list[Fields]:
    return [{"parameter": "audio", "type": "incomplete", "message": text} for text in warnings]


def option_warnings(query: Query) -> list[Fields]:
    return [{"parameter": name, "type": "unsupported", "message": text} for name, text in query.warnings.items()]


def metadata(query: Query, sha256: str, seconds: float, channels: int, warnings: Sequence[str] = ()) -> Fields:
    """`warnings` are about the audio."""
    listed = [*option_warnings(query), *audio_warnings(warnings)]
    return {
        "transaction_key": "deprecated",
        "request_id": current_request.get().id,
        "sha256": sha256,
        "created": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "duration": round(seconds, 3),
        "channels": channels,
        **query.metadata,
        **({"warnings": listed} if listed else {}),
    }


def alternative(segments: Sequence[Segment], query: Query) -> Fields:
    """Its confidence is the mean probability of its tokens."""
    text = _text(segments)
    probabilities = [math.exp(logprob) for segment in segments for logprob in segment.logprobs]
    languages = list(dict.fromkeys(segment.language for segment in segments if segment.language))
    return {
        "transcript": text if query.punctuate else _bare(text),
        "confidence": round(statistics.fmean(probabilities or [0]), 4),
        **({"languages": languages} if languages else {}),  # LiveKit takes the first, if the list is there.
        "words": [_word(word, segment, query) for segment in segments for word in segment.words or ()],
    }


def file_body(transcript: Transcript, channels: int, query: Query, sha256: str, model_name: str) -> Fields:
    by_channel = [[each for each in transcript.segments if (each.channel or 0) == number] for number in range(channels)]
    results: Fields = {"channels": [_channel(segments, transcript, query) for segments in by_channel]}
    if (pause := query.utterance_pause) is not None:
        runs = [run for segments in by_channel for run in _turns(segments, pause)]
        results["utterances"] = [
            {**_times(run), "channel": run[0].channel or 0, "id": str(uuid.uuid4()), **alternative(run, query)}
            | _speaker(run[0], query)
            for run in sorted(runs, key=lambda run: run[0].start)
        ]
    model = model_fields(model_name)
    models = {"models": [model["model_uuid"]], "model_info": {model["model_uuid"]: model["model_info"]}}
    summary = metadata(query, sha256, transcript.duration, channels, transcript.warnings)
    return {"metadata": summary | models | loss_fields(transcript.losses), "results": results}


def _channel(segments: Sequence[Segment], transcript: Transcript, query: Query) -> Fields:
    paragraphs = {"paragraphs": _paragraphs(segments, query)} if query.paragraphs else {}
    channel: Fields = {"alternatives": [alternative(segments, query) | paragraphs]}
    if segments and not query.options.forced_language:
        milliseconds: Counter[str | None] = Counter()
        for segment in segments:
            milliseconds[segment.language] += round(1000 * (segment.end - segment.start))
        channel["detected_language"] = language = milliseconds.most_common(1)[0][0]
        if language == transcript.language:
            channel["language_confidence"] = transcript.language_probability
    return channel


def _speaker(segment: Segment, query: Query) -> Fields:
    """A partial's voice is not known yet, and its channel's number would be some other voice's."""
    number = segment.voice if query.options.speakers else segment.channel
    return {"speaker": number} if query.diarize and number is not None else {}


def _word(word: Word, segment: Segment, query: Query) -> Fields:
    fields: Fields = {
        "word": _bare(word.word),
        "start": word.start,
        "end": word.end,
        "confidence": round(word.probability, 4),
    }
    fields |= {"language": segment.language, **_speaker(segment, query)}
    return fields | ({"punctuated_word": word.word.strip()} if query.punctuate else {})


def _paragraphs(segments: Sequence[Segment], query: Query) -> Fields:
    paragraphs, texts, last_speaker = [], [], None
    for run in _turns(segments, _PARAGRAPH_PAUSE_SECONDS):
        sentences = _runs(run, lambda one, other: is_between_sentences(one.text, other.text, one.language))
        listed = [{"text": _text(sentence), **_times(sentence)} for sentence in sentences]
        paragraphs.append({"sentences": listed, "num_words": len(run), **_times(run), **_speaker(run[0], query)})
        speaker = paragraphs[-1].get("speaker")
        texts.append(_text(run) if speaker in (None, last_speaker) else f"Speaker {speaker}: {_text(run)}")
        last_speaker = speaker
    return {"transcript": "\n" + "\n\n".join(texts), "paragraphs": paragraphs}


def _turns(segments: Sequence[Segment], pause: float) -> Iterator[Sequence[Segment]]:
    """A segment for each word, in runs that end at a pause or at a change of speaker."""
    words = [each for one in segments for each in [with_words(one, [word]) for word in one.words or ()] or [one]]
    return _runs(words, lambda one, other: other.start - one.end >= pause or one.voice != other.voice)


def _runs(words: Sequence[Segment], are_apart: Callable[[Segment, Segment], bool]) -> Iterator[Sequence[Segment]]:
    cuts = [index for index in range(1, len(words)) if are_apart(words[index - 1], words[index])]
    return (words[first:end] for first, end in itertools.pairwise([0, *cuts, len(words)]) if first < end)


def _times(segments: Sequence[Segment]) -> Fields:
    return {"start": segments[0].start, "end": segments[-1].end}


def _text(segments: Sequence[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def _bare(text: str) -> str:
    words = (word.lstrip(_OPENING_MARKS).rstrip(_CLOSING_MARKS) for word in text.lower().split())
    return " ".join(_WIDE_MARKS.sub("", " ".join(words)).split())
