"""The web page in headless Chromium, against real servers."""

import io
import re

import av
import numpy as np
import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from tests.audio.media import write_media
from tests.scripted import say, speech
from tests.server.clients import HTTP, encoded, upload
from tests.server.page.steps import download, drop, expect_problem, finished, press, tones, visit
from tests.server.running import running, wait_until
from tests.server.test_channels import TURNS, WAV
from tests.support import sample, sample_path, silence, wer

SENTENCES = ("weather", "garden", "train")
MARKUP = "<img src=x onerror=alert(1)> & <b>bold"
LAST_LINE_IS_IN_VIEW = """() => {
    const box = selector => document.querySelector(selector).getBoundingClientRect();
    const [{ bottom }, lines] = [box(".partial"), box(".lines")];
    return bottom > lines.top && bottom <= Math.min(lines.bottom, innerHeight);
}"""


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
        assert page.get_by_role("article").count() == 1
        assert page.locator("main img, main b").count() == 0


def test_the_models_languages_are_offered_and_the_choice_reaches_the_model(browser, model, tmp_path):
    with running(model) as server, visit(browser, server.url) as page:
        expect(page.locator("#language option")).to_have_count(100)
        offered = dict(
            page.locator("#language option").evaluate_all("options => options.map(o => [o.value, o.text])")[1:]
        )
        assert set(offered) == set(model.engine.checkpoint.languages) and "yue" not in offered
        assert all(name[0].isupper() for name in offered.values())

        page.get_by_label("Language").select_option("German")
        with page.expect_file_chooser() as chooser:
            press(page, "Choose files")
        chooser.value.set_files(tones(tmp_path, "river stone"))
        expect(page.get_by_role("log")).to_contain_text("river stone")
        assert model.engine.requests[-1].options.language == "de"
        expect(page.get_by_role("button", name="Choose files")).to_be_focused()
        expect(page.get_by_role("status")).to_have_text("Finished tones.wav")
        assert download(page, "Download text") == ("tones.txt", "river stone\n")

        page.get_by_label("Language").select_option("French")
        press(page, "Start listening")
        expect(page.get_by_role("article").first).to_contain_text("apple")
        assert model.engine.requests[-1].options.language == "fr"
        assert page.locator(".details").all_text_contents() == ["French", "German"]


def test_subtitles_are_the_servers_own(browser, model):
    wav = encoded(np.concatenate([speech(37)[0], silence(1), say("apple"), silence(0.2)]))
    with running(model) as server, visit(browser, server.url) as page:
        page.set_input_files("#file", {"name": "talk.wav", "mimeType": "audio/wav", "buffer": wav})
        expect(page.get_by_role("status")).to_have_text("Finished talk.wav")
        for format, name in {"srt": "SRT subtitles", "vtt": "VTT subtitles", "md": "minutes"}.items():
            expected = upload(server, wav, response_format=format).text
            assert download(page, f"Download {name}") == (f"talk.{format}", expected)


@pytest.mark.parametrize(
    "body",
    [
        "[",
        {},
        {"segments": [1]},
        {"segments": [{"start": 2, "end": 1, "text": ""}]},
        {"segments": [{"start": 0, "end": 1}]},
        {"segments": [{"start": 0, "end": 1, "text": "", "language": []}]},
        {"segments": [], "warnings": "None."},
    ],
)
def test_bad_segments_get_no_subtitles(server, body):
    assert HTTP.post(f"{server.url}/v1/subtitles", json=body).json()["error"]["code"] == "invalid_request"


def test_a_queue_goes_on_past_bad_files_and_names_each(browser, model):
    files = {"a.wav": encoded(say("apple")), "b.wav": b"bad", "c.wav": b"", "d.wav": encoded(say("dance"))}
    with running(model) as server, visit(browser, server.url) as page:
        model.engine.running.clear()
        drop(page, files)
        expect(page.get_by_text("Waiting (3): b.wav, c.wav, d.wav")).to_be_visible()
        model.engine.running.set()
        expect(page.get_by_role("status")).to_have_text("Finished d.wav")
        assert finished(page) == ["dance", "apple"]
        expect(page.get_by_role("alert")).to_contain_text(re.compile(r"b\.wav is not.*c\.wav is empty"))


def test_a_file_that_is_dropped_before_the_key_or_during_a_talk_waits(browser, model):
    with running(model, api_key="secret") as server, visit(browser, server.url) as page:
        drop(page, {"a.wav": encoded(say("river"))})
        expect(page.get_by_text("Waiting (1): a.wav")).to_be_visible()
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("Finished a.wav")
        press(page, "Start listening")
        expect(page.get_by_role("status")).to_have_text("Listening")
        drop(page, {"b.wav": encoded(say("stone"))})
        press(page, "Stop")
        expect(page.get_by_role("status")).to_have_text("Finished b.wav")
        expect(page.get_by_role("alert")).to_be_empty()


