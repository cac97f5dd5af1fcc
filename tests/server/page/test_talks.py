"""A speaker's page that shares its talk, and the pages of its readers."""

import json
import re
from contextlib import ExitStack

import numpy as np
from playwright.sync_api import expect

from tests.scripted import say
from tests.server.page.steps import download, finished, listen_by_hand, press, speak, visit
from tests.server.running import running
from tests.support import silence

PHONE = {"viewport": {"width": 360, "height": 640}}


def said(text):
    return np.concatenate([say(text), silence(1.5)])


def share(page):
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Whole sentences").uncheck()
    listen_by_hand(page)
    press(page, "Share")
    return page.get_by_role("link").get_attribute("href")


def reader_of(stack, browser, server, link):
    """In a browser profile of its own, which has no key and may not use the microphone."""
    page = stack.enter_context(visit(browser, server.url, permissions=(), **PHONE))
    page.goto(link)
    return page


def expect_text(page, *texts):
    expect(page.locator(".finished span")).to_have_text(list(texts))


def test_readers_with_no_key_follow_a_talk_until_it_ends_and_find_nothing_once_it_is_withdrawn(browser, model):
    with running(model, talks=True, api_key="key") as server, ExitStack() as stack:
        speaker = stack.enter_context(visit(browser, server.url))
        speaker.goto(f"{server.url}/#key=key")
        link = share(speaker)
        speaker.wait_for_function("() => document.querySelector('.link img').naturalWidth > 0")
        early = reader_of(stack, browser, server, link)
        expect(early.get_by_role("status")).to_have_text("Live")
        speak(speaker, said("apple bread"))
        expect_text(early, "apple bread")

        late = reader_of(stack, browser, server, f"{link}?transparent")
        speak(speaker, say("chair dance " * 4))
        for reader in (early, late):
            expect(reader.locator(".partial")).to_contain_text("chair")
            expect(reader.locator(".partial")).to_be_in_viewport()
            assert finished(reader) == ["apple bread"]
        expect(late.locator("body")).to_have_css("background-color", "rgba(0, 0, 0, 0)")
        expect(late.get_by_role("button")).to_have_count(0)
        assert server.service.streams.in_use == 1

        press(speaker, "Stop")
        expect(early.get_by_role("status")).to_have_text("The talk has ended.")
        words = ["apple", "bread", *["chair", "dance"] * 4]
        assert download(early, "Download text")[1].split() == words
        assert re.findall("[a-z]+", download(early, "Download SRT subtitles")[1]) == words
        assert "Dialogue:" in download(early, "Download ASS subtitles")[1]
        assert early.evaluate("document.documentElement.scrollWidth <= innerWidth")

        expect(speaker.get_by_role("status")).to_have_text("Finished")
        speaker.reload()
        press(speaker, "Withdraw")
        expect(speaker.get_by_role("link")).to_have_count(0)
        early.reload()
        expect(early.get_by_role("status")).to_contain_text(re.compile("withdrawn|no talk at this link"))
        assert finished(early) == []


def test_a_link_outlasts_a_restart_and_withdrawing_clears_its_readers(browser, model):
    with ExitStack() as stack:
        with running(model, talks=True) as server:
            speaker = stack.enter_context(visit(browser, server.url))
            link = share(speaker)
            reader = reader_of(stack, browser, server, link)
            speak(speaker, said("apple bread"))
            expect_text(reader, "apple bread")
            expect_text(speaker, "apple bread")
        expect(reader.get_by_role("status")).not_to_have_text("Live")
        with running(model, talks=True, port=server.port):
            speak(speaker, said("chair dance"))
            expect_text(reader, "apple bread", "chair dance")
            expect(reader.get_by_text("only Text has the talk from its beginning")).to_be_visible()
            assert speaker.get_by_role("link").get_attribute("href") == link

            press(speaker, "Withdraw")
            expect(reader.get_by_role("status")).to_contain_text("withdrawn")
            speak(speaker, said("apple chair"))
            expect_text(speaker, "apple bread", "chair dance", "apple chair")
            assert finished(reader) == []


