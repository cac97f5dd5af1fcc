"""The page through reloads, second presses, restarts and dead networks."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.clients.support import fail_on
from tests.network import switchable_network
from tests.scripted import say, scripted_model, speech
from tests.server.clients import encoded, sentences
from tests.server.page.steps import (
    choose,
    download,
    drop,
    expect_problem,
    fill_storage,
    finished,
    holding_windows_after,
    listen_by_hand,
    press,
    second_tab,
    speak,
    visit,
)
from tests.server.running import running
from tests.support import silence
from whisper_trt.errors import DecodingError
from whisper_trt.results import Loss
from whisper_trt.server.settings import ServerSettings
from whisper_trt.transcription.files.recording import FileTranscription

# Only the first pause is long enough to complete a sentence, so the rest is still held when the server is lost.
SPOKEN = [speech(4, seed, voice=int(seed > 0)) for seed in range(5)]
PAUSES = (2, 0.8, 0.8, 0.8, 1)
TALK = np.concatenate([silence(0.5), *(np.append(audio, silence(PAUSES[n])) for n, (audio, _) in enumerate(SPOKEN))])
SAID = " ".join(text for _, text in SPOKEN)
FIRST_RELEASE = {
    "version": 1,
    "id": "1-2",
    "created": 1,
    "title": "<b>talk",
    "stem": "talk",
    "duration": None,
    "isWhole": False,
    "segments": [
        {
            "start": 3599.5,
            "end": 3602,
            "text": " <img src=x> & a",
            "language": "de",
            "channel": 1,
            "speaker": "SPEAKER_01",
        }
    ],
    "partial": {"start": 3620, "end": 3621, "text": " b", "language": "de"},
    "warnings": ["Damaged."],
}


def heard(page):
    """A busy machine's fake microphone skips, which the scripted model hears as "uh" or as a word said twice."""
    return " ".join(word for word, _ in itertools.groupby(" ".join(finished(page)).replace("uh", "").split()))


def assert_whole_talk(page):
    expect(page.get_by_role("status")).to_have_text("Listening")
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.get_by_role("log")).to_contain_text(" ".join(SAID.split()[-2:]))
    press(page, "Stop")
    expect(page.get_by_role("status")).to_have_text("Finished")
    assert heard(page) == SAID and page.get_by_role("article").count() == 1
    (stored,) = page.evaluate("Object.values(localStorage).map(each => JSON.parse(each))")
    times = [segment[edge] for segment in stored["segments"] for edge in ("start", "end")]
    assert times == sorted(times) and times[-1] >= 10


@pytest.mark.parametrize("seconds_to_drain", [0, 10])
def test_a_talk_goes_on_through_a_restart(launch, model, seconds_to_drain):
    with running(model) as server, launch(TALK) as browser, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.get_by_role("log")).not_to_be_empty()
        expect(page.locator(".partial")).not_to_be_empty()
        server.service.drain(seconds_to_drain)
        expect(page.get_by_role("alert")).to_contain_text("shutting down")
        expect(page.get_by_role("status")).to_have_text("Still recording. Reconnecting…")
        server.thread.join()
        page.wait_for_timeout(2500)
        with running(model, port=server.port):
            assert_whole_talk(page)


def test_a_talk_outlasts_a_server_that_comes_back_with_a_new_key_and_full(launch, model):
    with running(model) as server, launch(TALK) as browser, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.get_by_role("log")).not_to_be_empty()
        server.service.drain(0)
        server.thread.join()
        with running(model, port=server.port, api_key="new", max_clients=1) as server:
            with server.service.streams.take():
                expect(page.get_by_label("API key")).to_be_focused()
                page.keyboard.type("new", delay=500)  # The page tries again meanwhile, and must not disturb this.
                page.keyboard.press("Enter")
                expect(page.get_by_role("alert")).to_contain_text(re.compile("Captions stopped.*The server is full"))
            assert_whole_talk(page)


