import logging
from contextlib import ExitStack

import pytest

from tests.scripted import scripted_model
from tests.server.running import running, wait_until
from whisper_trt.transcription.recognizer import Recognizer


@pytest.fixture
def model():
    with scripted_model() as model:
        yield model


@pytest.fixture
def accepted(monkeypatch):
    """The options that the recognizer has accepted, in order. The engine's requests need not carry all of them."""
    options, check = [], Recognizer.check
    monkeypatch.setattr(Recognizer, "check", lambda self, asked: check(self, asked) or options.append(asked))
    return options


@pytest.fixture
def serve(model, caplog):
    """Starts servers. Each must end with no stream or file open, and with no unhandled exception."""
    servers = []

    def start(served=model, **settings):
        servers.append(stack.enter_context(running(served, **settings)))
        return servers[-1]

    with ExitStack() as stack:
        yield start
        for service in (server.service for server in servers):
            wait_until(lambda s=service: (s.streams.in_use, s.files.in_use, s.connections) == (0, 0, 0))
    # The clients' libraries log errors of their own when a socket closes. The server's come through uvicorn's logger.
    records = [r for r in caplog.get_records("call") + caplog.records if not r.name.startswith("websocket")]
    assert [logging.Formatter().format(record) for record in records if record.levelno >= logging.ERROR] == []


@pytest.fixture
def server(serve):
    return serve()
