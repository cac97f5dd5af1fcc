"""Every option of the schema arrives by every way in. Nothing here lists the options, so a new one is tested too."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import jsonschema
import pytest
from starlette.datastructures import FormData, QueryParams

import whisper_trt
from whisper_trt.cli import arguments
from whisper_trt.clients.endpoint import form_fields, handshake_keys, remote_changes, remote_options
from whisper_trt.errors import OptionError
from whisper_trt.keywords import own_keywords
from whisper_trt.options import LiveOptions, TranscriptionOptions
from whisper_trt.schema import options_of
from whisper_trt.server import openapi
from whisper_trt.server.deepgram.configure import changed_query
from whisper_trt.server.deepgram.query import read_query
from whisper_trt.server.openai.form import read_form
from whisper_trt.server.openai.realtime_config import RealtimeConfig
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.whisperlive.handshake import changed_handshake, read_handshake
from whisper_trt.wire_names import DEEPGRAM, OPENAI, REALTIME, WHISPERLIVE, merged_keys

SETTINGS, OPTIONS = ServerSettings(), options_of(TranscriptionOptions, LiveOptions)
# A sample is a file, and goes in a way of its own. tests/*/test_known_speakers.py follow it.
OPTIONS = {name: option for name, option in OPTIONS.items() if name != "known_speakers"}
EXAMPLES = {"language": "de", "hotwords": ["Zoë Müller", "EyeLink"], "replace": ["eye link=EyeLink"]}


def unusual(option):
    """Keywords that give it another value than its default."""
    if option.within:
        value = next(each for each in (2, 1, 0.25) if each <= option.within[1] and each != option.default)
    else:
        value = option.choices[-1] if option.choices else option.kind is bool or EXAMPLES.get(option.name, "text")
        value = [value] if option.choices and option.repeated else value
    return {option.name: value} | ({"speakers": True} if option.name == "max_speakers" else {})


def texts(fields):
    return httpx.QueryParams(fields).multi_items()


def by_flags(given):
    arguments.add_connection_arguments(parser := argparse.ArgumentParser())
    arguments.add_transcription_arguments(parser)
    arguments.add_live_arguments(parser)
    typed = [f"--{name.replace('_', '-')}={text}".removesuffix("=true") for name, text in texts(given)]
    parsed = parser.parse_args(
        [each + "," * each.startswith("--hotwords") for each in typed], argparse.Namespace(output=None)
    )
    return by_handshake(arguments.live_options(parsed))


def by_handshake(given):
    request = read_handshake(json.loads(json.dumps(handshake_keys(given))), SETTINGS, has_speakers=True).request
    return vars(request.options) | vars(request.live)


def by_upload(given):
    form = FormData(texts(form_fields(remote_options(given)) | {"response_format": "verbose_json"}))
    return vars(read_form(form, given.get("task", "transcribe"), SETTINGS, has_speakers=True).options)


def by_keywords(given):
    return vars(TranscriptionOptions(**own_keywords(given, TranscriptionOptions)))


def deepgram_fields(given):
    own_forms = {"replace": ["eye link:EyeLink"], "pause_seconds": 1000 * given.get("pause_seconds", 0)}
    return DEEPGRAM.write({name: own_forms.get(name, value) for name, value in given.items()})


def by_deepgram(given):
    query = read_query(QueryParams(texts(deepgram_fields(given))), SETTINGS, has_speakers=True)
    return vars(query.options) | vars(query.live)


def by_realtime(given):
    request = RealtimeConfig.default("", str).updated(REALTIME.write(given)["session"], str).stream_request(SETTINGS)
    return vars(request.options) | vars(request.live)


def by_configure(given):
    request = read_handshake(changed_handshake({}, remote_changes(given)), SETTINGS).request
    return vars(request.options) | vars(request.live)


def by_deepgram_configure(given):
    message = {name.replace("keyterm", "keyterms"): value for name, value in deepgram_fields(given).items()}
    query = read_query(changed_query(QueryParams(), message), SETTINGS)
    return vars(query.options) | vars(query.live)


CHANGEABLE = [name for name, option in OPTIONS.items() if option.changeable]
WAYS = {
    by_flags: WHISPERLIVE.names,
    by_handshake: WHISPERLIVE.names,
    by_upload: options_of(TranscriptionOptions),
    by_keywords: options_of(TranscriptionOptions),
    by_deepgram: DEEPGRAM.names,
    by_realtime: REALTIME.names,
    by_configure: CHANGEABLE,
    by_deepgram_configure: CHANGEABLE,
}


@pytest.mark.parametrize(
    ("way", "name"), [(way, name) for way, names in WAYS.items() for name in names if name in OPTIONS]
)
def test_an_option_arrives(way, name):
    given = unusual(OPTIONS[name])
    schema = LiveOptions if name in options_of(LiveOptions) else TranscriptionOptions
    arrived = schema(**{each: value for each, value in way(given).items() if each in given})
    read = "terms" if name == "hotwords" else name
    assert getattr(arrived, read) == getattr(schema(**given), read) != getattr(schema(), read)


@pytest.mark.parametrize("name", OPENAI.names)
def test_the_openapi_document_has_an_options_range(name):
    option = OPTIONS[name]
    described = openapi._DOCUMENT["components"]["schemas"]["Form"]["properties"]
    validator = jsonschema.Draft202012Validator(described[OPENAI.names[name] + "[]" * option.repeated])
    assert validator.is_valid(unusual(option)[name])
    assert not validator.is_valid(option.within[1] + 1 if option.within else {})


@pytest.mark.parametrize("name", [name for name, option in OPTIONS.items() if option.within and name in DEEPGRAM.names])
def test_a_value_out_of_range_is_refused_under_the_clients_name_for_it(name):
    given = {name: OPTIONS[name].within[1] + 1}
    ways = {
        WHISPERLIVE.names[name]: lambda: read_handshake(WHISPERLIVE.write(given | {"speakers": True}), SETTINGS, True),
        DEEPGRAM.names[name]: lambda: by_deepgram(given),
        REALTIME.names.get(name): lambda: by_realtime(given),
    }
    for wire_name in filter(None, ways):
        with pytest.raises(OptionError, match=f"^{wire_name} must be a .*number from") as refusal:
            ways[wire_name]()
        assert refusal.value.option == wire_name


def test_a_new_option_is_declared_once(tmp_path):
    shutil.copytree(Path(whisper_trt.__file__).parent, tmp_path / "whisper_trt")
    shutil.copy(__file__, tmp_path)
    source, before = tmp_path / "whisper_trt/options.py", "    beam_size: int = "
    line = '    novelty: int = option(0, "how new it is", within=(0, 9), changeable=True)\n'
    source.write_text(source.read_text().replace(before, line + before))
    command = [sys.executable, "-m", "pytest", "-q", "-k", "novelty", Path(__file__).name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"{len(WAYS) + 2} passed" in result.stdout, result.stdout


def test_the_documented_names_stay():
    assert WHISPERLIVE.write(
        {"no_speech_threshold": 0.1, "vad_threshold": 0.2, "pause_seconds": 0.3, "speakers": True}
    ) == {
        "no_speech_thresh": 0.1,
        "vad_parameters": {"threshold": 0.2, "min_silence_duration_ms": 300},
        "enable_diarization": True,
    }
    form = OPENAI.write({"initial_prompt": "a", "vad_threshold": 0.2})
    assert form == {"prompt": "a", "chunking_strategy[threshold]": 0.2}
    assert REALTIME.write({"initial_prompt": "a", "hotwords": ["b"], "vad_threshold": 0.2, "pause_seconds": 0.3}) == {
        "session": {"audio": {"input": {
            "transcription": {"prompt": "a", "keywords": ["b"]},
            "turn_detection": {"threshold": 0.2, "silence_duration_ms": 300},
        }}}
    }  # fmt: skip
    assert set(CHANGEABLE) >= {"hotwords", "replace", "language", "pause_seconds", "whole_sentences"}


def test_a_change_of_pause_keeps_the_speech_detectors_threshold():
    keys = merged_keys(handshake_keys({"vad_threshold": 0.2}), remote_changes({"pause_seconds": 2}))
    request = read_handshake(keys, SETTINGS).request
    assert (request.options.vad_threshold, request.live.pause_seconds) == (0.2, 2)
