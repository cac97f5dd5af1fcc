"""The web page in headless Chromium, whose microphone plays a speech file, against real servers."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright
from websockets.sync.client import connect

from tests.audio.media import write_media
from tests.scripted import say, scripted_model, speech
from tests.server.running import running, wait_until
from tests.support import sample, sample_path, silence, wer
from whisper_trt.languages import LANGUAGE_NAMES

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Only localhost counts as secure without TLS, so the same server under another name is an insecure origin.
NAMES = "--host-resolver-rules=MAP insecure.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
PATIENCE_MS = 90_000
SENTENCES = ("weather", "garden", "train")
MARKUP = "<img src=x onerror=alert(1)> & <b>bold"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Gives a browser whose microphone plays `audio` once each time that it is opened."""

    @contextmanager
    def launch(audio):
        path = tmp_path_factory.mktemp("microphone") / "speech.wav"
        soundfile.write(path, audio, 16000)
        flags = [
            *FLAGS,
            NAMES,
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={path}%noloop",
        ]
        with playwright.chromium.launch(
            executable_path=CHROMIUM, args=flags, chromium_sandbox=os.geteuid() != 0
        ) as browser:
            yield browser

    with sync_playwright() as playwright:
        yield launch


@pytest.fixture(scope="module")
def browser(launch):
    with launch(np.concatenate([silence(0.3), say("apple bread"), silence(1), say("chair dance " * 200)])) as browser:
        yield browser


@pytest.fixture
def model():
    with scripted_model() as model:
        yield model


@contextmanager
def visit(browser, url, permissions=("microphone", "clipboard-read"), **options):
    """Fails on any uncaught error, and on any request to another server."""
    with browser.new_context(permissions=permissions, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors, requested = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url)
        yield page
        assert not errors
        assert all(address.removeprefix("blob:").startswith(url) for address in requested)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def finished(page):
    return page.locator(".finished span").all_text_contents()


def download(page, button):
    with page.expect_download() as started:
        press(page, button)
    return started.value.suggested_filename, Path(started.value.path()).read_text()


def drop(page, files):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event("body", "dragover", {"dataTransfer": transfer})
    expect(page.get_by_text("Drop to transcribe")).to_be_visible()
    page.dispatch_event("body", "drop", {"dataTransfer": transfer})
    expect(page.get_by_text("Drop to transcribe")).to_be_hidden()


def expect_problem(page, text):
    expect(page.get_by_role("alert")).to_contain_text(text)
    expect(page.get_by_role("button", name="Start listening")).to_be_enabled()


def tones(folder, text):
    soundfile.write(folder / "tones.wav", say(text), 16000)
    return folder / "tones.wav"


def test_the_microphone_gives_each_sentence_once_to_read_copy_and_download(launch, tiny_model):
    audio = np.concatenate([part for name in SENTENCES for part in (silence(1), sample(name)[0])])
    spoken = " ".join(sample(name)[1] for name in SENTENCES)
    with running(tiny_model) as server, launch(audio) as browser, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.get_by_role("status")).to_have_text("Listening")
        expect(page.get_by_role("log")).to_contain_text("night")
        press(page, "Stop")
        expect(page.get_by_role("status")).to_have_text("Finished")

        lines = finished(page)
        assert wer(spoken, " ".join(lines)) < 15  # A busy machine's fake microphone skips.
        expect(page.locator(".details")).to_have_text("English")
        press(page, "Copy")
        assert page.evaluate("navigator.clipboard.readText()").splitlines() == lines
        assert download(page, "Download text")[1].splitlines() == lines
        assert re.match(r"1\n00:00:0\d,\d{3} --> 00:00:0\d,\d{3}\nThe we", download(page, "Download SRT subtitles")[1])


def test_stop_waits_for_the_last_words_and_all_of_it_works_from_the_keyboard(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator(".partial")).to_contain_text("chair dance")
        expect(page.get_by_role("meter")).to_have_attribute("aria-valuenow", re.compile("[1-9]"))
        colours = page.locator(".lines span").evaluate_all("spans => spans.map(s => getComputedStyle(s).color)")
        assert colours[0] != colours[-1]

        model.engine.running.clear()
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("Finishing the last words…")
        model.engine.running.set()
        expect(page.get_by_role("status")).to_have_text("Finished")
        assert "chair dance" in " ".join(finished(page))
        assert " ".join(finished(page)).count("apple") == 1
        expect(page.locator(".partial")).to_be_empty()
        wait_until(lambda: not server.service.streams.in_use)