def test_translation_and_speaker_labels(browser, model, monkeypatch):
    with running(model) as server, visit(browser, server.url) as page:
        page.get_by_label("Translate to English").check()
        page.get_by_label("Split channels").check()
        page.set_input_files("#file", {"name": "call.wav", "mimeType": "audio/wav", "buffer": WAV})
        expect(page.get_by_role("status")).to_have_text("Finished call.wav")
        assert model.engine.requests[-1].options.task == "translate"
        assert page.locator("cite").all_text_contents() == ["SPEAKER_00", "SPEAKER_01", "SPEAKER_00"]
        assert finished(page) == [text for _, text in TURNS]
        name, text = download(page, "Download text")
        assert name == "call.en.txt" and text.startswith("SPEAKER_00: ")
        assert "<v SPEAKER_01>" in download(page, "Download VTT subtitles")[1]

        monkeypatch.setattr(type(model.engine.checkpoint), "translates", False)
        page.reload()
        expect(page.locator("#model")).not_to_be_empty()
        expect(page.get_by_label("Translate to English")).to_be_hidden()


def test_a_greeting_does_not_name_the_language_of_a_talk(launch, model):
    model.engine.language = lambda words: "de" if "chair" in words else "en"
    audio = np.concatenate([silence(0.5), say("apple bread"), silence(1), say("chair dance " * 7), silence(9)])
    with running(model) as server, launch(audio) as browser, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.get_by_role("log")).to_contain_text("chair dance")
        expect(page.locator(".details")).to_have_text("German")


def test_the_newest_line_stays_in_view_at_any_size_unless_the_reader_scrolls_back(launch, model):
    audio = np.concatenate([part for _ in range(60) for part in (say("apple bread " * 4), silence(0.7))])
    small = {"viewport": {"width": 750, "height": 340}}
    with running(model) as server, launch(audio) as browser, visit(browser, server.url, **small) as page:
        page.get_by_label("Whole sentences").uncheck()
        press(page, "Start listening")
        expect(page.locator(".finished span").nth(2)).to_be_attached()
        for width, height in ((750, 340), (340, 750), (750, 340), (320, 480), (750, 300)):
            page.set_viewport_size({"width": width, "height": height})
            page.wait_for_function(LAST_LINE_IS_IN_VIEW, timeout=3000)
        page.locator(".lines").hover()
        page.mouse.wheel(0, -5000)
        expect(page.locator(".finished span").nth(page.locator(".finished span").count())).to_be_attached()
        expect(page.locator("time").first).to_be_in_viewport()


def test_a_problem_is_in_view_from_far_down_the_page(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        drop(page, {f"{number}.wav": encoded(say("apple")) for number in range(9)})
        expect(page.get_by_role("status")).to_have_text("Finished 8.wav")
        page.locator("footer").scroll_into_view_if_needed()
        drop(page, {"bad.wav": b"bad"})
        expect_problem(page, "bad.wav")
        expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_the_captions_view_starts_by_itself_on_a_clear_background(browser, model):
    with running(model, api_key="secret") as server, visit(browser, server.url, color_scheme="dark") as page:
        page.goto(f"{server.url}/?#captions&language=de&key=secret")
        expect(page.locator(".partial")).to_contain_text("chair dance")
        assert model.engine.requests[-1].options.language == "de"
        assert page.locator(".partial span").evaluate("span => parseFloat(getComputedStyle(span).fontSize)") > 48
        with av.open(io.BytesIO(page.screenshot(omit_background=True))) as image:
            opacity = next(image.decode()).to_ndarray(format="rgba")[..., 3]
        assert not opacity[: len(opacity) // 2].any() and opacity.any()
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="Stop")).to_be_visible()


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


def test_an_engine_that_dies_is_named(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        press(page, "Start listening")
        expect(page.get_by_role("status")).to_have_text("Listening")
        model.engine.die("The engine has stopped: out of memory.")
        expect(page.get_by_role("alert")).to_contain_text("out of memory")


def test_a_files_warning_is_shown_beside_its_text(browser, model, tmp_path):
    content = write_media(tmp_path / "cut.mkv", speech(40)[0], "flac").read_bytes()
    with running(model) as server, visit(browser, server.url) as page:
        drop(page, {"cut.mkv": content[: len(content) // 2]})
        expect(page.get_by_role("article")).to_contain_text("cut.mkv is cut short")
        page.reload()
        expect(page.get_by_role("article")).to_contain_text("cut.mkv is cut short")


def test_cancelling_a_file_cancels_its_work(browser, model, tmp_path):
    model.engine.running.clear()
    with running(model) as server, visit(browser, server.url) as page:
        page.set_input_files("#file", tones(tmp_path, "river stone"))
        expect(page.get_by_role("status")).to_have_text("Transcribing tones.wav: 0% of 0:00")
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
    with (
        running(model, allowed_hosts="insecure.test") as server,
        visit(browser, f"http://insecure.test:{server.port}", permissions=()) as page,
    ):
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
        overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert not page.locator(".actions, .actions button, .controls, #options").evaluate_all(overflowing)
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert max(map(int, re.findall(r"\d+", background))) < 50
