"""The captions view, which must look after itself, and the address that opens it."""

import pytest
from playwright.sync_api import expect

from tests.server.clients import streaming
from tests.server.page.steps import enter_key, expect_problem, press, visit
from tests.server.running import running

PHONE = {"viewport": {"width": 320, "height": 640}}


def expect_captions(page):
    expect(page.locator(".open .lines")).to_contain_text("apple")
    expect(page.locator(".open .lines")).to_be_in_viewport()
    expect(page.locator("#main-button")).to_be_hidden()
    expect(page.locator("#problem")).to_be_empty()


def test_an_open_tab_follows_its_address(browser, model):
    with running(model, api_key="a+b/c==") as server, visit(browser, server.url, **PHONE) as page:
        page.goto(f"{server.url}/#language=de&task=translate&key=a+b/c==")
        expect(page.get_by_label("API key")).to_be_hidden()
        expect(page.locator("#language option:checked")).to_have_text("German")
        expect(page.get_by_label("Translate to English")).to_be_checked()

        page.goto(address := f"{server.url}/#captions&language=fr-CA")
        expect_captions(page)
        options = model.engine.requests[-1].options
        assert (options.language, options.task) == ("fr", "transcribe")
        assert page.locator(".lines").evaluate("lines => parseFloat(getComputedStyle(lines).fontSize)") >= 28
        page.keyboard.press("Escape")
        expect(page.get_by_role("button", name="Stop")).to_be_visible()
        page.goto(address)
        expect_captions(page)
        assert page.locator("article").count() == 1

        page.goto(f"{server.url}/#captions&language=es&sentences=off")
        expect(page.locator(".open .details")).to_have_text("Spanish")
        expect(page.locator(".open .finished")).to_contain_text("apple bread", timeout=15_000)  # It is not held.


def test_an_address_that_cannot_be_used_says_why(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        page.goto(f"{server.url}/#captions&task=summarize")
        expect_problem(page, "not “summarize”")
        page.goto(f"{server.url}/#captions&language=xx")
        expect(page.get_by_role("alert")).to_contain_text("xx")
        expect(page.get_by_role("alert")).not_to_contain_text("summarize")


def test_captions_start_once_the_key_is_entered(browser, model):
    with running(model, api_key="secret") as server, visit(browser, server.url) as page:
        expect_problem(page, "needs an API key")
        press(page, "Captions only")
        page.get_by_label("API key").fill("secret")
        press(page, "Use this key")
        expect_captions(page)


def test_captions_start_when_a_full_server_has_room(browser, model):
    with running(model, max_clients=1) as server, visit(browser, server.url) as page:
        with streaming(server):
            page.goto(f"{server.url}/?#captions")
            expect(page.get_by_role("alert")).to_contain_text("The server is full")
        expect_captions(page)


def test_captions_start_when_a_microphone_is_plugged_in(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        page.evaluate("() => { navigator.mediaDevices.getUserMedia = async () => { throw {name: 'NotFoundError'} } }")
        press(page, "Captions only")
        expect(page.get_by_role("alert")).to_contain_text("No microphone was found")
        page.evaluate("delete navigator.mediaDevices.getUserMedia")
        expect_captions(page)


@pytest.mark.parametrize(("width", "height"), [(320, 568), (568, 320)])
def test_on_a_phone_nothing_covers_the_buttons_and_a_blocked_microphone_can_be_tried_again(
    browser, model, width, height
):
    phone = {"viewport": {"width": width, "height": height}, "is_mobile": True, "has_touch": True}
    with running(model, api_key="secret") as server, visit(browser, server.url, **phone) as page:

        def expect_clear_buttons(problem):
            expect(page.get_by_role("alert")).to_contain_text(problem)
            buttons, banner = (page.locator(each).bounding_box() for each in (".caption-controls", ".problems"))
            assert buttons["x"] >= 0 and 0 <= buttons["y"] <= banner["y"] - buttons["height"]

        page.evaluate("() => { navigator.mediaDevices.getUserMedia = async () => { throw {name: 'NotAllowedError'} } }")
        press(page, "Captions only")
        expect_clear_buttons("needs an API key")
        enter_key(page, "secret")
        expect_clear_buttons("microphone is blocked")
        page.evaluate("delete navigator.mediaDevices.getUserMedia")
        page.get_by_role("button", name="Start captions").tap()
        expect_captions(page)
        expect(page.get_by_role("button", name="Start captions")).to_be_hidden()
        server.service.drain(0)
        expect_clear_buttons("Captions stopped")
        page.get_by_role("button", name="Show controls").tap()
        expect(page.get_by_role("button", name="Stop")).to_be_in_viewport()
