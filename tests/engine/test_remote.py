"""Plans that cross a socket to the engine, as they do from a front end."""

import socket
import threading
import traceback
from functools import partial

import numpy as np
import pytest

from tests.engine.served import pooled
from tests.scripted import say, scripted_model
from whisper_trt.engine.requests import Request
from whisper_trt.errors import DecodingError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.processes.channel import Channel, unpack


class NeedsTwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def plan(audio, ending):
    result = yield Request(audio=audio, options=TranscriptionOptions(), language="en")
    if ending == "error":
        raise ValueError("A fault.")
    if ending == "odd error":
        raise NeedsTwoArguments("An odd", "fault.")
    return threading.Lock() if ending == "lock" else result


def test_arrays_of_any_size_arrive_whole_and_stay_so_while_more_arrive():
    ours, theirs = map(Channel, socket.socketpair())
    generator = np.random.default_rng(0)
    sent = [generator.random(size, np.float32) for size in (0, 1, 3, 2**21, *generator.integers(0, 2**18, 40))]
    for call, array in enumerate(sent):
        ours.send((changing := array.copy(), "x" * call, array[::2]), call)
        changing[:] = 0
    ours.close()
    received = [theirs.receive_packed() for _ in sent]
    for array, (call, parts) in zip(sent, received, strict=True):
        whole, text, strided = unpack(parts)
        assert np.array_equal(whole, array) and text == "x" * call and np.array_equal(strided, array[::2])
        assert whole.flags.aligned
    with pytest.raises(EOFError):
        theirs.receive()


@pytest.fixture
def remote():
    with scripted_model() as model, pooled(model.engine) as pool:
        yield pool


@pytest.mark.parametrize(
    ("ending", "kind", "shown"),
    [
        ("error", ValueError, "in plan"),
        ("odd error", DecodingError, "in plan"),
        ("lock", DecodingError, "cannot pickle"),
    ],
)
def test_a_fault_comes_back_with_its_traceback_and_the_next_call_works(remote, ending, kind, shown):
    error = remote.run(partial(plan, say("apple"), ending)).exception(60)
    assert type(error) is kind and shown in "".join(traceback.format_exception(error))
    result = remote.run(partial(plan, say("bread"), "text")).result(60)
    assert remote.checkpoint.tokenizer.decode(result.hypothesis.tokens) == " bread"
