"""Plans that cross a socket to the engine, as they do from a front end."""

import socket
import threading
import traceback
from functools import partial

import pytest

from tests.scripted import say, scripted_model
from whisper_trt.engine.channel import Channel
from whisper_trt.engine.remote import RemoteEngine, introduce, serve_plans
from whisper_trt.engine.requests import Request
from whisper_trt.errors import DecodingError
from whisper_trt.options import TranscriptionOptions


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


@pytest.fixture
def remote():
    ours, theirs = map(Channel, socket.socketpair())
    with scripted_model() as model:
        introduce(model.engine, ours)
        threading.Thread(target=serve_plans, args=(model.engine, ours), daemon=True).start()
        yield (engine := RemoteEngine(theirs))
        engine.close()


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
