"""Changing a live stream's options."""

import asyncio
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing

import numpy as np
import pytest

from tests.clients.support import completed_text, mock_server
from tests.scripted import say
from tests.server.running import wait_until
from tests.support import silence
from whisper_trt import AsyncClient, Client, WhisperTRTError
from whisper_trt.clients import live
from whisper_trt.errors import OptionError

SENTENCE = np.concatenate([say("apple bread"), silence(1.5)])
REFUSAL = {"status": "WARNING", "code": "invalid_request", "message": "No."}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(live, "_RETRY_INTERVAL_SECONDS", 0.02)


def fed(*first):
    """Audio that goes on until None is put in the queue."""
    chunks = queue.Queue()
    for chunk in first:
        chunks.put(chunk)

    def audio():
        while (chunk := chunks.get(timeout=60)) is not None:
            yield chunk

    return chunks, audio()


def test_each_change_applies_from_the_next_utterance(server, accepted):
    changes = [{"replace": {"apple": "Apfel"}, "language": "de", "hotwords": ["New York"]}, {"replace": None}]
    chunks, audio = fed(SENTENCE)
    stream, heard = Client(server.url).stream(audio, language="en"), []
    for segment in (each for each in stream if each.completed):
        heard.append((segment.text, segment.language))
        if changes:
            stream.configure(**changes.pop(0))
        chunks.put(SENTENCE if len(heard) < 3 else None)
    assert heard == [(" apple bread", "en"), (" Apfel bread", "de"), (" apple bread", "de")]
    assert [term.text for term in accepted[-1].terms] == ["New York"]
    with pytest.raises(WhisperTRTError, match="has ended"):
        stream.configure(language="fr")


@pytest.mark.parametrize("split", [False, True])
def test_the_audios_own_source_can_lengthen_the_pause(server, split):
    async def main():
        async def audio():
            await stream.configure(pause_seconds=3)
            yield np.tile(SENTENCE, 2)

        stream = AsyncClient(server.url).stream(audio(), split_channels=split)
        return [segment.text async for segment in stream if segment.completed]

    assert asyncio.run(main()) == [" apple bread apple bread"]


def test_a_refusal_raises_and_the_stream_goes_on_as_it_was(server):
    chunks, audio = fed()
    stream = Client(server.url).stream(audio, replace=["bread=Brot"])
    with pytest.raises(WhisperTRTError, match=r"refused the change: .*yue"):  # The model is older than this language.
        stream.configure(language="yue", replace=["apple=Apfel"])
    for wrong in ({"task": "translate"}, {"pause_seconds": -1}, {"hotwords": 3}, {"replace": ["apple"]}):
        with pytest.raises(OptionError, match=next(iter(wrong))):
            stream.configure(**wrong)
    chunks.put(SENTENCE)
    chunks.put(None)
    assert completed_text(stream) == "apple Brot"


def test_a_new_connection_gets_each_change_at_its_place_in_the_audio():
    legs = []

    def converse(handshake, socket):
        legs.append(seen := [handshake["hotwords"]])
        for frame in socket:
            if frame == b"END_OF_AUDIO":
                return
            seen.append(json.loads(frame)["hotwords"] if isinstance(frame, str) else len(frame) / 32000)
            if isinstance(frame, str):
                socket.send(json.dumps(REFUSAL if seen[-1] == "refused" else {"message": "CONFIGURED"}))
            if seen[-1] == "third" and len(legs) == 1:
                socket.send(json.dumps({"segments": [{"start": 0, "end": 1.25, "text": " One", "completed": True}]}))
                return socket.close(1011)

    def audio():
        yield silence(1)
        stream.configure(hotwords="second")
        yield silence(0.5)
        with pytest.raises(WhisperTRTError, match="refused the change: No"):
            stream.configure(hotwords="refused")
        stream.configure(hotwords="third")
        wait_until(lambda: len(legs) == 2)
        yield silence(1)

    with mock_server(converse, backends={}) as url:
        stream = Client(url).stream(audio(), hotwords="first")
        assert completed_text(stream) == "One"
    assert legs == [["first", 1, "second", 0.5, "refused", "third"], ["second", 0.25, "third", 1]]


@pytest.mark.parametrize("answers", [[None, {"message": "CONFIGURED"}], [{"message": "CONFIGURED"}, REFUSAL]])
def test_a_change_is_asked_for_again_until_it_is_answered_and_is_never_dropped_in_silence(answers):
    def converse(_, socket):
        socket.recv()
        if answer := remaining.pop(0):
            socket.send(json.dumps(answer))
        if remaining:
            return socket.close(1011)
        while socket.recv() != b"END_OF_AUDIO":
            pass

    remaining, (chunks, audio) = list(answers), fed()
    with mock_server(converse, backends={}) as url:
        stream = Client(url).stream(audio)
        stream.configure(language="de")
        if REFUSAL in answers:
            with pytest.raises(WhisperTRTError, match="refused the change"):
                list(stream)
        chunks.put(None)
        assert list(stream) == remaining == []


def test_giving_up_on_an_answer_loses_no_segment():
    def converse(_, socket):
        socket.recv()
        socket.send(json.dumps({"segments": [{"start": 0, "end": 1, "text": " One", "completed": True}]}))
        socket.recv()
        socket.send(json.dumps({"segments": [{"start": 1, "end": 2, "text": " two", "completed": True}]}))

    async def main(url):
        chunks, audio = fed()
        async with aclosing(AsyncClient(url).stream(audio)) as stream:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(stream.configure(language="de"), 0.3)
            chunks.put(None)
            return completed_text([segment async for segment in stream])

    with mock_server(converse, backends={}) as url:
        assert asyncio.run(main(url)) == "One two"


def test_closing_a_stream_ends_the_wait_for_an_answer():
    asked, (chunks, audio) = threading.Event(), fed()

    def converse(_, socket):
        for _ in socket:
            asked.set()

    with mock_server(converse, backends={}) as url, ThreadPoolExecutor() as threads:
        with closing(Client(url).stream(audio)) as stream:
            waiting = threads.submit(stream.configure, language="de")
            assert asked.wait(60)
        chunks.put(None)
        with pytest.raises(WhisperTRTError, match="has ended"):
            waiting.result(60)


def test_whisperlives_own_server_is_not_asked_for_what_it_lacks():
    frames, (chunks, audio) = [], fed()
    with mock_server(lambda _, socket: frames.append(socket.recv())) as url:
        stream = Client(url).stream(audio, hotwords="apple")
        with pytest.raises(WhisperTRTError, match="takes no changes"):
            stream.configure(language="de")
        chunks.put(None)
        assert (list(stream), frames) == ([], [b"END_OF_AUDIO"])
        for options in ({"replace": ["a=b"]}, {"hotwords": ["apple"]}):
            with pytest.raises(WhisperTRTError, match="not a whisper-trt server"):
                list(Client(url).stream(SENTENCE, **options))
