"""Everything that the docs have offered. Entries are added here, and never removed or changed."""

import argparse
import importlib
import inspect
import pkgutil

import pytest

import whisper_trt

DECODING = "language task beam_size initial_prompt hotwords word_timestamps"
VOCABULARY = "hotwords_file replace replace_file"
ENGINE = (
    "model backend device precision max_batch_size gpu_memory_gb lora engine_dir full_windows speakers speaker_models"
)
SPEAKERS = "speakers max_speakers"
LIVE = f"{SPEAKERS} whole_sentences no_whole_sentences pause_seconds"
CUES = "max_line_width max_line_count"
SERVER = (
    "beam_size api_key allowed_origins max_clients max_files max_prompt_chars max_frame_mb max_upload_mb "
    "max_upload_disk_mb max_file_seconds max_stream_seconds max_buffer_seconds max_backlog_mb handshake_timeout "
    "idle_timeout drain_timeout engine_timeout"
)
SEGMENT = "start end text words tokens temperature avg_logprob compression_ratio no_speech_prob"
PARAMETERS = {
    "whisper_trt:Transcriber": "model options",
    "whisper_trt:Transcriber.transcribe": "self audio options",
    "whisper_trt:Transcriber.align": "self audio text options",
    **{f"whisper_trt:{client}.align": "self file text options" for client in ("Client", "AsyncClient")},
    "whisper_trt:Transcriber.close": "self",
    **{f"whisper_trt:{client}": "url api_key retry_seconds" for client in ("Client", "AsyncClient")},
    **{f"whisper_trt:{client}.transcribe": "self file options" for client in ("Client", "AsyncClient")},
    **{f"whisper_trt:{client}.stream": "self audio sample_rate options" for client in ("Client", "AsyncClient")},
    **{f"whisper_trt.clients.streams:{stream}.configure": "self options" for stream in ("Stream", "AsyncStream")},
    "whisper_trt:Transcript": "segments language duration warnings language_probability",
    "whisper_trt:Transcript.save": "self path max_line_width max_line_count",
    "whisper_trt:Transcript.render": "self format max_line_width max_line_count",
    "whisper_trt:Segment": f"{SEGMENT} language logprobs channel voice",
    "whisper_trt:LiveSegment": f"{SEGMENT} completed language steady_text",
    "whisper_trt:Word": "start end word probability",
    "whisper_trt.options:EngineOptions": ENGINE,
    "whisper_trt.options:TranscriptionOptions": (
        f"{DECODING} track split_channels patience length_penalty temperature vad_threshold no_speech_threshold replace"
        f" {SPEAKERS}"
    ),
    "whisper_trt.transcriber:load_model": "options",
    "whisper_trt.server.settings:ServerSettings": f"{SERVER} raw_pcm_input",
    "whisper_trt.server.app:create_app": "model settings",
    "whisper_trt.server.ray_serve:build": "arguments",
}
FLAGS = {
    "serve": f"host port ssl_certfile ssl_keyfile front_ends log_level log_format {ENGINE} {SERVER}",
    "transcribe": (
        f"{CUES} split_channels format output_dir skip_existing ray track url api_key {DECODING} {ENGINE} {VOCABULARY}"
        f" {SPEAKERS} overwrite"
    ),
    "align": f"{CUES} format output overwrite url api_key language track vad_threshold beam_size model device",
    "stream": f"{CUES} split_channels output overwrite real_time track url api_key {DECODING} {VOCABULARY} {LIVE}",
    "mic": (
        f"{CUES} split_channels list_devices device output overwrite save_audio url api_key {DECODING} {VOCABULARY}"
        f" {LIVE}"
    ),
    "bench": f"streams seconds stagger handshake json url api_key {DECODING} {SPEAKERS}",
    "build": "model lora output max_batch_size device compute_capability",
    "doctor": "json device backend precision",
}
WHISPERLIVE_FLAGS = (
    "-p -b --max_clients --max_connection_time --batch_max_size --api_key --cors-origins --raw_pcm_input -fw "
    "--faster_whisper_custom_model_path --cache_path -c --omp_num_threads -omp --enable_rest --rest_port "
    "--metrics_port --trt_model_path -trt --rate_limit_rpm --trt_multilingual -m --trt_py_session --no_single_model "
    "-nsm --batch_inference --batch_window_ms"
)
ROUTES = (
    "/ /page /health /metrics /v1/models /v1/models/{name:path} /v1/audio/transcriptions /v1/audio/translations "
    "/v1/realtime /v1/listen /v2/listen /v1/subtitles /v1/audio/alignments /{path:path}"
)
METRICS = (
    "streams max_streams files max_files requests_total errors_total audio_seconds_total partial_latency_seconds "
    "final_latency_seconds windows encoded_windows_total encoder_batches_total stepped_windows_total "
    "file_latency_seconds "
    "decoder_steps_total encoded_frames_total queue_wait_seconds_total gpu_memory_bytes"
)


def test_the_packages_exports():
    names = {"AsyncClient", "Client", "LiveSegment", "Segment", "Transcriber", "Transcript", "WhisperTRTError", "Word"}
    assert names <= set(whisper_trt.__all__) and issubclass(whisper_trt.WhisperTRTError, Exception)


@pytest.mark.parametrize(("name", "parameters"), PARAMETERS.items())
def test_functions_and_classes(name, parameters):
    if "ray" in name:
        pytest.importorskip("ray")
    found = inspect.signature(pkgutil.resolve_name(name)).parameters
    assert set(parameters.split()) <= set(found)
    positional = [each for each in parameters.split() if found[each].kind is found[each].POSITIONAL_OR_KEYWORD]
    assert list(found)[: len(positional)] == positional
    added = [found[each] for each in found if each not in parameters.split()]
    assert all(each.default is not each.empty for each in added)


@pytest.mark.parametrize(("command", "names"), FLAGS.items())
def test_flags(command, names):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"whisper_trt.cli.{command}").add_arguments(parser)
    expected = {"--" + name.replace("_", "-") for name in names.split()}
    assert expected | set(WHISPERLIVE_FLAGS.split() if command == "serve" else ()) <= set(parser._option_string_actions)


def test_routes_metrics_and_what_an_asgi_host_uses():
    from starlette.testclient import TestClient

    from tests.scripted import scripted_model
    from whisper_trt.server.app import create_app
    from whisper_trt.server.settings import ServerSettings

    with scripted_model() as model:
        app = create_app(model, ServerSettings())
        client, service = TestClient(app), app.state.service
        assert set(ROUTES.split()) <= {route.path for route in app.routes}
        health = {"status", "model", "device", "backends", "clients", "max_clients", "files", "max_files"}
        assert health <= client.get("/health").json().keys()
        exposed = client.get("/metrics").text
        assert [name for name in METRICS.split() if f"# TYPE whisper_trt_{name} " not in exposed] == []
        assert (service.fault, service.drained) == (None, False)
        service.drain()
        assert service.drained
