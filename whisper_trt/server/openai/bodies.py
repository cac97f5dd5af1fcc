"""A transcript in each of OpenAI's response formats."""

import itertools
import json
from collections.abc import Collection, Sequence
from typing import Any

from starlette.responses import Response

from whisper_trt.formats.writers import render
from whisper_trt.languages import LANGUAGE_NAMES
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment, Transcript, Word, loss_fields, speaker_fields
from whisper_trt.server.http.text_headers import text_headers
from whisper_trt.server.openai.form import FileRequest

_TEXT_TYPES = {"srt": "text/plain", "vtt": "text/vtt", "ass": "text/plain", "md": "text/markdown"}
_MEL_FRAMES_A_SECOND = 100


def transcript_response(transcript: Transcript, request: FileRequest, tokenizer: Tokenizer | None) -> Response:
    form, headers = request.response_format, text_headers(transcript.warnings)
    if form == "text":
        labelled = request.options.split_channels or request.options.speakers
        text = render(transcript, "txt") if labelled else transcript.text + "\n"
        return Response(text, headers=headers, media_type="text/plain")
    if form in _TEXT_TYPES:
        return Response(render(transcript, form), headers=headers, media_type=_TEXT_TYPES[form])
    body: dict[str, Any] = {"text": transcript.text, "usage": usage(transcript.duration)}
    body |= logprobs(tokenizer, transcript.segments) | warnings(transcript.warnings) | loss_fields(transcript.losses)
    if form == "verbose_json":
        body |= verbose_details(transcript, request.options)
    elif form == "diarized_json":
        body |= {"task": request.options.task, "duration": round(transcript.duration, 3)}
    elif request.options.task == "transcribe":
        body["languages"] = languages(transcript.language, *(segment.language for segment in transcript.segments))
    if request.diarized and form != "verbose_json":
        body["segments"] = [
            segment_event(index, each, form, request.names) for index, each in enumerate(transcript.segments)
        ]
    return Response(json.dumps(body, ensure_ascii=False), media_type="application/json")


def segment_id(index: int) -> str:
    return f"seg_{index}"


def segment_event(index: int, segment: Segment, form: str, names: Collection[str] = ()) -> dict[str, Any]:
    """`names` are the known speakers', which no stranger's letters may be."""
    fields = {"text": segment.text, "language": segment.language, **speaker_fields(segment), **_nested_words(segment)}
    if form == "diarized_json" and segment.speaker_number is not None and not segment.name:
        free = (letters for letters in map(_letters, itertools.count()) if letters not in names)
        fields["speaker"] = next(itertools.islice(free, segment.speaker_number, None))
    return {"type": "transcript.text.segment", "id": segment_id(index), **_times(segment), **fields}


def _letters(number: int) -> str:
    """A to Z, then AA."""
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


def usage(seconds: float) -> dict[str, Any]:
    return {"type": "duration", "seconds": round(seconds, 3)}


def languages(*codes: str | None) -> list[dict[str, str]]:
    return [{"code": code} for code in dict.fromkeys(codes) if code]


def logprobs(tokenizer: Tokenizer | None, segments: Sequence[Segment]) -> dict[str, Any]:
    """There is a `tokenizer` only if the client asked for these. A token may hold part of a character."""
    if tokenizer is None:
        return {}
    tokens = [
        (tokenizer.decode_bytes([token]), logprob)
        for segment in segments
        for token, logprob in zip(segment.tokens, segment.logprobs, strict=True)
    ]
    return {
        "logprobs": [{"token": own.decode(errors="replace"), "bytes": list(own), "logprob": p} for own, p in tokens]
    }


def warnings(messages: Sequence[str]) -> dict[str, Any]:
    return {"warnings": list(messages)} if messages else {}


def verbose_details(transcript: Transcript, options: TranscriptionOptions) -> dict[str, Any]:
    task = options.task
    details = {
        "task": task,
        "language": "english" if task == "translate" else LANGUAGE_NAMES.get(transcript.language or "", ""),
        "language_code": transcript.language,
        "language_probability": transcript.language_probability,
        "duration": round(transcript.duration, 3),
        "segments": [_segment(index, segment) for index, segment in enumerate(transcript.segments)],
    }
    if options.word_timestamps:
        words = (word for segment in transcript.segments for word in segment.words or ())
        details["words"] = [{"word": word.word.strip(), **_times(word)} for word in words]
    return details


def _segment(index: int, segment: Segment) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": index,
        "seek": round(segment.start * _MEL_FRAMES_A_SECOND),
        **_times(segment),
        "text": segment.text,
        "language": segment.language,
        **speaker_fields(segment),
        **({"voice": segment.voice} if segment.name else {}),  # A label has the number, and a name does not.
        "tokens": segment.tokens,
        "temperature": segment.temperature,
        "avg_logprob": segment.avg_logprob,
        "compression_ratio": segment.compression_ratio,
        "no_speech_prob": segment.no_speech_prob,
    }
    return fields | _nested_words(segment)


def _nested_words(segment: Segment) -> dict[str, Any]:
    """As faster-whisper nests them, with the spaces that OpenAI's list leaves out."""
    words = [{"word": w.word, **_times(w), "probability": round(w.probability, 4)} for w in segment.words or ()]
    return {} if segment.words is None else {"words": words}


def _times(item: Segment | Word) -> dict[str, float]:
    return {"start": round(item.start, 3), "end": round(item.end, 3)}
