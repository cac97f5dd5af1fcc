"""Real tiny and base on one device."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.engine.harness import ANY_SPEED, request, tiny_engine
from tests.engine.test_core import Watched
from tests.server.running import running
from tests.support import model_path, sample, sample_path
from whisper_trt import Client, Transcriber
from whisper_trt.engine.core import EngineCore
from whisper_trt.engine.device_thread import DeviceThread
from whisper_trt.engine.load.checkpoints import find_sources
from whisper_trt.engine.requests import Priority
from whisper_trt.errors import EngineError, StartupError
from whisper_trt.options import EngineOptions
from whisper_trt.transcriber import load_model

TINY, BASE = model_path("tiny"), model_path("base")


def test_tiny_and_base_in_one_server_each_give_the_text_that_they_give_alone(tiny):
    path, threads = sample_path("german"), set(threading.enumerate())
    quickly = {"device": "cpu", "full_windows": True}  # With no folding to prepare and check.
    with closing(load_model(EngineOptions(model=TINY, add_models=[f"better={BASE}"], **quickly))) as models:
        assert [each.name for each in set(threading.enumerate()) - threads].count("whisper-trt-engine") == 1
        with running(models) as server, ThreadPoolExecutor() as callers:
            client = Client(server.url)
            together = list(callers.map(lambda name: client.transcribe(path, model=name), (None, BASE)))
    with Transcriber(BASE, **quickly) as base:
        alone = [tiny.transcribe(path), base.transcribe(path)]
    assert [each.model for each in together] == [TINY, "better"]
    assert [each.text for each in together] == [each.text for each in alone]
    scores = [[each.segments[0].avg_logprob for each in pair] for pair in (together, alone)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3) and abs(scores[1][0] - scores[1][1]) > 0.01


def two_on_one_thread(before_step=lambda count: None):
    thread = DeviceThread("cpu")
    runners = [Watched(tiny_engine(slots).runner, before_step) for slots in (8, 1)]
    return runners, [EngineCore(runner, tiny_engine().checkpoint, ANY_SPEED, thread) for runner in runners]


def test_live_work_overtakes_another_models_files():
    runners, (files, live) = two_on_one_thread()
    audio, ended = sample("word")[0], []
    with closing(files):
        futures = [files.submit(request(audio)), live.submit(request(audio, priority=Priority.FINAL))]
        for future in futures:
            future.add_done_callback(ended.append)
        for runner in runners:
            runner.go.set()
        assert futures[0].result().hypothesis.tokens == futures[1].result().hypothesis.tokens
    assert ended == futures[::-1]
    assert (files.statistics.encoded_windows, live.statistics.encoded_windows) == (1, 1)


def test_a_device_error_fails_every_models_work():
    runners, engines = two_on_one_thread(lambda count: 1 / 0)
    futures = [engine.submit(request(sample("word")[0])) for engine in engines * 2]
    for runner in runners:
        runner.go.set()
    assert all(isinstance(future.exception(), EngineError) for future in futures)
    assert all(engine.failure for engine in engines)


def test_a_checkpoint_is_loaded_once_however_it_is_named():
    options = EngineOptions(model=TINY, add_models=[f"quick={TINY}", f"a={BASE}", BASE, f"b={BASE}"])
    checkpoints = [source.read() for source in find_sources(options)]
    assert [(each.name, each.aliases) for each in checkpoints] == [(TINY, ("quick",)), ("a", (BASE, "b"))]


def test_an_adapter_is_the_defaults_alone():
    sources = find_sources(EngineOptions(model=TINY, lora="adapter", add_models=[f"plain={TINY}"]))
    assert [source.lora for source in sources] == ["adapter", None]


@pytest.mark.parametrize("given", [{"add_models": [f"a={TINY}", f"a={BASE}"]}, {"add_models": [TINY], "lora": "x"}])
def test_two_models_cannot_have_one_name(given):
    with pytest.raises(StartupError, match="Two different models are called"):
        find_sources(EngineOptions(model=TINY, **given))