def test_every_warning_of_a_talk_is_shown_and_kept_and_none_stops_it(launch, model):
    model.engine.refuse = lambda request: DecodingError("<b>No room.")
    audio = np.concatenate([part for _ in range(60) for part in (say("apple bread"), silence(0.7))])
    with running(model) as server, launch(audio) as browser, visit(browser, server.url) as page:
        page.get_by_label("Whole sentences").uncheck()
        press(page, "Start listening")
        expect(page.get_by_role("listitem").nth(2)).to_contain_text("could not be transcribed. <b>No room.")
        assert page.evaluate("localStorage.length") == 1  # Though it has no text yet.
        server.service.drain(0)
        server.thread.join()
        with running(model, port=server.port):
            earlier = page.get_by_role("listitem").count()
            expect(page.get_by_role("listitem").nth(earlier)).to_be_attached()
            model.engine.refuse = lambda request: None
            expect(page.get_by_role("log")).to_contain_text("apple bread")
            press(page, "Stop")
            expect(page.get_by_role("status")).to_have_text("Finished, but some speech could not be transcribed")
            warnings = page.get_by_role("listitem").all_text_contents()
            assert float(re.search(r"to ([\d.]+) s", warnings[earlier])[1]) > 3  # In the talk's time.
            page.reload()
            expect(page.get_by_role("listitem")).to_have_text(warnings)
            losses = [Loss(**each) for each in json.loads(download(page, "Download JSON")[1])["losses"]]
            assert [loss.description for loss in losses] == warnings


def test_a_file_with_a_failed_window_keeps_the_rest_and_is_named_as_a_failure(browser, model):
    audio, text = sentences(20)
    with running(model) as server, visit(browser, server.url) as page:
        fail_on(model, text.split()[:4])
        choose(page, {"a.wav": encoded(audio)})
        expect_problem(page, "a.wav: Its warnings say where")
        expect(page.get_by_role("listitem")).to_contain_text("could not be transcribed. Scripted.")
        assert finished(page) and text.endswith(" ".join(finished(page)))
        assert download(page, "Download text")[0] == "a.incomplete.txt"


def test_a_file_with_warnings_and_no_text_keeps_them_on_a_card(browser, model, monkeypatch):
    warnings = [f"The speech at {second} s got no text." for second in range(40)]
    monkeypatch.setattr(FileTranscription, "warnings", warnings)
    with running(model) as server, visit(browser, server.url) as page:
        choose(page, {"a.wav": encoded(silence(1))})
        expect(page.get_by_role("status")).to_have_text("a.wav gave no text")
        expect(page.get_by_text("40 warnings")).to_be_visible()
        expect(page.get_by_role("listitem").first).to_be_in_viewport()
        page.reload()
        expect(page.get_by_role("listitem")).to_have_text(warnings)
        assert page.get_by_role("article").bounding_box()["height"] < 300
        expect(page.get_by_role("button", name="Delete", exact=True)).to_be_enabled()


def test_a_dead_network_is_noticed_within_seconds_and_caught_up_with_its_speakers_apart(launch):
    with (
        scripted_model(speakers=True) as model,
        running(model) as server,
        switchable_network(server.port) as network,
        launch(TALK) as browser,
        visit(browser, network.url) as page,
    ):
        page.get_by_label("Tell speakers apart").check()
        press(page, "Start listening")
        expect(page.get_by_role("log")).not_to_be_empty()
        network.carrying.clear()
        expect(page.get_by_role("alert")).to_contain_text(
            re.compile(r"Captions stopped at \d\d:\d\d:\d\d"), timeout=15_000
        )
        network.carrying.set()
        assert_whole_talk(page)
        assert page.locator("cite").all_text_contents()[:2] == ["SPEAKER_00", "SPEAKER_01"]


def test_a_stall_in_mid_word_cuts_nothing(browser, model):
    audio, text = speech(6)
    with running(model) as server, visit(browser, server.url) as page:
        listen_by_hand(page)
        speak(page, audio[:12_000])
        page.wait_for_timeout(2500)
        speak(page, audio[12_000:])
        press(page, "Stop")
        expect(page.get_by_role("status")).to_have_text("Finished")
        assert finished(page) == [text]


