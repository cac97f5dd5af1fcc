"""The list of models."""

from playwright.sync_api import expect

from tests.scripted import scripted_models
from tests.server.page.steps import press, tones, visit
from tests.server.running import running


def test_the_chosen_model_sets_the_options_and_does_the_work(browser, accepted, tmp_path):
    with scripted_models() as models, running(models) as server, visit(browser, server.url) as page:
        page.goto(f"{server.url}/#model=small")
        expect(page.locator("#models option")).to_have_text(["turbo", "small", "big", "/models/médecine"])
        expect(page.locator("#language option")).to_have_text(["Detect automatically", "English"])
        expect(page.get_by_label("Translate to English")).to_be_hidden()
        page.set_input_files("#file", tones(tmp_path, "river stone"))
        expect(page.get_by_role("status")).to_have_text("Finished tones.wav")
        assert accepted[-1].model == "small"

        page.select_option("#models", label="turbo")
        expect(page.get_by_label("Translate to English")).to_be_visible()  # Another model does that for the default.
        page.select_option("#models", "big")
        press(page, "Start listening")
        expect(page.locator(".open .lines")).to_contain_text("chair")
        assert models.engines["big"].requests and not models.engine.requests
