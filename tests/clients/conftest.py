import pytest

from tests.scripted import scripted_model
from tests.server.conftest import accepted as accepted
from tests.server.running import running


@pytest.fixture
def model():
    with scripted_model() as scripted:
        yield scripted


@pytest.fixture
def server(model):
    with running(model) as serving:
        yield serving


@pytest.fixture(autouse=True)
def no_key_from_the_environment(monkeypatch):
    monkeypatch.delenv("WHISPER_TRT_API_KEY", raising=False)
