import pytest

from tests.translation.chat import chat_server


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.delenv("WHISPER_TRT_TRANSLATOR_KEY", raising=False)
    with chat_server() as serving:
        yield serving
