from playwright.sync_api import expect

from tests.server.access.support import token_of
from tests.server.page.steps import enter_key, expect_problem, finished, press, visit
from tests.server.running import running
from whisper_trt.server.access.editing import add_key, remove_key


def test_a_token_serves_the_page_until_its_key_is_removed(browser, model, tmp_path):
    key = add_key(path := tmp_path / "keys.toml", "web")
    with running(model, keys=path) as server, visit(browser, server.url) as page:
        enter_key(page, token_of(server, key))
        expect(page.get_by_label("API key")).to_be_hidden()
        press(page, "Start listening")
        expect(page.locator(".partial")).to_contain_text("chair dance")
        remove_key(path, "web")
        expect_problem(page, "The API key has been revoked")
        assert "chair dance" in " ".join(finished(page))
