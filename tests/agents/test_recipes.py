"""The recipes in docs/voice-agents.md: each framework's own Flux class, in an agent whose reply is scripted."""

import asyncio
import re
from contextlib import aclosing

import numpy as np
import pytest

pytest.importorskip("pipecat", reason="`make test-agents` runs these")

from livekit import rtc
from livekit.agents import Agent, AgentSession, StopResponse, utils
from livekit.agents.stt import SpeechEventType
from livekit.agents.voice.io import AudioInput
from livekit.plugins import deepgram
from pipecat.frames.frames import (
    ErrorFrame,
    InputAudioRawFrame,
    LLMContextFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.deepgram.flux.stt import DeepgramFluxSTTService
from pipecat.tests.utils import SleepFrame, run_test

from tests.agents.test_livekit import PATIENT, audio_frame, one_turn
from tests.support import SPEECH, needs_speech, silence
from whisper_trt.audio.files.decoding import read_audio


@pytest.fixture(params=["a sentence", pytest.param("a phone number", marks=needs_speech)])
def caller(request, frames, is_right):
    """Frames of 100 ms, and a check of their text."""
    if request.param == "a sentence":
        return frames, is_right
    audio = np.concatenate([read_audio(SPEECH / "faults/phone_number.flac"), silence(1)])
    pcm = (audio * 32767).astype("<i2").tobytes()
    number = [pcm[start : start + 3200] for start in range(0, len(pcm), 3200)]
    return number, lambda heard: re.fullmatch(r"\D*715[ -]?139[ -]?0787\D*", heard)


class ScriptedReply(FrameProcessor):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        reply = [LLMFullResponseStartFrame(), LLMTextFrame("Thank you."), LLMFullResponseEndFrame()]
        for each in reply if isinstance(frame, LLMContextFrame) else [frame]:
            await self.push_frame(each, direction)


def test_a_pipecat_pipeline_answers_once(url, caller):
    (frames, is_right), context = caller, LLMContext()

    async def run():
        settings = DeepgramFluxSTTService.Settings(numerals=True)
        stt = DeepgramFluxSTTService(api_key="secret", url=f"ws{url[4:]}/v2/listen", settings=settings)
        turns = LLMContextAggregatorPair(context)
        pipeline = Pipeline([stt, turns.user(), ScriptedReply(), turns.assistant()])
        spoken = [*frames, *[bytes(3200)] * 50]
        sent = [each for pcm in spoken for each in (InputAudioRawFrame(pcm, 16000, 1), SleepFrame(0.1))]
        return await run_test(pipeline, frames_to_send=sent, start_timeout=30)

    down, up = asyncio.run(run())
    assert not any(isinstance(frame, ErrorFrame) for frame in (*down, *up))
    user, assistant = context.get_messages()
    assert is_right(user["content"]), user
    assert assistant == {"role": "assistant", "content": "Thank you."}


class Microphone(AudioInput):
    def __init__(self, frames):
        super().__init__(label="recording")
        self._frames = iter(frames)

    async def __anext__(self) -> rtc.AudioFrame:
        await asyncio.sleep(0.1)
        return audio_frame(next(self._frames, bytes(3200)))


def test_a_livekit_agent_gets_one_turn(url, caller):
    frames, is_right = caller

    async def run():
        turns = asyncio.Queue()

        class Listener(Agent):
            async def on_user_turn_completed(self, turn_ctx, new_message):
                turns.put_nowait(new_message.text_content)
                raise StopResponse

        async with utils.http_context.open():
            stt = deepgram.STTv2(api_key="secret", base_url=f"{url}/v2/listen", numerals=True)
            async with AgentSession(stt=stt, vad=None, turn_handling={"turn_detection": "stt"}) as session:
                session.input.audio = Microphone(frames)
                await session.start(Listener(instructions=""))
                return await asyncio.wait_for(turns.get(), 60)

    assert is_right(heard := asyncio.run(run())), heard


def test_livekit_gets_an_eager_end_with_the_final_text(url, frames, is_right):
    async def run():
        options = {"eager_eot_threshold": 0.3, "eot_threshold": 1.0, "eot_timeout_ms": 5000}
        async with utils.http_context.open():
            stt = deepgram.STTv2(api_key="secret", base_url=f"{url}/v2/listen", **options)
            async with aclosing(stt.stream(conn_options=PATIENT)) as stream:
                return await one_turn(stream, [*frames, *[bytes(3200)] * 40])

    last = {event.type: event.alternatives[0].text for event in asyncio.run(run()) if event.alternatives}
    assert last[SpeechEventType.PREFLIGHT_TRANSCRIPT] == last[SpeechEventType.FINAL_TRANSCRIPT]
    assert is_right(last[SpeechEventType.FINAL_TRANSCRIPT])
