"""The box for terms, and the steady part of a partial."""

import json

from playwright.sync_api import expect

from tests.server.page.steps import press, tones, visit
from tests.server.running import running, wait_until


def test_terms_are_remembered_and_reach_files_and_a_running_talk(browser, model, accepted, tmp_path):
    def terms():
        return [term.text for term in accepted[-1].terms]

    with running(model) as server, visit(browser, server.url) as page:
        page.get_by_label("Terms").fill("New York\nZoë")
        page.reload()
        page.set_input_files("#file", tones(tmp_path, "river stone"))
        expect(page.get_by_role("status")).to_have_text("Finished tones.wav")
        assert terms() == ["New York", "Zoë"]

        press(page, "Start listening")
        expect(page.locator(".open .lines")).to_contain_text("chair")
        assert terms() == ["New York", "Zoë"]
        page.get_by_label("Terms").fill("Kai")
        wait_until(lambda: terms() == ["Kai"])
        page.get_by_label("Terms").fill("x" * 101)
        expect(page.get_by_role("alert")).to_contain_text("goes on with its earlier terms“Terms”")
        expect(page.get_by_role("status")).to_have_text("Listening")
        press(page, "Stop")
        expect(page.get_by_role("alert")).to_be_empty()


def test_a_new_connection_has_the_agreed_terms_and_only_unsteady_words_are_dim(browser, model):
    asked, sockets = [], []
    partial = {"start": "0", "end": "1", "text": " One two", "completed": False, "steady_text": " One"}

    def answer(frame):
        if not isinstance(frame, str):
            return
        asked.append((message := json.loads(frame))["hotwords"])
        if "uid" in message:
            replies = [{"message": "SERVER_READY"}, {"segments": [partial]}]
        elif asked[-1] == "bad":
            replies = [{"status": "WARNING", "code": "invalid_request", "message": "No."}]
        else:
            replies = [{"message": "CONFIGURED"}]
        for reply in replies:
            sockets[-1].send(json.dumps(reply))

    with running(model) as server, visit(browser, server.url) as page:
        page.route_web_socket("**", lambda socket: (sockets.append(socket), socket.on_message(answer)))
        page.goto(f"{server.url}/?#captions&terms=first")
        expect(page.locator(".partial span")).to_have_text("One two")
        assert page.locator(".unsteady").text_content() == " two"
        for _ in ("captions", "transcript"):
            colours = page.locator(".partial span, .unsteady").evaluate_all(
                "both => both.map(each => getComputedStyle(each).color)"
            )
            assert colours[0] != colours[1]
            page.keyboard.press("Escape")

        for terms in ("second", "bad"):
            page.goto(f"{server.url}/?#terms={terms}")
            expect(page.get_by_label("Terms")).to_have_value(terms)  # Or the page may see only the last address.
        expect(page.get_by_role("alert")).to_contain_text("No.")
        sockets[0].close(code=1011)
        wait_until(lambda: page.wait_for_timeout(20) or len(asked) == 5)
        assert asked == ["first", "second", "bad", "second", "bad"]
        (stored,) = page.evaluate("Object.values(localStorage).map(each => JSON.parse(each))")
        assert stored["partial"].keys() <= {"start", "end", "text", "language"}
