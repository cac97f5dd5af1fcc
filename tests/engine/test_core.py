"""Many requests at once, on whisper-tiny."""

import threading
from concurrent.futures import CancelledError
from contextlib import closing, nullcontext, suppress
from dataclasses import replace

import numpy as np
import pytest

from tests.engine.harness import ANY_SPEED, request, tiny_engine
from tests.support import sample
from whisper_trt.audio.samples import WINDOW_SAMPLES, to_samples
from whisper_trt.engine.core import EngineCore
from whisper_trt.errors import DecodingError, EngineError, OptionError


class Watched:
    """The runner, held back until `go` is set, so that no test depends on which thread is faster."""

    def __init__(self, runner, before_step=lambda count: None):
        self._runner, self._before_step = runner, before_step
        self.go = threading.Event()
        self.batch_sizes = []

    def __getattr__(self, name):
        return getattr(self._runner, name)

    def encode(self, windows):
        self.go.wait()
        self._runner.encode(windows)

    def step(self, rows_by_slot):
        self._before_step(len(self.batch_sizes))
        self.batch_sizes.append(len(rows_by_slot))
        self._runner.step(rows_by_slot)


def run_together(engine, requests, before_step=lambda count, futures, core: None):
    """The settled futures, the number of windows in each step, and the core, now closed."""
    futures = []
    device = Watched(engine.runner, lambda count: before_step(count, futures, core))
    with closing(EngineCore(device, engine.checkpoint, ANY_SPEED)) as core:
        futures += map(core.submit, requests)
        device.go.set()
        for future in futures:
            with suppress(CancelledError):
                future.exception()
    return futures, device.batch_sizes, core


def assert_same(found, expected):
    assert (list(found.languages), found.hypothesis.tokens) == (list(expected.languages), expected.hypothesis.tokens)
    assert found.hypothesis.score == pytest.approx(expected.hypothesis.score, abs=1e-3)
    assert found.hypothesis.no_speech_prob == pytest.approx(expected.hypothesis.no_speech_prob, abs=1e-4)
    np.testing.assert_allclose(found.token_times, expected.token_times, atol=0.021)


@pytest.fixture(scope="module")
def requests():
    story, encode = sample("story")[0], tiny_engine().tokenizer.encode
    return [
        request(sample("word")[0]),
        request(sample("weather")[0], beam_size=3, align=True),
        request(sample("garden")[0], beam_size=2, timestamps=False, length_penalty=0.5),
        request(sample("train")[0], beam_size=4, context=tuple(encode(" we were late, and the platform was empty"))),
        request(sample("german")[0], beam_size=5, language="de", task="translate", max_tokens=20),
        request(sample("chinese")[0], language="zh", temperature=0.6, seed=3, max_tokens=20),
        request(story[: to_samples(9)], beam_size=8, language=None, focus=(to_samples(3), to_samples(6))),
        request(story[to_samples(5) : to_samples(10)], draft=(50364, *encode(" The water was very cold"))),
    ]


@pytest.fixture(scope="module")
def solo(requests):
    with tiny_engine().core() as core:
        return [core.submit(each).result() for each in requests]


@pytest.fixture(scope="module")
def one_slot():
    return tiny_engine(max_batch_size=1)


def test_eight_clips_with_different_options_in_one_batch_each_give_their_solo_result(requests, solo):
    futures, batch_sizes, _ = run_together(tiny_engine(), requests)
    assert batch_sizes[0] == len({result.hypothesis.tokens for result in solo}) == 8
    for future, expected in zip(futures, solo, strict=True):
        assert_same(future.result(), expected)


def test_a_fifth_request_waits_for_one_of_four_slots_then_joins_the_running_batch(requests, solo):
    futures, batch_sizes, _ = run_together(tiny_engine(max_batch_size=4), requests[:5])
    first_leaves = len(solo[0].hypothesis.tokens) + 1
    assert max(batch_sizes) == batch_sizes[0] == batch_sizes[first_leaves] == 4
    for future, expected in zip(futures, solo[:5], strict=True):
        assert_same(future.result(), expected)


