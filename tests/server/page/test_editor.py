"""Playing a file, correcting its transcript, and what is stored and downloaded of both."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.audio.media import write_media
from tests.scripted import WORDS, say, speech
from tests.server.clients import encoded
from tests.server.page.steps import choose, download, fill_storage, finished, press, second_tab, visit
from tests.support import silence
from whisper_trt import Client

SAID = ["apple bread chair dance", "river stone table uncle", "winter wheel"]
WAV = encoded(np.concatenate([part for text in SAID for part in (silence(2), say(text))]))
MARKUP = "<img src=x> & <b>bold</b>"
SPOKEN = "[...CSS.highlights.get('spoken')].join()"


@pytest.fixture
def page(browser, server):
    with visit(browser, server.url, permissions=("clipboard-read", "clipboard-write")) as page:
        yield page


def transcribe(page, content=WAV, name="talk.wav"):
    choose(page, {name: content})
    expect(page.get_by_role("status")).to_have_text(f"Finished {name}")


def store(page, texts, language="en", doubtful=()):
    """Each text is a list of words. A word lasts 0.4 s, and a segment starts every 5 s."""
    segments = [
        {"start": 5 * index, "end": 5 * index + 0.4 * len(words), "text": "".join(words), "language": language}
        for index, words in enumerate(texts)
    ]
    times = [[n for word in words for n in (len(word), 0, 400, 4999 if word in doubtful else 5000)] for words in texts]
    record = {"id": "1", "created": 1, "title": "a", "stem": "a", "warnings": [], "isWhole": True, "hasWordTimes": True}
    stored = {"transcript": record | {"segments": segments}, "words": {"segments": times}}
    stored = {f"whisper-trt.{kind}.1": json.dumps({"version": 1} | value) for kind, value in stored.items()}
    page.evaluate("stored => { Object.assign(localStorage, stored) }", stored)
    page.reload()


def open_audio(page, content):
    with page.expect_file_chooser() as chooser:
        page.click(".player button")
    chooser.value.set_files({"name": "again.wav", "mimeType": "", "buffer": content})


def middle_of(page, word):
    page.locator(".finished span", has_text=word).first.scroll_into_view_if_needed()
    return page.evaluate(
        """async (word) => {
            const { rangeOf } = await import("./page/offsets.js");
            const span = [...document.querySelectorAll(".finished span")].find((s) => s.textContent.includes(word));
            const from = span.textContent.indexOf(word);
            const { x, y, width, height } = rangeOf(span, from, from + word.length).getBoundingClientRect();
            return [x + width / 2, y + height / 2];
        }""",
        word,
    )


def time_of_click(page, word):
    """Where the sound starts. It is held there."""
    page.evaluate("() => { document.querySelector('audio').playbackRate = 0 }")
    page.mouse.click(*middle_of(page, word))
    page.wait_for_function(f"word => {SPOKEN} === word", arg=word)
    assert not page.locator("audio").evaluate("audio => audio.paused")
    return pytest.approx(page.locator("audio").evaluate("audio => audio.currentTime"), abs=0.001)


def retype(page, word, text):
    page.mouse.dblclick(*middle_of(page, word))
    page.keyboard.type(text)


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)


def segments(page):
    return json.loads(download(page, "Download JSON")[1])["segments"]


def starts(page):
    return {word["word"].strip(): word["start"] for segment in segments(page) for word in segment["words"]}


def test_unedited_subtitles_are_the_commands_in_any_layout_and_after_a_reload(page, server):
    wav = encoded(np.concatenate([speech(37)[0], silence(1), say("apple"), silence(0.8), speech(9, 1)[0]]))
    expected = Client(server.url).transcribe(io.BytesIO(wav), word_timestamps=True)
    transcribe(page, wav)
    assert download(page, "Download SRT subtitles")[1] == expected.render("srt")
    page.get_by_label("Line width").fill("3")
    press(page, "Download SRT subtitles")
    expect(page.get_by_label("Line width")).to_be_focused()
    page.get_by_label("Line width").fill("20")
    page.get_by_label("Lines in a subtitle").fill("1")
    page.reload()
    for format in ("srt", "vtt", "ass"):
        subtitles = expected.render(format, max_line_width=20, max_line_count=1)
        assert download(page, f"Download {format.upper()} subtitles") == (f"talk.{format}", subtitles)
    assert segments(page) == json.loads(expected.render("json"))["segments"]


def test_a_click_plays_from_its_word_and_the_text_follows(page, tmp_path):
    transcribe(page)
    heard = starts(page)
    assert time_of_click(page, "table") == heard["table"] and time_of_click(page, "bread") == heard["bread"]
    page.locator("audio").evaluate("audio => { audio.playbackRate = 1 }")
    page.wait_for_function(f"() => {SPOKEN} === 'dance'")

    page.reload()
    expect(page.locator(".player")).to_contain_text("Audio is never stored")
    open_audio(page, encoded(silence(60)))
    expect(page.locator(".player")).to_contain_text("This file lasts 1:00, but the transcript's lasted 0:09")
    open_audio(page, WAV)
    assert time_of_click(page, "wheel") == heard["wheel"]
    transcribe(page, write_media(tmp_path / "a.aiff", say("ocean"), "pcm_s16be").read_bytes(), "a.aiff")
    expect(page.locator(".player").first).to_contain_text("This browser cannot play the file")


def test_corrections_are_text_in_every_download_and_other_words_keep_their_times(page):
    transcribe(page)
    heard = starts(page)
    retype(page, "river", "A great big")
    page.evaluate("text => navigator.clipboard.writeText(text)", f"\n{MARKUP}")
    keys(page, "End", "Control+v", "Enter", "Control+a", "Delete")
    page.reload()
    lines = [SAID[0], f"A great big stone table uncle {MARKUP}"]
    assert finished(page) == download(page, "Download text")[1].splitlines() == lines
    press(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()").splitlines() == lines
    for name in ("minutes", "SRT subtitles", "VTT subtitles", "ASS subtitles", "TSV table", "JSON"):
        text = download(page, f"Download {name}")[1]
        assert "great" in text and "river" not in text and "winter" not in text
    assert starts(page).items() >= {word: heard[word] for word in ("apple", "stone", "table")}.items()
    open_audio(page, WAV)
    assert time_of_click(page, "table") == heard["table"] and time_of_click(page, "A") == heard["river"]
    assert page.locator("main img, main b").count() == 0

    press(page, "Edit")
    page.get_by_role("textbox", name="Text at").last.click()
    press(page, "Restore")
    assert finished(page)[-1] == SAID[-1]


def test_text_and_speakers_are_corrected_and_undone_by_keyboard(page):
    transcribe(page)
    heard, stored = starts(page), page.evaluate("({ ...localStorage })")
    page.get_by_role("button", name="Edit").press("Enter")
    keys(page, "End", "!", "ArrowRight", *["ArrowRight"] * len("river stone "), "Control+Enter")
    page.wait_for_function(f"() => {SPOKEN} === 'table'")
    keys(page, *["Shift+Tab"] * 4, "Enter")  # Split.
    keys(page, "Shift+Tab", "Shift+Tab", "ArrowDown")  # New speaker.
    page.get_by_label("Name of SPEAKER_00").fill("Zoë")
    corrected = f"{SAID[0]}!\nriver stone\nZoë: table uncle\n{SAID[2]}\n"
    assert download(page, "Download text")[1] == corrected
    assert segments(page)[2]["start"] == heard["table"] == starts(page)["table"]

    keys(page, *["Control+z"] * 4)
    assert finished(page) == SAID and page.locator("cite, .names label").count() == 0
    assert page.evaluate("({ ...localStorage })").keys() - stored.keys() == {
        key.replace("transcript", "names") for key in stored if "transcript" in key
    }
    keys(page, "Control+Shift+z", "Control+y", "Control+y", "Escape")
    expect(page.get_by_role("button", name="Edit")).to_be_focused()
    page.reload()
    assert download(page, "Download text")[1] == corrected
    expect(page.locator("cite")).to_have_text(["Zoë"])


def test_an_input_method_composes_one_step_in_text_without_spaces(page):
    store(page, [["今日", "は", "雨", "です"], ["はい"]], "ja", doubtful=["雨"])
    expect(page.locator("mark")).to_have_css("text-decoration-style", "wavy")
    expect(page.locator("mark")).to_have_text(["雨"])
    open_audio(page, WAV)
    assert time_of_click(page, "は") == 0.4
    press(page, "Edit")
    keys(page, *["ArrowRight"] * 4, "Backspace")
    method = page.context.new_cdp_session(page)
    for text in ("h", "は", "はれ"):
        method.send("Input.imeSetComposition", {"text": text, "selectionStart": len(text), "selectionEnd": len(text)})
    method.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    method.send("Input.insertText", {"text": "晴れ"})
    page.keyboard.type("!")
    keys(page, "Enter")
    assert finished(page) == ["今日は晴れ!です", "はい"] and page.locator("mark").count() == 0
    while page.get_by_role("button", name="Undo").is_enabled():
        press(page, "Undo")
        assert not re.search("h|はれ", finished(page)[0])
    expect(page.locator("mark")).to_have_text(["雨"])


def test_right_to_left_text_is_played_and_corrected_in_its_own_direction(page):
    store(page, [[" Google", " היא", " חברה"], [" שלום", " עולם"]], "he", doubtful=[" חברה"])
    assert middle_of(page, "Google")[0] > middle_of(page, "היא")[0] > middle_of(page, "חברה")[0]
    open_audio(page, WAV)
    assert time_of_click(page, "חברה") == 0.8
    retype(page, "חברה", "עיר")
    keys(page, "ArrowLeft")
    page.keyboard.type("אז ")
    assert download(page, "Download text")[1] == "Google היא עיר\nאז שלום עולם\n"


def test_two_tabs_keep_each_others_corrections(page):
    transcribe(page)
    other = second_tab(page)
    retype(page, "apple", "one")
    retype(other, "stone", "two")
    expect(page.get_by_role("log")).to_contain_text("river two")
    page.keyboard.type("s")
    expect(other.get_by_role("log")).to_contain_text("ones bread")
    retype(other, "dance", "three")
    expect(page.get_by_role("log")).to_contain_text("three")
    keys(page, "Control+z")  # It would wipe out the other tab's word.
    page.reload()
    assert finished(page) == finished(other) == ["ones bread chair three", "river two table uncle", SAID[2]]
    press(other, "Delete")
    assert other.evaluate("localStorage.length") == 0


def test_word_times_give_way_to_text_when_storage_is_full(page):
    transcribe(page, encoded(speech(60)[0]), "old.wav")
    fill_storage(page)
    transcribe(page, encoded(say("river stone")), "new.wav")
    expect(page.get_by_role("alert")).to_contain_text("The text of “old.wav” is kept, but not its word times")
    retype(page, "river", "A")
    page.reload()
    assert finished(page)[0] == "A stone" and " ".join(finished(page)[1:]) == speech(60)[1]
    expect(page.locator(".untimed:visible")).to_have_count(1)

    fill_storage(page)
    retype(page, "stone", "")
    page.keyboard.insert_text("long " * 100)
    expect(page.get_by_role("alert")).to_contain_text("cannot keep the transcript")
    assert download(page, "Download text")[1].count("long") == 100
    assert any(".words." in key for key in page.evaluate("Object.keys(localStorage)"))  # Their room was not enough.


def test_in_hours_of_text_the_sound_is_followed_and_a_correction_draws_only_its_paragraph(page):
    sentences = [[" The", *(f" {word}" for word in WORDS[index % 30 :][:6]), " end."] for index in range(1500)]
    store(page, sentences, doubtful=[" lemon"])
    open_audio(page, encoded(silence(310)))
    page.locator("audio").evaluate("audio => { audio.currentTime = 300 }")
    expect(page.locator(".finished span").nth(60)).to_be_in_viewport()
    page.click(".edit")
    page.locator(".finished").evaluate(
        """log => {
            window.drawn = 0;
            const observer = new MutationObserver((changes) => (drawn += changes.length));
            observer.observe(log, { childList: true, subtree: true });
        }"""
    )
    page.keyboard.type("so ")
    page.select_option(".speaker", label="New speaker")
    assert page.locator("cite").count() == 1 and 0 < page.evaluate("drawn") < 20


@pytest.mark.parametrize("name", ["stored_in_format_1.json", "stored_by_second_release.json"])
def test_what_a_release_stored_can_be_corrected_and_stays_as_it_was(page, name):
    stored = json.loads(Path(__file__).with_name(name).read_text())
    page.evaluate("stored => { Object.assign(localStorage, stored) }", stored)
    page.reload()
    records = sorted((json.loads(stored[key]) for key in stored if ".transcript." in key), key=lambda r: -r["created"])
    names = [name for key in stored if ".names." in key for name in json.loads(stored[key])["names"].values()]
    first, *rest = (segment["text"].strip() for record in records for segment in record["segments"])
    assert set(names) <= set(page.locator("cite").all_text_contents())
    press(page, "Edit")
    page.keyboard.type("So ")
    page.reload()
    assert finished(page) == [f"So {first}", *rest] and "So " in download(page, "Download SRT subtitles")[1]
    assert page.evaluate("({ ...localStorage })").items() > stored.items()
    expect(page.locator(".untimed:visible, #problem p")).to_have_count(0)
