"""What a user does on the page, and sees there."""

from contextlib import contextmanager
from pathlib import Path

import soundfile
from playwright.sync_api import expect

from tests.scripted import say

PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def visit(browser, url, permissions=("microphone", "clipboard-read"), **options):
    """Fails on any uncaught error, and on any request to another server."""
    with browser.new_context(permissions=permissions, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors, requested = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url)
        yield page
        assert not errors
        assert all(address.removeprefix("blob:").startswith(url) for address in requested)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def finished(page):
    return page.locator(".finished span").all_text_contents()


def download(page, button):
    with page.expect_download() as started:
        press(page, button)
    return started.value.suggested_filename, Path(started.value.path()).read_text()


def drop(page, files):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files) transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event("body", "dragover", {"dataTransfer": transfer})
    expect(page.get_by_text("Drop to transcribe")).to_be_visible()
    page.dispatch_event("body", "drop", {"dataTransfer": transfer})
    expect(page.get_by_text("Drop to transcribe")).to_be_hidden()


def expect_problem(page, text):
    expect(page.get_by_role("alert")).to_contain_text(text)
    expect(page.get_by_role("button", name="Start listening")).to_be_enabled()


def tones(folder, text):
    soundfile.write(folder / "tones.wav", say(text), 16000)
    return folder / "tones.wav"
