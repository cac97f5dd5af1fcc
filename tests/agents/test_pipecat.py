import asyncio

import pytest

pytest.importorskip("pipecat", reason="`make test-agents` runs these")

from pipecat.frames.frames import (
    ErrorFrame,
    InputAudioRawFrame,
    InterimTranscriptionFrame,
    TranscriptionFrame,
    VADUserStartedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.services.deepgram.stt import DeepgramSTTService
from pipecat.services.openai.stt import OpenAIRealtimeSTTService, OpenAISTTService
from pipecat.tests.utils import SleepFrame, run_test

SERVICES = {
    "deepgram": lambda url: DeepgramSTTService(api_key="secret", base_url=url),
    "deepgram, with the defaults of Pipecat 1.8": lambda url: DeepgramSTTService(
        api_key="secret", base_url=url, settings=DeepgramSTTService.Settings(profanity_filter=True)
    ),
    "realtime": lambda url: OpenAIRealtimeSTTService(api_key="secret", base_url=f"ws{url[4:]}/v1/realtime"),
    "files": lambda url: OpenAISTTService(api_key="secret", base_url=f"{url}/v1", include_prob_metrics=True),
}


@pytest.mark.parametrize("name", SERVICES)
def test_a_turn_that_the_pipelines_own_vad_ends(url, frames, is_right, name):
    spoken = [each for pcm in frames[:-15] for each in (InputAudioRawFrame(pcm, 16000, 1), SleepFrame(0.1))]
    turn = [VADUserStartedSpeakingFrame(), *spoken, VADUserStoppedSpeakingFrame(), SleepFrame(5)]

    async def run():
        return await run_test(SERVICES[name](url), frames_to_send=turn, start_timeout=30)

    down, up = asyncio.run(run())
    assert not any(isinstance(frame, ErrorFrame) for frame in (*down, *up))
    (final,) = (frame for frame in down if isinstance(frame, TranscriptionFrame))
    assert is_right(final.text)
    if name == "deepgram":
        assert final.finalized and any(isinstance(frame, InterimTranscriptionFrame) for frame in down)
    if name == "files":
        assert all(each.logprob <= 0 for each in final.result.logprobs) and final.result.logprobs
