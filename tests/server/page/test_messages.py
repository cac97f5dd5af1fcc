"""Messages speak of the page's own controls, and last as long as their causes."""

import re

import pytest
from playwright.sync_api import expect

from tests.scripted import say
from tests.server.clients import encoded
from tests.server.page.steps import choose, download, enter_key, expect_problem, listen_by_hand, press, visit
from tests.server.running import running
from tests.server.test_channels import WAV as CALL

APPLE = encoded(say("apple"))


def test_a_failed_download_is_forgotten_once_one_succeeds(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        choose(page, {"a.wav": APPLE})
        expect(page.get_by_role("status")).to_have_text("Finished a.wav")
        page.route("**/v1/subtitles*", lambda route: route.abort(), times=1)
        press(page, "Download SRT subtitles")
        expect_problem(page, "cannot be reached")
        assert download(page, "Download SRT subtitles")[0] == "a.srt"
        expect(page.get_by_role("alert")).to_be_empty()


def test_a_key_that_is_accepted_in_mid_talk_is_spoken_of_no_more(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        listen_by_hand(page)
        server.service.drain(0)
        server.thread.join()
        with running(model, port=server.port, api_key="new"):
            enter_key(page, "new")
            expect(page.get_by_label("API key")).to_be_hidden()
            assert "key" not in page.get_by_role("alert").text_content()


def test_a_late_refusal_of_an_earlier_key_does_not_ask_for_another(browser, model):
    with running(model, api_key="new") as server, visit(browser, server.url) as page:
        expect_problem(page, "needs an API key")
        held = []
        page.route("**/v1/models", lambda route: held.append(route), times=1)
        choose(page, {"a.wav": APPLE})
        enter_key(page, "new")
        expect(page.get_by_label("API key")).to_be_hidden()
        held[0].continue_()
        expect(page.get_by_role("status")).to_have_text("Finished a.wav")
        expect(page.get_by_role("alert")).to_be_empty()


def test_a_key_that_no_header_can_hold_is_just_a_wrong_key(browser, model):
    with running(model, api_key="secret") as server, visit(browser, server.url) as page:
        page.goto(f"{server.url}/#key=5€")
        expect_problem(page, "That API key was not accepted")
        enter_key(page, "secret")
        expect(page.get_by_label("API key")).to_be_hidden()
        expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("terms", "x" * 101, "Check “Terms”“Terms”"),
        ("language", "xx", "Check “Language”Unknown language 'xx'"),
        ("model", "no/such", "no model “no/such”"),
    ],
    ids=["terms", "language", "model"],
)
def test_a_bad_option_is_named_by_its_label_and_files_wait_for_a_good_one(browser, model, name, bad, message):
    with running(model) as server, visit(browser, server.url) as page:
        page.goto(f"{server.url}/#{name}={bad}")
        press(page, "Start listening")
        expect_problem(page, message)
        choose(page, {"a.wav": APPLE, "b.wav": APPLE})
        expect(page.get_by_text("Waiting (2): a.wav, b.wav")).to_be_visible()
        expect_problem(page, message)
        expect(page.locator("#problem p")).to_have_count(1)
        page.goto(f"{server.url}/#{name}=")
        press(page, "Try again")
        expect(page.locator("article h2")).to_have_text(["b.wav", "a.wav"])
        expect(page.get_by_role("alert")).to_be_empty()


def test_an_unknown_model_is_reported_at_once_and_another_name_for_a_loaded_one_is_not(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        page.goto(f"{server.url}/#model=nonsense")
        expect_problem(page, "no model “nonsense”")
        page.select_option("#models", "")
        expect(page.get_by_role("alert")).to_be_empty()
        page.goto(f"{server.url}/#model=openai/whisper-{model.engine.checkpoint.name}")
        choose(page, {"a.wav": APPLE})
        expect(page.get_by_role("status")).to_have_text("Finished a.wav")


def test_advice_on_a_call_names_a_control_that_the_page_has(browser, model):
    with running(model) as server, visit(browser, server.url) as page:
        choose(page, {"call.wav": CALL})
        advice = page.get_by_role("listitem").text_content()
        assert not re.search("--|_", advice)
        expect(page.get_by_label(re.search('"(.+)"', advice)[1])).to_be_visible()
