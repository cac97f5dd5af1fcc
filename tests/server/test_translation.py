"""Translation of streams and talks, through a mock of a chat endpoint."""

import json
from contextlib import ExitStack

import pytest

from benchmarks.scripted import FRONT_END, scripted_server
from tests import scripted
from tests.scripted import say
from tests.server.clients import HTTP, abort, metrics, streaming
from tests.server.running import wait_until
from tests.server.talks.readers import link_of, reading
from tests.server.talks.test_processes import stopped
from tests.server.test_holds import spoken
from tests.server.test_whisperlive_clients import whisper_live as whisper_live
from tests.translation.chat import completion
from tests.translation.conftest import chat as chat

GERMAN = {"enable_translation": True, "target_language": "de"}


@pytest.fixture(autouse=True)
def _full_stops(monkeypatch):
    changed = {"chair": "chair.", "stone": "stone.", "wheel": "8642"}
    changed |= {word: word.title() for word in ("apple", "river", "ocean")}
    monkeypatch.setattr(scripted, "WORDS", [changed.get(word, word) for word in scripted.WORDS])


def utter(stream, text):
    count = len(stream.completed)
    stream.send(spoken(text, 3))
    stream.receive_until(lambda: len(stream.completed) > count)


def translated(stream):
    segments = [each for message in stream.messages for each in message.get("translated_segments", ())]
    return list({each["start"]: each for each in segments}.values())


def test_a_stream_gets_whole_sentences_with_their_times(serve, chat):
    server = serve(**chat.settings, redact=["pci"])
    with streaming(server, **GERMAN, hotwords="River,8642") as stream:
        assert stream.messages[0]["message"] == "SERVER_READY"
        stream.send(spoken("Apple bread", 1, "chair.", 1, "River 8642 stone.", 1, "Ocean paper"))
        stream.finish()
    found = translated(stream)
    assert [each["text"] for each in found] == [" APPLE BREAD CHAIR.", " RIVER [REDACTED] STONE.", " OCEAN PAPER"]
    end = next(each["end"] for each in stream.completed if each["text"].endswith("chair."))
    assert (found[0]["start"], found[0]["end"]) == (stream.completed[0]["start"], end)
    assert all(each["completed"] and each["target_language"] == "de" for each in found)
    assert (chat.requests[1]["before"], chat.requests[1]["terms"]) == (["Apple bread chair."], ["River"])
    assert "8642" not in json.dumps(chat.requests)
    assert 'stream_translations_total{outcome="translated"} 3' in HTTP.get(f"{server.url}/metrics").text


def test_a_sentence_with_no_stop_comes_once_the_speaker_is_quiet(serve, chat, monkeypatch):
    for module in ("translation.live", "server.talks.translating"):
        monkeypatch.setattr(f"whisper_trt.{module}.LONGEST_PAUSE_MS", 100)
    server = serve(**chat.settings, talks=True)
    with (
        streaming(server, **GERMAN, share=True) as stream,
        reading(server, link_of(stream)[0], language="fr") as reader,
    ):
        utter(stream, "Apple bread")
        stream.receive_until(lambda: translated(stream))
        assert reader.until(lambda: reader.of("translation")).of("translation")[0]["text"] == "APPLE BREAD"


def test_a_hung_translator_holds_neither_the_text_nor_the_streams_place(serve, chat):
    chat.running.clear()
    server = serve(**chat.settings, translator_timeout=600)
    with streaming(server, **GERMAN) as stream:
        utter(stream, "Apple chair.")
        utter(stream, "River stone.")
        stream.websocket.send(b"END_OF_AUDIO")
        wait_until(lambda: server.service.streams.in_use == 0 and chat.requests)
        assert (stream.text, translated(stream), len(chat.requests)) == ("Apple chair. River stone.", [], 1)
        abort(stream.websocket)


@pytest.mark.parametrize("fault", ["silent", "babbling", "drain"])
def test_every_sentence_that_is_not_translated_says_so(serve, chat, fault):
    chat.answer = lambda _: completion("la " * 999)
    if fault != "babbling":
        chat.running.clear()
    server = serve(**chat.settings, translator_timeout=0.2 if fault == "silent" else 600)
    with streaming(server, **GERMAN) as stream:
        utter(stream, "Apple chair. River stone.")
        server.service.drain() if fault == "drain" else stream.websocket.send(b"END_OF_AUDIO")
        assert stream.until_closed() == (1012 if fault == "drain" else 1000)
    texts = [each["text"] for each in translated(stream) if each["not_translated"]]
    assert texts == [" [not translated] Apple chair.", " [not translated] River stone."]


def test_an_unknown_target_is_refused_and_nothing_is_sent_unasked(serve, chat):
    server = serve(**chat.settings)
    with streaming(server, **GERMAN | {"target_language": "Klingon"}) as stream:
        assert stream.messages[0]["status"] == "ERROR" and "target_language" in stream.messages[0]["message"]
    with streaming(server, target_language="Klingon") as stream:
        stream.send(say("Apple chair."))
        assert (stream.finish(), chat.requests) == ("Apple chair.", [])


def test_english_from_whisper_is_not_taken_for_the_language_spoken(serve, chat):
    with streaming(serve(**chat.settings), **GERMAN, language="de", task="translate") as stream:
        stream.send(say("Apple chair."))
        stream.finish()
    assert [each["text"] for each in translated(stream)] == [" APPLE CHAIR."]


