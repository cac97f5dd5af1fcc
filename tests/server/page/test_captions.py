"""The captions view, which must look after itself, and the address that opens it."""

from playwright.sync_api import expect

from tests.server.clients import streaming
from tests.server.page.steps import expect_problem, press, visit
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
