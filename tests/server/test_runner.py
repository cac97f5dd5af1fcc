"""The runner with no WebSocket and no ASGI."""

import asyncio
import json

import pytest

from tests.scripted import say
from whisper_trt.server.access.tokens import Caller
from whisper_trt.server.app import create_app
from whisper_trt.server.live.runner import Runner
from whisper_trt.server.refusals import Cause
from whisper_trt.server.request_log import RequestRecord
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.visit import Visit
from whisper_trt.server.whisperlive.live import WhisperLiveCodec


class Scripted:
    def __init__(self, *frames):
        self.frames, self.sent = list(frames), []

    async def open(self, *, admitted):
        pass

    async def receive(self):
        return self.frames.pop(0) if self.frames else await asyncio.Future()

    async def send(self, frame):
        self.sent.append(json.loads(frame))

    async def close(self, refusal):
        self.cause = refusal.cause


@pytest.mark.parametrize("cause", [Cause.IDLE, Cause.SHUTTING_DOWN])
def test_any_transport_gets_its_last_words_at_a_drain_or_the_idle_timeout(model, cause):
    async def run():
        service = create_app(model, ServerSettings(idle_timeout=0.3 if cause is Cause.IDLE else 60)).state.service
        visit = Visit(service, RequestRecord("whisperlive", Caller(service.keyring.anonymous)))
        running = asyncio.create_task(Runner(transport, WhisperLiveCodec(visit), visit).run())
        while cause is Cause.SHUTTING_DOWN and not service.draining:
            await asyncio.sleep(0.01)
            if visit.record.audio_seconds:
                service.drain()
        await running

    transport = Scripted('{"uid": "u"}', say("apple bread").tobytes())
    asyncio.run(run())
    (last,) = [each["segments"] for each in transport.sent if "segments" in each][-1]
    assert (transport.cause, last["text"], last["completed"]) == (cause, " apple bread", True)
    assert last.get("cut_off", False) == (cause is Cause.SHUTTING_DOWN)
