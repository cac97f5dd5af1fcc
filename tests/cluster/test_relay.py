"""The relay's two ends, with a small app behind them and no Ray."""

import asyncio
import secrets
import socket
import sys
from contextlib import suppress

import pytest

from whisper_trt.cluster.relay import Relay, answer
from whisper_trt.server.refusals import Refusal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="abstract sockets are Linux's")

START, PART = {"type": "http.response.start", "status": 413}, {"type": "http.response.body", "body": b"no"}
ACCEPT = {"type": "websocket.accept"}


def relayed(app, kind, receive=None):
    """What the client is sent."""
    sent = []

    async def send(message):
        sent.append(message)

    async def front_end(listener):
        with suppress(ZeroDivisionError):
            await answer(app, (await asyncio.get_running_loop().sock_accept(listener))[0])

    async def run():
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as listener:
            listener.bind(address := f"\0{secrets.token_hex()}")
            listener.listen()
            scope = {"type": kind, "extensions": {"websocket.http.response": {}}}
            async with asyncio.timeout(60):
                await asyncio.gather(front_end(listener), Relay(address)(scope, receive or asyncio.Event().wait, send))

    asyncio.run(run())
    return sent


def failing_after(*messages):
    async def app(scope, receive, send):
        for message in messages:
            await send(message)
        raise ZeroDivisionError

    return app


def test_an_answer_arrives_though_the_upload_goes_on():
    async def endless_upload():
        await asyncio.sleep(0)
        return {"type": "http.request", "body": bytes(2**20), "more_body": True}

    async def app(scope, receive, send):
        assert len((await receive())["body"]) == 2**20
        await send(START)
        await send(PART)

    assert relayed(app, "http", endless_upload) == [START, PART]


def test_the_app_hears_how_its_client_left():
    heard = []

    async def leave():
        return {"type": "websocket.disconnect", "code": 1001}

    async def app(scope, receive, send):
        heard.append(await receive())

    assert relayed(app, "websocket", leave) == [] and heard[0]["code"] == 1001


@pytest.mark.parametrize("kind", ["http", "websocket"])
def test_a_request_that_is_lost_before_its_answer_is_told_to_try_again(kind):
    assert relayed(failing_after(), kind)[0]["status"] == 503


def test_a_request_that_is_lost_later_never_looks_complete():
    assert relayed(failing_after(ACCEPT), "websocket")[-1]["code"] == 1011
    with pytest.raises(Refusal, match="has stopped"):
        relayed(failing_after(START, PART | {"more_body": True}), "http")
