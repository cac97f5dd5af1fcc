"""The judgement itself, and recorded turns with whisper-base."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from starlette.datastructures import QueryParams

from tests.support import SPEECH, model_path, needs_speech, silence
from tests.transcription.streaming import chunked, stream_events
from whisper_trt import Segment
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.options import EngineOptions
from whisper_trt.server.deepgram.flux_query import read_flux_query
from whisper_trt.server.deepgram.query import read_query
from whisper_trt.server.settings import ServerSettings
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.events import Text, TurnEnded
from whisper_trt.transcription.live.turn_ends import Judgement


def test_less_finished_text_needs_more_silence():
    endings = [(" Thanks.", 1), (" Thanks.", 0.4), (" It is 715.", 1), (" It is...", 1)]
    segments = [Segment(0, 1, text, language="en", logprobs=(math.log(sureness),)) for text, sureness in endings]
    judgements = [Judgement.of(each, "", translated=False) for each in segments]
    assert [each.silence_for(0.7) for each in judgements] == pytest.approx([0.46, 0.72, 1.53, 3.06], abs=0.01)
    assert [each.confidence(each.silence_for(0.9)) for each in judgements] == pytest.approx([0.9] * 4)


@needs_speech
@pytest.mark.slow
def test_recorded_turns_come_whole():
    routes = read_query(QueryParams(), ServerSettings()), read_flux_query(QueryParams(), ServerSettings())[0]
    with closing(load_model(EngineOptions(model=model_path("base"), device="cpu"))) as model:
        for name, digits in (("unfinished_turn", "132"), ("phone_number", "7151390787")):
            audio = np.concatenate([read_audio(SPEECH / f"faults/{name}.flac"), silence(2)])
            for route in routes:
                settings = replace(route.live, partials=False)
                events = stream_events(model, chunked(audio), settings=settings, language="en", numerals=True)
                text = "".join(each.segment.text for each in events if isinstance(each, Text))
                assert sum(isinstance(each, TurnEnded) for each in events) == 1, text
                assert "".join(filter(str.isdigit, text)) == digits
