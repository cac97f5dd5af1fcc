"""`/openapi.json` is held to the app's routes, and to what they take and answer."""

from types import SimpleNamespace

import jsonschema
import openapi_spec_validator
import pytest
from starlette.routing import Route

from tests.scripted import say, scripted_model
from tests.server.clients import HTTP, encoded, upload
from tests.server.running import running
from whisper_trt.server.access.editing import add_key
from whisper_trt.server.app import create_app
from whisper_trt.server.settings import ServerSettings

AUDIO = encoded(say("apple bread"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    key = add_key(keys := tmp_path_factory.mktemp("keys") / "keys.toml", "team")
    with scripted_model(speakers=True) as model, running(model, keys=keys) as server:
        yield SimpleNamespace(url=server.url, key={"Authorization": f"Bearer {key}"})


@pytest.fixture(scope="module")
def document(server):
    return HTTP.get(f"{server.url}/openapi.json").json()


def operations(document):
    return [(method, path, each) for path, own in document["paths"].items() for method, each in own.items()]


def check(document, operation, response):
    described = operation["responses"].get(str(response.status_code)) or operation["responses"]["default"]
    if "content" not in described:
        assert not response.content and all(name in response.headers for name in described["headers"])
        return
    media_type = response.headers["content-type"].partition(";")[0]
    body = response.json() if media_type == "application/json" else response.text
    jsonschema.validate(body, described["content"][media_type]["schema"] | {"components": document["components"]})


def test_it_is_valid_and_lists_exactly_the_http_routes(document, model):
    openapi_spec_validator.validate(document)
    routes = [route for route in create_app(model, ServerSettings()).routes if isinstance(route, Route)]
    assert {(method.upper(), path) for method, path, _ in operations(document)} == {
        (method, route.path_format) for route in routes for method in route.methods - {"HEAD"}
    }


def test_every_route_answers_as_described_with_the_key_and_without(server, document):
    bodies = {
        "transcribe": {"files": {"file": AUDIO}},
        "translate": {"files": {"file": AUDIO}},
        "align": {"files": {"file": AUDIO}, "data": {"text": "apple bread\nchair"}},
        "inference": {"files": {"file": AUDIO}},
        "asr": {"files": {"audio_file": AUDIO}},
        "detectLanguage": {"files": {"audio_file": AUDIO}},
        "listen": {"content": AUDIO},
        "writeSubtitles": {"json": {"segments": [{"start": 0, "end": 1, "text": "apple"}]}},
    }
    for method, path, operation in operations(document):
        url, body = server.url + path.format(name="whisper-1"), bodies.get(operation["operationId"], {})
        for headers, status in ((server.key, 200), ({}, 200 if operation.get("security") == [] else 401)):
            response = HTTP.request(method, url, headers=headers, **body)
            assert (path, response.status_code) == (path, status)
            check(document, operation, response)


def test_every_form_of_a_transcript_is_described(server, document):
    formats = document["components"]["schemas"]["Form"]["properties"]["response_format"]["enum"]
    assert set(formats) >= {"json", "text", "srt", "vtt", "md", "verbose_json", "diarized_json"}
    words = {"response_format": "verbose_json", "timestamp_granularities[]": "word", "speakers": "true"}
    for fields in (*({"response_format": each} for each in formats), words, {"stream": "true"}):
        response = upload(server, AUDIO, headers=server.key, **fields)
        check(document, document["paths"]["/v1/audio/transcriptions"]["post"], response.raise_for_status())


def test_the_documented_fields_are_described(document):
    form = (
        "file model language languages[] track prompt keywords[] hotwords[] replace[] response_format split_channels "
        "speakers max_speakers timestamp_granularities[] temperature stream chunking_strategy[threshold] include[] "
        "beam_size"
    )
    assert set(form.split()) <= set(document["components"]["schemas"]["Form"]["properties"])
    query = (
        "encoding sample_rate channels language detect_language language_hint keyterm keywords replace punctuate tag "
        "smart_format utterances utt_split paragraphs multichannel diarize diarize_model extra model"
    )
    listed = {each["name"] for each in document["paths"]["/v1/listen"]["post"]["parameters"]}
    assert set(query.split()) <= listed and not listed & {"interim_results", "endpointing", "utterance_end_ms"}
