import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

pytest.importorskip("livekit", reason="`make test-agents` runs these")

from livekit import rtc
from livekit.agents import APIConnectOptions, utils
from livekit.agents.stt import SpeechEventType
from livekit.plugins import deepgram, openai
from websockets.asyncio.client import connect

PATIENT = APIConnectOptions(max_retry=50, retry_interval=0.2)
SERVICES = {
    "deepgram": lambda url: deepgram.STT(base_url=f"{url}/v1/listen", api_key="secret"),
    "deepgram, multi": lambda url: deepgram.STT(base_url=f"{url}/v1/listen", api_key="secret", language="multi"),
    "openai": lambda url: openai.STT(base_url=f"{url}/v1", api_key="secret", use_realtime=True),
    "openai, committing": lambda url: openai.STT(base_url=f"{url}/v1", api_key="secret", model="gpt-live-transcribe"),
}


def audio_frame(pcm):
    return rtc.AudioFrame(pcm, 16000, 1, len(pcm) // 2)


@asynccontextmanager
async def opened(name, url):
    async with utils.http_context.open(), aclosing(SERVICES[name](url)) as service:
        yield service


async def one_turn(stream, frames):
    async def speak():
        for pcm in frames:
            stream.push_frame(audio_frame(pcm))
            await asyncio.sleep(0.1)

    speaking, events = asyncio.create_task(speak()), []
    while not events or events[-1].type != SpeechEventType.FINAL_TRANSCRIPT:
        events.append(await asyncio.wait_for(anext(stream), 60))
    await speaking
    return events


@pytest.mark.parametrize("name", ["deepgram", "openai", "openai, committing"])
def test_a_turn(url, frames, is_right, name):
    async def run():
        async with opened(name, url) as service, aclosing(service.stream(conn_options=PATIENT)) as stream:
            return await one_turn(stream, frames)

    events = asyncio.run(run())
    assert is_right(events[-1].alternatives[0].text)
    assert {SpeechEventType.START_OF_SPEECH, SpeechEventType.INTERIM_TRANSCRIPT} <= {event.type for event in events}
    if name.startswith("deepgram"):
        interim = [event.alternatives[0] for event in events if event.type == SpeechEventType.INTERIM_TRANSCRIPT]
        assert all(each.end_time > each.start_time for each in interim)


def test_an_empty_result_in_any_language_raises_nothing(url, frames, is_right, caplog):
    async def run():
        async with opened("deepgram, multi", url) as service, aclosing(service.stream(conn_options=PATIENT)) as stream:
            stream.push_frame(audio_frame(bytes(32_000)))
            stream.flush()
            events = await one_turn(stream, frames)
            while events[-1].type != SpeechEventType.END_OF_SPEECH:
                events.append(await asyncio.wait_for(anext(stream), 60))
            return events

    (final,) = (each.alternatives[0] for each in asyncio.run(run()) if each.type == SpeechEventType.FINAL_TRANSCRIPT)
    assert is_right(final.text) and final.language == "en"
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("name", ["deepgram", "openai"])
def test_a_clip(url, frames, is_right, name):
    async def run():
        async with opened(name, url) as service:
            return await service.recognize(list(map(audio_frame, frames)))

    assert is_right(asyncio.run(run()).alternatives[0].text)


@pytest.mark.parametrize("name", ["deepgram", "openai"])
def test_it_outlasts_a_full_server_and_then_its_own_idleness(url, frames, is_right, name):
    async def run():
        errors = []
        async with opened(name, url) as service:
            service.on("error", errors.append)
            async with connect(f"ws{url.removeprefix('http')}/v1/realtime?token=secret") as other:
                await other.recv()
                stream = service.stream(conn_options=PATIENT)
                await asyncio.sleep(1)
                assert errors
            async with aclosing(stream):
                await asyncio.sleep(8)
                assert is_right((await one_turn(stream, frames))[-1].alternatives[0].text)
        assert all(error.recoverable for error in errors)

    asyncio.run(run())