def test_a_dropped_file_is_transcribed_and_a_bad_one_costs_no_result(browser, tiny_model):
    with running(tiny_model) as server, visit(browser, server.url) as page:
        drop(page, {f"{MARKUP}.ogg": sample_path("train").read_bytes()})
        expect(page.get_by_role("heading", name=f"{MARKUP}.ogg")).to_be_visible()
        assert wer(sample("train")[1], " ".join(finished(page))) == 0
        expect(page.locator(".details")).to_have_text("English")

        drop(page, {f"{MARKUP}.mp3": b"These are notes, and not audio."})
        expect_problem(page, "is not an audio or video file")
        drop(page, {"empty.wav": b""})
        expect_problem(page, "is empty")
        drop(page, {"one.ogg": b"1", "two.ogg": b"2"})
        expect_problem(page, "One file at a time")
        assert page.get_by_role("article").count() == 1
        assert page.locator("main img, main b").count() == 0


def test_every_language_is_offered_and_the_choice_reaches_the_model(browser, model, tmp_path):
    with running(model) as server, visit(browser, server.url) as page:
        offered = page.locator("option").evaluate_all("options => options.map(o => [o.value, o.text.toLowerCase()])")
        assert dict(offered[1:]) == LANGUAGE_NAMES

        page.get_by_label("Language").select_option("German")
        with page.expect_file_chooser() as chooser:
            press(page, "Choose a file")
        chooser.value.set_files(tones(tmp_path, "river stone"))
        expect(page.get_by_role("log")).to_contain_text("river stone")
        assert model.engine.requests[-1].options.language == "de"
        assert download(page, "Download text") == ("tones.txt", "river stone\n")

        page.get_by_label("Language").select_option("French")
        press(page, "Start listening")
        expect(page.get_by_role("article").first).to_contain_text("apple")
        assert model.engine.requests[-1].options.language == "fr"
        assert page.locator(".details").all_text_contents() == ["French", "German"]


def test_what_was_said_is_never_markup_and_subtitles_have_short_lines(browser, model):
    segments = [
        {"start": 0, "end": 2, "text": MARKUP},
        {"start": 3599.5, "end": 3619.5, "text": sample("story")[1][:290]},
        {"start": 3620, "end": 3630, "text": sample("chinese")[1] * 4},
    ]
    with running(model) as server, visit(browser, server.url) as page:
        page.route("**/v1/audio/transcriptions", lambda route: route.fulfill(json={"segments": segments}))
        drop(page, {"talk.ogg": b"audio"})
        expect(page.get_by_role("log")).to_contain_text(MARKUP)
        assert page.locator("time").all_text_contents() == ["0:00", "59:59", "1:00:20"]
        name, vtt = download(page, "Download VTT subtitles")
        srt = download(page, "Download SRT subtitles")[1]

    header, *cues = [block.split("\n") for block in vtt.strip().split("\n\n")]
    assert (name, header) == ("talk.vtt", ["WEBVTT"])
    assert cues[0] == ["00:00:00.000 --> 00:00:02.000", "&lt;img src=x onerror=alert(1)&gt; &amp; &lt;b&gt;bold"]
    times = [time for cue in cues for time in cue[0].split(" --> ")]
    assert times == sorted(times) and times[2] == "00:59:59.500" and times[-1] == "01:00:30.000"
    lines = [line for cue in cues[1:] for line in cue[1:]]
    assert max(map(len, cues)) == 3 and max(len(line.encode("gbk")) for line in lines) <= 42
    assert "".join(lines).replace(" ", "") == "".join(segment["text"] for segment in segments[1:]).replace(" ", "")
    assert "<b>" not in srt and MARKUP in srt.replace("\u2060", "")


@pytest.mark.parametrize("key", ["a-plain.key", "base64/key+with=="])
def test_a_server_with_a_key_asks_for_it(browser, model, tmp_path, key):
    with running(model, api_key=key) as server, visit(browser, server.url) as page:
        expect_problem(page, "This server needs an API key")
        expect(page.get_by_label("API key")).to_be_focused()
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect_problem(page, "That API key was not accepted")
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_label("API key")).to_be_hidden()

        page.set_input_files("#file", tones(tmp_path, "river stone"))
        expect(page.get_by_role("log")).to_contain_text("river stone")
        press(page, "Start listening")
        expect(page.get_by_role("article").first).to_contain_text("apple")


