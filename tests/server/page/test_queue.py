"""Files that wait, fail or state no length, and the keyboard's place meanwhile."""

import re

from playwright.sync_api import expect

from tests.audio.media import streamable
from tests.scripted import say
from tests.server.clients import encoded, sentences
from tests.server.page.steps import choose, enter_key, expect_problem, finished, holding_windows_after, press, visit
from tests.server.running import running, wait_until

APPLE = encoded(say("apple"))


def activate(page, name):
    page.get_by_role("button", name=name, exact=True).focus()
    page.keyboard.press("Enter")


def test_a_bad_file_stays_named_until_it_is_dismissed(browser, model):
    files = {"bad.wav": b"bad", "huge.wav": bytes(8_000_000), "a.wav": APPLE}
    with running(model, max_upload_mb=1) as server, visit(browser, server.url) as page:
        named = re.compile(r"bad\.wav is not.*huge\.wav: The upload is larger than the limit of 1 MB")
        model.engine.running.clear()
        choose(page, files)
        wait_until(lambda: model.engine.windows)
        server.service.drain(0)
        expect_problem(page, "shutting down")
        server.thread.join()
        model.engine.running.set()
        with running(model, port=server.port, api_key="secret"):
            activate(page, "Try again")
            enter_key(page, "secret")
            expect(page.get_by_role("status")).to_have_text("Finished a.wav")
            choose(page, {"b.wav": APPLE})
            expect(page.get_by_role("status")).to_have_text("Finished b.wav")
        expect(page.locator("#problem p")).to_have_count(2)
        expect(page.get_by_role("alert")).to_contain_text(named)
        activate(page, "Dismiss")
        expect(page.get_by_role("alert")).to_be_empty()
        expect(page.locator("#main-button")).to_be_focused()


def test_a_button_that_goes_away_hands_on_the_focus(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        server.service.drain(0)
        server.thread.join()
        choose(page, {"a.wav": APPLE})
        for name in ("Try again", "Remove"):
            expect(page.get_by_role("button", name="Try again")).to_be_visible()
            activate(page, name)
            expect(page.locator("#main-button")).to_be_focused()


def test_options_apply_to_files_that_are_still_waiting(browser, model):
    with running(model) as server, visit(browser, server.url, viewport={"width": 320, "height": 568}) as page:
        model.engine.running.clear()
        choose(page, {"a.wav": APPLE, "b.wav": APPLE})
        page.get_by_label("Language").select_option("German")
        page.get_by_label("Translate to English").check()
        model.engine.running.set()
        expect(page.get_by_role("status")).to_have_text("Finished b.wav")
        page.reload()
        expect(page.locator("article h2")).to_have_text(["b.wav (in English)", "a.wav"])
        expect(page.locator(".details")).to_have_text(["Translated from German", "English"])
        assert page.locator("article h2").first.evaluate("title => title.scrollWidth <= title.clientWidth")


def test_a_file_that_states_no_length_gets_no_total_or_the_true_one(browser, model):
    audio, _ = sentences(88)
    with running(model) as server, visit(browser, server.url) as page:
        page.get_by_label("Language").select_option("English")
        with holding_windows_after(model, 1):
            choose(page, {"a.webm": streamable(audio, "webm")})
            expect(page.get_by_role("log")).not_to_be_empty()
            expect(page.get_by_role("status")).to_have_text(re.compile(r"a\.webm: (0:\d\d done|\d+% of 4:59)$"))
            press(page, "Cancel")


def test_on_a_phone_a_finished_text_has_room_and_the_focus_is_never_under_a_problem(browser, model):
    with running(model) as server, visit(browser, server.url, viewport={"width": 320, "height": 568}) as page:
        choose(page, {"a.wav": APPLE, "b.wav": APPLE, "bad.wav": b"bad", "c.wav": encoded(sentences(8)[0])})
        expect(page.get_by_role("status")).to_have_text("Finished c.wav")
        assert len(finished(page)) > 3 and page.locator(".lines").first.bounding_box()["height"] > 300
        page.get_by_role("button", name="Delete all").focus()
        for _ in range(18):
            page.keyboard.press("Shift+Tab")
            box = page.locator(".problems").bounding_box()
            focused = page.evaluate("document.activeElement.getBoundingClientRect().toJSON()")  # A player's too.
            assert focused["y"] + min(focused["height"], 300) > box["y"] + box["height"] + 20


def test_a_reload_names_the_files_that_it_dropped(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        choose(page, {"done.wav": APPLE})
        expect(page.get_by_role("status")).to_have_text("Finished done.wav")
        model.engine.running.clear()
        choose(page, {"a.wav": APPLE, "<b>.wav": APPLE})
        expect(page.get_by_role("status")).to_contain_text("a.wav")
        page.reload()
        model.engine.running.set()
        expect_problem(page, "were donea.wav, <b>.wav: Choose them again.")
        choose(page, {"a.wav": APPLE})
        expect(page.get_by_role("status")).to_have_text("Finished a.wav")
        expect_problem(page, "<b>.wav")
        page.reload()
        expect(page.locator("#model")).not_to_be_empty()
        expect(page.get_by_role("alert")).to_be_empty()