def test_share_starts_a_talk_which_goes_on_after_a_reload(browser, model):
    with running(model, talks=True) as server, ExitStack() as stack:
        speaker = stack.enter_context(visit(browser, server.url))
        speaker.on("dialog", lambda dialog: dialog.accept())
        press(speaker, "Share")
        reader = reader_of(stack, browser, server, speaker.get_by_role("link").get_attribute("href"))
        expect(reader.locator(".lines")).to_contain_text("apple")
        speaker.reload()
        expect(reader.get_by_role("status")).to_contain_text("The speaker is away")
        press(speaker, "Start listening")
        expect(reader.get_by_role("status")).to_have_text("Live")
        expect(speaker.get_by_role("link")).to_have_count(1)


def test_a_server_without_talks_offers_no_sharing(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        listen_by_hand(page)
        expect(page.get_by_role("button", name="Share")).to_be_hidden()


def test_a_reader_chooses_a_language_and_a_size_and_all_text_is_text(browser, model):
    markup = "<img src=x> Hello."
    spoken = [
        ("state", {"state": "live", "languages": ["ar", "de"]}),
        ("final", {"start": 0, "end": 2, "text": f"{markup} Good", "language": "en", "speaker": "SPEAKER_00"}),
        ("final", {"start": 2, "end": 3, "text": " day.", "language": "en", "speaker": "SPEAKER_00"}),
        ("loss", {"start": 3, "end": 4, "message": "Speech was lost."}),
        ("final", {"start": 4, "end": 5, "text": "Thanks.", "language": "en", "speaker": "SPEAKER_01"}),
        ("final", {"start": 6, "end": 7, "text": "And", "language": "en", "speaker": "SPEAKER_01"}),
        ("partial", {"text": "𠮷 so on", "steady": 4}),
    ]
    translated = [
        ("translation", {"start": 0, "end": 1, "original": markup, "text": "<b>مرحبا</b>", "language": "ar"}),
        ("translation", {"start": 1, "end": 3, "original": "Good day.", "text": None, "language": "ar"}),
        ("translation", {"start": 4, "end": 5, "original": "Thanks.", "text": "شكرا", "language": "ar"}),
    ]

    def answer(route):
        """All of it each time, so the page also has to pass over what it has seen."""
        events = enumerate(spoken + translated * ("language=ar" in route.request.url))
        body = "".join(f"id: a-{n}\nevent: {name}\ndata: {json.dumps(data)}\n\n" for n, (name, data) in events)
        route.fulfill(body=body, content_type="text/event-stream")

    with running(model, talks=True) as server, visit(browser, server.url, **PHONE) as page:
        page.route(re.compile("/events"), answer)
        page.goto(f"{server.url}/talks/{'a' * 32}/read")
        expect_text(page, f"{markup} Good", "day.", "Thanks.", "And")
        expect(page.locator("cite")).to_have_text(["Speaker 1", "Speaker 2"])
        expect(page.locator(".partial .unsteady")).to_have_text(" on", use_inner_text=True)
        expect(page.get_by_role("log")).to_have_attribute("aria-live", "polite")

        page.get_by_label("Language").select_option(label="العربية")
        expect(page.locator("bdi[lang=ar][dir=rtl]")).to_have_text(["<b>مرحبا</b>", "شكرا"])
        expect(page.locator(".pending")).to_have_text("And")
        assert download(page, "Download text") == (
            "talk.ar.txt",
            "Speaker 1: <b>مرحبا</b>\nNot translated: Good day.\nSpeech was lost.\nSpeaker 2: شكرا\nAnd\n",
        )
        expect(page.get_by_text("Thanks.")).to_be_hidden()
        page.get_by_label("Show the original").check()
        press(page, "Larger text")
        page.reload()
        expect(page.get_by_text("Thanks.")).to_be_visible()
        expect(page.locator(".lines")).to_have_css("font-size", "23.75px")
