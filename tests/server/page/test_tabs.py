"""Two tabs of the page show the same transcripts, and neither destroys the other's."""

import re

from playwright.sync_api import expect

from tests.scripted import say
from tests.server.clients import encoded, sentences
from tests.server.page.steps import choose, finished, holding_windows_after, press, second_tab, visit
from tests.server.running import running


def test_a_file_cannot_be_deleted_from_another_tab_until_it_is_finished(browser, model):
    audio, text = sentences(20)
    with (
        running(model, allowed_hosts="insecure.test") as server,
        visit(browser, f"http://insecure.test:{server.port}", permissions=()) as page,
    ):
        page.get_by_label("Language").select_option("English")
        with holding_windows_after(model, 1):
            choose(page, {"long.wav": encoded(audio)})
            page.wait_for_function("() => localStorage.length")
            other = second_tab(page)
            expect(other.get_by_role("article")).to_contain_text("Still being written in another tab")
            expect(other.get_by_role("button", name="Delete", exact=True)).to_be_disabled()
            press(other, "Delete all")
            assert other.get_by_role("article").count() == 1
            assert other.evaluate("localStorage.length") == 2  # Its text, and its word times.
        expect(other.locator(".unfinished")).to_be_empty()
        assert " ".join(finished(other)) == " ".join(finished(page)) == text

        press(other, "Delete")
        expect(page.get_by_role("article")).to_have_count(0)
        assert page.evaluate("localStorage.length") == 0


def test_another_tabs_file_does_not_displace_the_captions_and_a_closed_tabs_talk_can_be_deleted(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        other = second_tab(page)
        press(page, "Captions only")
        expect(other.locator(".partial")).to_contain_text("chair")
        choose(other, {"a.wav": encoded(say("river"))})
        expect(page.locator("article")).to_have_count(2)
        expect(page.get_by_role("article")).to_contain_text("apple")  # The only one that is visible.

        page.goto(f"{server.url}/health")
        expect(other.locator(".unfinished")).to_have_text(["", re.compile("Not finished")])
        press(other, "Delete all")
        page.go_back()
        expect(page.locator("#model")).not_to_be_empty()
        expect(page.locator("article")).to_have_count(0)