def test_a_full_server_says_so_and_can_be_tried_again(browser, model):
    with running(model, max_clients=1) as server, visit(browser, server.url) as page:
        with connect(server.ws_url) as other:
            other.send('{"uid": "other"}')
            assert "SERVER_READY" in other.recv()
            press(page, "Start listening")
            expect_problem(page, "The server is full")
        wait_until(lambda: not server.service.streams.in_use)
        press(page, "Start listening")
        expect(page.get_by_role("status")).to_have_text("Listening")
        expect(page.get_by_role("alert")).to_be_empty()


def test_a_lost_server_leaves_the_text_and_its_unfinished_end(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.locator(".partial")).to_contain_text("chair")
        server.service.drain(0)
        expect_problem(page, "Disconnected")
        assert re.search(r"apple.*\n.*chair", download(page, "Download text")[1], re.DOTALL)

        server.thread.join()
        press(page, "Start listening")
        expect_problem(page, "The server cannot be reached")


def test_an_engine_that_dies_is_named(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.get_by_role("status")).to_have_text("Listening")
        model.engine.die("The engine has stopped: out of memory.")
        expect_problem(page, "out of memory")


def test_a_files_warning_is_shown_beside_its_text(browser, model, tmp_path):
    content = write_media(tmp_path / "cut.mkv", speech(40)[0], "flac").read_bytes()
    with running(model) as server, visit(browser, server.url) as page:
        drop(page, {"cut.mkv": content[: len(content) // 2]})
        expect_problem(page, "cut.mkv is cut short")
        assert page.get_by_role("article").count() == 1


def test_cancelling_a_file_cancels_its_work(browser, model, tmp_path):
    model.engine.running.clear()
    with running(model) as server, visit(browser, server.url) as page:
        page.set_input_files("#file", tones(tmp_path, "river stone"))
        expect(page.get_by_role("status")).to_have_text("Transcribing tones.wav…")
        wait_until(lambda: model.engine.windows)
        press(page, "Cancel")
        expect(page.get_by_role("status")).to_have_text("Cancelled")
        wait_until(lambda: model.engine.cancelled)


def test_a_blocked_microphone_says_how_to_allow_it(browser, model):
    with running(model) as server, visit(browser, server.url, permissions=()) as page:
        press(page, "Start listening")
        expect_problem(page, "The microphone is blocked")


def test_a_missing_microphone_is_named(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        page.evaluate("() => { navigator.mediaDevices.getUserMedia = async () => { throw {name: 'NotFoundError'} } }")
        press(page, "Start listening")
        expect_problem(page, "No microphone was found")


def test_an_unplugged_microphone_still_gets_its_last_words_and_is_released(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        page.evaluate(
            """() => {
                const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
                navigator.mediaDevices.getUserMedia = async (wanted) => (window.opened = await open(wanted));
            }"""
        )
        press(page, "Start listening")
        expect(page.locator(".partial")).to_contain_text("chair dance")
        page.evaluate("opened.getTracks()[0].dispatchEvent(new Event('ended'))")
        expect_problem(page, "The microphone was disconnected")
        assert "chair dance" in " ".join(finished(page))
        assert not page.evaluate("opened.active")


def test_an_insecure_origin_has_no_microphone_but_takes_files(browser, model, tmp_path):
    with running(model) as server, visit(browser, f"http://insecure.test:{server.port}", permissions=()) as page:
        press(page, "Start listening")
        expect_problem(page, "only over HTTPS or on localhost")
        page.set_input_files("#file", tones(tmp_path, "river stone"))
        press(page, "Copy")
        expect(page.get_by_role("button", name="Copied")).to_be_visible()


def test_a_phone_needs_no_sideways_scrolling_and_dark_mode_is_dark(browser, model, tmp_path):
    phone = {"viewport": {"width": 320, "height": 640}, "color_scheme": "dark"}
    with running(model) as server, visit(browser, server.url, **phone) as page:
        page.set_input_files("#file", tones(tmp_path, "river stone").rename(tmp_path / f"{'long' * 40}.wav"))
        expect(page.get_by_role("log")).to_contain_text("river stone")
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", background))) < 50