def test_a_long_outage_ends_though_the_engine_is_too_slow_to_take_all_that_is_waiting(browser, model):
    audio, text = sentences(45)
    assert len(audio) / 16_000 > ServerSettings().max_buffer_seconds + 20
    with running(model) as server, visit(browser, server.url) as page:
        listen_by_hand(page)
        server.service.drain(0)
        server.thread.join()
        speak(page, audio)
        model.engine.running.clear()
        with running(model, port=server.port):
            expect(page.get_by_role("status")).to_have_text("Listening")
            sockets = []
            page.on("websocket", lambda socket: sockets.append(socket))
            page.wait_for_timeout(8000)  # One step of the engine's, in which the server takes no more audio.
            assert not sockets
            model.engine.running.set()
            press(page, "Stop")
            expect(page.get_by_role("status")).to_have_text("Finished")
        assert " ".join(finished(page)).split() == text.split()


def test_giving_up_on_a_lost_server_keeps_the_unfinished_text(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.locator(".partial")).to_contain_text("chair")
        server.service.drain(0)
        server.thread.join()
        press(page, "Stop")
        press(page, "Give up")
        expect(page.locator("#main-button")).to_be_focused()
        expect(page.get_by_role("article")).to_contain_text("Not finished")
        assert re.search("apple.*chair", download(page, "Download text")[1], re.DOTALL)
        press(page, "Download SRT subtitles")
        expect_problem(page, "It writes the subtitles")


@pytest.mark.parametrize("is_slow", [False, True])
@pytest.mark.parametrize("milliseconds", [150, 700])
def test_a_second_press_of_stop_does_nothing(browser, model, milliseconds, is_slow):
    with running(model) as server, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.locator(".partial")).to_contain_text("chair")
        model.engine.delay = 1.5 * is_slow
        page.locator("#main-button").evaluate(
            "(b, wait) => { b.click(); setTimeout(() => b.click(), wait) }", milliseconds
        )
        expect(page.get_by_role("status")).to_have_text("Finished")
        assert "chair" in " ".join(finished(page)) and page.get_by_role("article").count() == 1


