"""Against `transformers serve`. So small a model proves the wiring, and nothing about the quality of a translation."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.running import wait_until
from whisper_trt.results import Segment
from whisper_trt.translation.settings import TranslatorSettings
from whisper_trt.translation.translator import Translator

pytestmark = pytest.mark.slow
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def url(tmp_path):
    log = tmp_path / "chat.log"
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--device=cpu", "--log-level=info"]
    with (
        log.open("w") as output,
        subprocess.Popen([*command, "--host=127.0.0.1", "--port=0"], stdout=output, stderr=output) as server,
    ):
        try:
            wait_until(lambda: "running on" in log.read_text() or server.poll() is not None, 300)
            assert server.poll() is None, log.read_text()
            yield re.search(r"running on (http://\S+)", log.read_text())[1]
        finally:
            server.kill()


def test_a_real_chat_server_answers_each_sentence(url):
    translator = Translator(TranslatorSettings(translator=url, translator_model=MODEL, translator_timeout=120))
    said = [Segment(0, 1, text, language="fr") for text in ("Bonjour.", "Le chat est noir.", "Merci beaucoup.")]

    async def translate():
        return [await translator.translate(each, "en", said[:index], ["chat"]) for index, each in enumerate(said)]

    translations = asyncio.run(translate())
    assert not any(each.is_outage for each in translations), translations
    assert any(each.text and each.text != each.original.text for each in translations), translations
