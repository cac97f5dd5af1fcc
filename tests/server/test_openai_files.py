"""File transcription through OpenAI's SDK. It validates nothing by itself, so each field is asserted."""

import asyncio
import json
import math

import openai
import pytest

from tests.scripted import say
from tests.server.clients import HTTP, encoded, sentences, upload
from tests.support import sample, sample_path, silence, wer
from whisper_trt.errors import DecodingError

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The SDK says so of translations.

AUDIO, TEXT = sentences(2, words=3)
FILE = ("speech.wav", encoded(AUDIO))


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def transcribe(client, file=FILE, **fields):
    return client.audio.transcriptions.create(model="gpt-transcribe", file=file, **fields)


def test_real_speech_is_transcribed_and_translated(serve, tiny_model):
    with openai.OpenAI(base_url=f"{serve(tiny_model).url}/v1", api_key="unused") as client:
        assert wer(sample("train")[1], transcribe(client, sample_path("train")).text) == 0
        assert (
            "children" in client.audio.translations.create(model="whisper-1", file=sample_path("german")).text.lower()
        )


def test_json(client):
    assert transcribe(client).to_dict() == {
        "text": TEXT,
        "languages": [{"code": "en"}],
        "usage": {"type": "duration", "seconds": 3.8},
    }


def test_verbose_json(client, model):
    result = transcribe(client, response_format="verbose_json", timestamp_granularities=["word", "segment"])
    assert (result.task, result.language, result.duration, result.text) == ("transcribe", "english", 3.8, TEXT)
    assert (result.usage.type, result.usage.seconds) == ("duration", 3.8)
    assert [word.word for word in result.words] == TEXT.split()
    starts = [0, 0.3, 0.6, 1.9, 2.2, 2.5]
    assert [word.start for word in result.words] == pytest.approx(starts, abs=0.1)
    assert [word.end - 0.3 for word in result.words] == pytest.approx(starts, abs=0.1)
    assert "".join(segment.text for segment in result.segments) == " " + TEXT
    for index, (segment, start) in enumerate(zip(result.segments, [0, 1.9], strict=True)):
        assert (segment.id, segment.seek) == (index, round(100 * segment.start))
        assert (segment.start, segment.end) == pytest.approx((start, start + 0.9), abs=0.1)
        assert model.engine.checkpoint.tokenizer.decode(segment.tokens) == segment.text
        assert (segment.temperature, segment.no_speech_prob) == (0, 0)
        assert segment.avg_logprob == pytest.approx(-0.1, abs=0.02) and 0.5 < segment.compression_ratio < 2
        assert "".join(word["word"] for word in segment.words) == segment.text
        assert segment.words[0]["probability"] == pytest.approx(math.exp(-0.1), abs=0.001)
    assert transcribe(client, response_format="verbose_json").words is None


def test_text_and_subtitles(client):
    assert transcribe(client, response_format="text") == TEXT + "\n"
    srt, vtt = (transcribe(client, response_format=form) for form in ("srt", "vtt"))
    assert srt.startswith("1\n00:00:00,0") and vtt.startswith("WEBVTT\n\n") and "00:00.0" in vtt
    for subtitles in (srt, vtt):
        assert [word for word in subtitles.split() if word.islower()] == TEXT.split()


def test_streamed_deltas_join_to_the_text(client):
    *deltas, done = transcribe(client, stream=True)
    assert [event.type for event in deltas] == ["transcript.text.delta"] * 2
    assert "".join(event.delta for event in deltas) == TEXT
    assert done.to_dict() == {"type": "transcript.text.done", "text": TEXT, "languages": [{"code": "en"}]}


def test_a_failure_in_mid_stream_is_a_loss_at_its_end(client, model):
    windows = iter([None])
    model.engine.refuse = lambda request: next(windows, DecodingError("No room."))
    first, *_, done = transcribe(client, ("long.wav", encoded(sentences(14)[0])), stream=True)
    assert first.type == "transcript.text.delta" and done.text.startswith(first.delta)
    assert [(each["kind"], each["reason"]) for each in done.losses] == [("failed", "No room.")]


def test_translation(client, model):
    model.engine.language = "de"
    create = client.audio.translations.create
    result = create(model="whisper-1", file=FILE, response_format="verbose_json", prompt="Hello.")
    assert (result.task, result.language, result.duration, result.text) == ("translate", "english", 3.8, TEXT)
    assert len(result.segments) == 2 and result.language_code == "de"
    request = model.engine.requests[-1]
    assert (request.options.task, model.engine.checkpoint.tokenizer.decode(request.context)) == ("translate", " Hello.")
    assert create(model="whisper-1", file=FILE).text == TEXT
    assert create(model="whisper-1", file=FILE, response_format="vtt").startswith("WEBVTT")