def test_text_is_still_there_after_a_reload_or_going_back_until_it_is_deleted(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        questions = []
        page.on("dialog", lambda dialog: (questions.append(dialog.type), dialog.accept()))
        for count in (1, 2):
            press(page, "Start listening")
            expect(page.get_by_role("article")).to_have_count(count)
            expect(page.locator(".partial").first).to_contain_text("chair")
            if count == 1:
                page.reload()
            else:
                press(page, "Stop")
                expect(page.get_by_role("status")).to_have_text("Finished")
                page.goto(f"{server.url}/health")
                page.go_back()
            expect(page.get_by_role("article").first).to_contain_text(re.compile("apple.*chair", re.DOTALL))
        assert questions == ["beforeunload"]
        assert len(set(page.locator("article h2").all_text_contents())) == 2
        assert ["Not finished" in text for text in page.get_by_role("article").all_text_contents()] == [False, True]
        for button, left in (("Delete", 1), ("Delete all", 0)):
            press(page, button)
            page.reload()
            expect(page.locator("#model")).not_to_be_empty()
            assert page.get_by_role("article").count() == page.evaluate("localStorage.length") == left


def test_what_the_first_release_stored_opens_whole_and_a_later_ones_is_left_alone(browser, model):
    stored = {"1-2": json.dumps(FIRST_RELEASE), "later": '{"version": 99}', "damaged": "{"}
    with running(model) as server, visit(browser, server.url) as page:
        for name, value in stored.items():
            page.evaluate(
                "([key, value]) => localStorage.setItem(key, value)", [f"whisper-trt.transcript.{name}", value]
            )
        page.reload()
        expect_problem(page, "from a later release")
        expect(page.get_by_role("heading", name="<b>talk")).to_be_visible()
        expect(page.locator(".warnings")).to_have_text("Damaged.")
        expect(page.locator(".unfinished")).to_have_text("Not finished: the text stops at 1:00:21.")
        assert page.locator("time").all_text_contents() == ["59:59", "1:00:20"]
        assert download(page, "Download text") == ("talk.incomplete.txt", "SPEAKER_01: <img src=x> & a\nb\n")
        assert "<v SPEAKER_01>&lt;img src=x&gt; &amp; a" in download(page, "Download VTT subtitles")[1]
        assert page.locator("main img, main b").count() == 0 and page.evaluate("localStorage.length") == 3
        page.on("dialog", lambda dialog: dialog.accept())
        press(page, "Delete all")
        expect(page.get_by_role("alert")).to_be_empty()


def test_a_call_and_a_broken_off_talk_as_the_first_release_wrote_them_open_whole_and_unchanged(browser, model):
    stored = json.loads(Path(__file__).with_name("stored_in_format_1.json").read_text())
    call, talk = sorted(map(json.loads, stored.values()), key=lambda record: record["created"])
    with running(model) as server, visit(browser, server.url) as page:
        page.evaluate("stored => { Object.assign(localStorage, stored) }", stored)
        page.reload()
        expect(page.locator("article h2")).to_have_text([talk["title"], call["title"]])
        segments = [*talk["segments"], talk["partial"], *call["segments"]]
        expect(page.locator(".lines span")).to_have_text([segment["text"] for segment in segments])
        expect(page.locator("cite")).to_have_text(["SPEAKER_00", "SPEAKER_01", "SPEAKER_00"])
        expect(page.locator(".details")).to_have_text(["English", "English"])
        expect(page.locator(".unfinished")).to_have_text(["Not finished: the text stops at 0:02.", ""])
        assert page.evaluate("({ ...localStorage })") == stored


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_full_storage_is_reported_until_room_is_made_and_the_text_is_stored(browser, model, is_elsewhere):
    with running(model) as server, visit(browser, server.url) as page:
        deleter = (second_tab(page), page)[not is_elsewhere]
        choose(page, {"old.wav": encoded(say("river stone table uncle"))})
        expect(page.get_by_role("status")).to_have_text("Finished old.wav")
        fill_storage(page)
        drop(page, {"a.wav": encoded(say("apple"))})
        expect_problem(page, "cannot keep the transcript")
        assert finished(page)[0] == "apple"
        deleter.get_by_role("article", name="old.wav").get_by_role("button", name="Delete").click()
        expect(page.get_by_role("alert")).to_be_empty()
        assert any('"a.wav"' in each for each in page.evaluate("Object.values(localStorage)"))


def test_a_long_file_shows_its_share_and_keeps_its_lines_when_the_server_stops(browser, model):
    audio, text = sentences(88)
    with (
        running(model) as server,
        switchable_network(server.port) as network,
        visit(browser, network.url) as page,
        holding_windows_after(model, 3),
    ):
        page.get_by_label("Language").select_option("English")
        page.set_input_files("#file", {"name": "long.wav", "mimeType": "audio/wav", "buffer": encoded(audio)})
        expect(page.get_by_role("status")).to_have_text(re.compile(r"Transcribing long.wav: [1-3]?[1-9]0?% of 4:59"))
        assert finished(page) and 0 < page.locator("progress").evaluate("bar => bar.value") < 0.5
        network.carrying.clear()
        expect(page.get_by_role("alert")).to_contain_text("not answering")
        network.carrying.set()
        expect(page.get_by_role("alert")).to_be_empty()
        server.service.drain(0)
        expect_problem(page, "The server is shutting down")
        expect(page.get_by_role("article")).to_contain_text("Not finished")
        expect(page.get_by_role("button", name="Try again")).to_be_visible()
        assert text.startswith(" ".join(finished(page)))