def test_whisperlives_own_client_keeps_each_sentence_once(whisper_live, serve, chat):
    client = whisper_live.Client("127.0.0.1", serve(**chat.settings).port, enable_translation=True)
    wait_until(lambda: client.recording)
    client.send_packet_to_server(spoken("Apple chair. River stone.", 1, "Ocean").tobytes())
    client.send_packet_to_server(b"END_OF_AUDIO")
    wait_until(lambda: not client.recording)
    assert [each["text"] for each in client.translated_transcript] == [" APPLE CHAIR.", " RIVER STONE.", " OCEAN"]
    assert "French" in chat.requests[0]["messages"][0]["content"]


def texts(reader):
    return [each["text"] for each in reader.of("translation")]


def test_a_talk_is_translated_once_for_each_language_that_is_read(serve, chat):
    server = serve(**chat.settings, talks=True, talk_languages="de,French,en")
    with streaming(server, share=True, hotwords="River") as stream:
        talk, url = link_of(stream)[0], f"{server.url}/talks/{link_of(stream)[0]}"
        utter(stream, "Apple chair.")
        assert HTTP.get(f"{url}/events", params={"language": "es"}).status_code == 400 and not chat.requests
        with reading(server, talk, language="de") as one, reading(server, talk, language="de") as other:
            one.until(lambda: texts(one))
            stream.send(say("River stone. Ocean"))
            stream.finish()
            assert texts(one.until()) == texts(other.until()) == ["APPLE CHAIR.", "RIVER STONE.", "OCEAN"]
    assert one.events[-1] == ("state", {"state": "ended", "languages": ["de", "fr", "en"]})
    assert [(each["sentence"], len(each["before"]), each["terms"]) for each in chat.requests] == [
        ("Apple chair.", 0, []),
        ("River stone.", 1, ["River"]),
        ("Ocean", 2, ["River"]),
    ]
    assert HTTP.get(url, params={"language": "de"}).json()["text"] == "APPLE CHAIR. RIVER STONE. OCEAN"
    with reading(server, talk, language="en") as english, reading(server, talk, language="fr") as late:
        assert (texts(english.until())[0], texts(late.until()), len(chat.requests)) == ("Apple chair.", texts(one), 6)
    assert 'talk_translations_total{outcome="translated"} 6' in HTTP.get(f"{server.url}/metrics").text


def test_a_hung_translator_delays_no_reader_and_a_download_marks_what_it_lacks(serve, chat):
    server = serve(**chat.settings, talks=True, translator_timeout=600)
    with (
        streaming(server, share=True) as stream,
        reading(server, (link := link_of(stream))[0], language="de") as reader,
    ):
        utter(stream, "Apple chair.")
        reader.until(lambda: texts(reader))
        chat.running.clear()
        utter(stream, "River stone.")
        utter(stream, "Ocean chair.")
        assert reader.until(lambda: len(reader.of("final")) == 3).text == stream.text
        url, asked = f"{server.url}/talks/{link[0]}", {"language": "de", "format": "txt"}
        expected = "APPLE CHAIR.\n[not translated] River stone.\n[not translated] Ocean chair.\n"
        assert HTTP.get(url, params=asked).text == expected
        chat.answer = lambda sentence: completion("" if "River" in sentence else sentence.upper())
        chat.running.set()
        stream.finish()
        assert texts(reader.until()) == ["APPLE CHAIR.", None, "OCEAN CHAIR."]
    assert HTTP.get(url, params=asked).text == "APPLE CHAIR.\n[not translated] River stone.\nOCEAN CHAIR.\n"


def test_a_late_language_joins_a_live_talk_near_its_present(serve, chat):
    server = serve(**chat.settings, talks=True)
    with streaming(server, share=True) as stream:
        stream.send(spoken("Apple chair. " * 13, 3))
        stream.receive_until(lambda: stream.text.count("chair") == 13)
        with reading(server, link_of(stream)[0], language="de") as reader:
            assert texts(reader.until(lambda: len(texts(reader)) == 13)) == [None] * 3 + ["APPLE CHAIR."] * 10
    assert len(chat.requests) == 10


@pytest.mark.slow
def test_readers_on_two_front_ends_share_one_translation(chat, tmp_path, monkeypatch):
    monkeypatch.undo()  # The server's processes have the usual words.
    monkeypatch.setenv("WHISPER_TRT_TRANSLATOR_KEY", "sk-secret")
    flags = "--device=cpu", "--talks", "--front-ends=2", f"--translator={chat.url}", "--translator-model=capitals"
    with scripted_server(tmp_path, *flags, "--log-level=debug") as server, ExitStack() as stack:
        server.wait_until_whole(2)
        stream, readers = stack.enter_context(streaming(server, share=True)), []
        for front_end in server.children(FRONT_END):
            with stopped(front_end):
                readers.append(stack.enter_context(reading(server, link_of(stream)[0], language="de")))
        stream.send(say("apple bread"))
        stream.finish()
        assert [texts(each.until()) for each in readers] == [["APPLE BREAD"]] * 2
        assert metrics(server)["talk_translations_total translated"] == 1
    assert [each["key"] for each in chat.requests] == ["Bearer sk-secret"]
    assert "sk-secret" not in server.log.read_text()