def test_options_reach_the_decoder(client, accepted):
    transcribe(
        client,
        languages=["pt-BR"],
        prompt="Olá.",
        keywords=["Lisboa", "Porto"],
        temperature=0.4,
        chunking_strategy={"type": "server_vad", "threshold": 0.3},
        extra_body={"beam_size": 2, "hotwords": "Faro"},
    )
    options = accepted[-1]
    assert (options.language, options.initial_prompt) == ("pt", "Olá.")
    assert [term.text for term in options.terms] == ["Faro", "Lisboa", "Porto"]
    assert (options.temperature, options.vad_threshold, options.beam_size) == (0.4, 0.3, 2)


def test_lists_need_no_brackets(server):
    reply = upload(server, encoded(say("apple")), response_format="verbose_json", timestamp_granularities="word")
    assert [word["word"] for word in reply.json()["words"]] == ["apple"]


@pytest.mark.parametrize("seconds", [0, 2])
def test_no_speech_gives_empty_text(client, seconds):
    result = transcribe(client, ("quiet.wav", encoded(silence(seconds))), response_format="verbose_json")
    assert (result.text, result.segments, result.language, result.duration) == ("", [], "", seconds)


@pytest.mark.parametrize("stream", [False, True])
def test_the_error_shape(client, stream):
    with pytest.raises(openai.BadRequestError) as raised:
        transcribe(client, language="xx", stream=stream)
    error = raised.value
    assert (error.type, error.param, error.code) == ("invalid_request_error", "language", "invalid_request")
    assert "'xx'" in error.body["message"]
    with pytest.raises(openai.BadRequestError, match=r"notes\.txt is not an audio"):
        transcribe(client, ("notes.txt", b"Not audio."), stream=stream)


def test_models(client, model):
    described = {"object": "model", "created": 0, "owned_by": "whisper-trt", "model": model.engine.checkpoint.name}
    listed = [entry.to_dict() for entry in client.models.list()]
    for entry in listed:
        languages = entry.pop("languages")
        assert list(languages) == list(model.engine.checkpoint.languages) and languages["de"] == "German"
        assert entry.pop("translates") is True
    assert listed == [
        {"id": model.engine.checkpoint.name, "is_loaded": True, **described},
        {"id": "whisper-1", "is_loaded": False, **described},
    ]
    assert client.models.retrieve("whisper-1").id == "whisper-1"


def test_other_routes_are_refused_in_the_same_shape(server):
    assert HTTP.post(f"{server.url}/v1/audio/speech").json()["error"]["code"] == "not_found"
    reply = HTTP.get(f"{server.url}/v1/audio/transcriptions")
    assert (reply.status_code, reply.headers["allow"], reply.json()["error"]["code"]) == (405, "POST", "wrong_method")


@pytest.mark.parametrize("words", [False, True])
def test_log_probabilities_are_the_models_own(serve, tiny_model, words):
    fields = {"response_format": "verbose_json", "include[]": "logprobs", "language": "en"}
    fields["timestamp_granularities[]"] = "word" if words else "segment"
    body = upload(serve(tiny_model), sample_path("weather").read_bytes(), **fields).json()
    assert b"".join(bytes(each["bytes"]) for each in body["logprobs"]).decode().strip() == body["text"]
    values = [each["logprob"] for each in body["logprobs"]]
    assert len(set(values)) == len(values) and max(values) <= 0
    assert sum(values) / len(values) == pytest.approx(body["segments"][0]["avg_logprob"], abs=0.3)


def test_with_progress_the_first_window_goes_alone_and_the_position_only_grows(server, model):
    (audio, text), together = sentences(60), []
    model.engine.delay, model.engine.refuse = 0.3, lambda request: together.append(model.engine.windows)
    lines = upload(server, encoded(audio), stream="true", include="progress", language="en").text.split("\n\n")[:-1]
    events = [json.loads(line.removeprefix("data: ")) for line in lines]
    assert "".join(each["text"] for each in events if each["type"].endswith("segment")).strip() == text
    progress = [(each["position"], each["duration"]) for each in events if each["type"].endswith("progress")]
    assert progress == sorted(progress) and progress[-1][1] == 204
    assert together[0] == 1 < max(together)


@pytest.mark.parametrize(
    ("content", "status"), [(b"not audio", 400), (encoded(sentences(2)[0]), 413)], ids=["bad", "long"]
)
def test_with_progress_a_file_that_cannot_be_used_still_gets_its_status(serve, content, status):
    assert upload(serve(max_file_seconds=1), content, stream="true", include="progress").status_code == status


def test_with_progress_a_file_that_waits_for_its_turn_hears_from_the_server(server):
    server.service.file_turns = server.service.clip_turns = asyncio.Semaphore(0)
    fields = {"data": {"stream": "true", "include": "progress"}, "files": {"file": encoded(sentences(1)[0])}}
    with HTTP.stream("POST", f"{server.url}/v1/audio/transcriptions", **fields) as response:
        assert next(response.iter_lines()) == 'data: {"type": "transcript.progress", "position": 0.0, "duration": 0.0}'