def test_cancelling_frees_the_slot_at_the_next_step(one_slot, requests, solo):
    def cancel(count, futures, core):
        if count == 2:
            assert futures[0].cancel() and futures[1].cancel()

    endless = request(sample("weather")[0], beam_size=5, min_tokens=200)
    futures, batch_sizes, core = run_together(one_slot, [endless, endless, requests[0]], cancel)
    assert_same(futures[2].result(), solo[0])
    assert len(batch_sizes) == 3 + len(solo[0].hypothesis.tokens) + 1
    assert (core.statistics.encoded_windows, core.windows) == (2, 0)


@pytest.mark.parametrize("settings", [{}, {"beam_size": 3, "align": True}, {"language": None}], ids=str)
def test_a_failed_window_harms_neither_its_neighbour_nor_the_next_in_its_slot(requests, solo, settings):
    engine = tiny_engine(max_batch_size=2)
    broken = request(np.full(1000, np.nan, np.float32), max_tokens=4, **settings)
    futures, _, _ = run_together(engine, [broken, requests[2], requests[0]])
    assert isinstance(futures[0].exception(), DecodingError)
    assert_same(futures[1].result(), solo[2])
    assert_same(futures[2].result(), solo[0])


def test_a_request_that_cannot_run_is_refused_alone(requests, solo):
    with tiny_engine().core() as core:
        with pytest.raises(OptionError, match="at most 30 s"):
            core.submit(request(np.zeros(WINDOW_SAMPLES + 1, np.float32)))
        assert_same(core.submit(requests[0]).result(), solo[0])


def test_a_dead_device_fails_every_request_running_waiting_or_still_to_come(one_slot, requests):
    def die(count, futures, core):
        if count == 1:
            futures.append(core.submit(requests[0]))
            raise RuntimeError("the device was lost")

    futures, _, core = run_together(one_slot, requests[:3], die)
    assert len(futures) == 4
    for error in [*(future.exception() for future in futures), core.failure]:
        assert isinstance(error, EngineError) and "the device was lost" in str(error)
    with pytest.raises(EngineError, match="the device was lost"):
        core.submit(requests[0])


def test_closing_settles_what_is_left_and_ends_the_thread(one_slot):
    threads = set(threading.enumerate())
    device = Watched(one_slot.runner)
    core = EngineCore(device, one_slot.checkpoint, ANY_SPEED)
    futures = [core.submit(request(sample("word")[0])) for _ in range(2)]
    core.close(timeout=0)
    device.go.set()
    core.close()

    assert all(isinstance(future.exception(timeout=0), EngineError) for future in futures)
    assert set(threading.enumerate()) <= threads


def test_the_engines_thread_selects_its_gpu(monkeypatch):
    selected = []
    monkeypatch.setattr("torch.cuda.device", nullcontext)
    monkeypatch.setattr("torch.cuda.set_device", lambda gpu: selected.append((threading.current_thread().name, gpu)))
    EngineCore(tiny_engine().runner, tiny_engine().checkpoint, ANY_SPEED, "cuda:1").close()
    assert selected == [("whisper-trt-engine", "cuda:1")]


def _raise(_):
    raise ValueError("The caller's own fault.")


@pytest.mark.parametrize(
    ("settings", "follow_up", "error"),
    [
        ({"align": _raise}, None, ValueError),
        ({}, _raise, ValueError),
        ({}, lambda result: replace(request(sample("word")[0]), language="no such"), KeyError),
    ],
    ids=["align", "follow-up", "its request"],
)
def test_a_callers_exception_fails_only_its_request(requests, solo, settings, follow_up, error):
    with tiny_engine().core() as core:
        failing = core.submit(request(sample("word")[0], **settings), follow_up)
        assert_same(core.submit(requests[0]).result(), solo[0])
        assert isinstance(failing.exception(), error) and core.failure is None
