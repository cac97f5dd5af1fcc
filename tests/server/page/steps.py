"""What a user does on the page, and sees there."""

import base64
import threading
from contextlib import contextmanager
from pathlib import Path

import soundfile
from playwright.sync_api import expect

from tests.scripted import say
from whisper_trt.clients.connection import to_pcm

PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def visit(browser, url, permissions=("microphone", "clipboard-read"), **options):
    """Fails on any uncaught error, and on any request to another server."""
    with browser.new_context(permissions=permissions, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors, requested = context.new_page(), [], []
        context.on("weberror", lambda raised: errors.append(raised.error))
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url)
        yield page
        assert not errors
        assert all(address.removeprefix("blob:").startswith(url) for address in requested)


def second_tab(page):
    """Both tabs then answer yes to every question."""
    other = page.context.new_page()
    page.context.on("dialog", lambda dialog: dialog.accept())
    other.goto(page.url)
    return other


@contextmanager
def holding_windows_after(model, count):
    passed, released = threading.Semaphore(count), threading.Event()

    def hold(request):
        if not passed.acquire(blocking=False):
            released.wait(60)

    model.engine.refuse = hold
    try:
        yield
    finally:
        released.set()


def choose(page, files):
    page.set_input_files("#file", [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()])


def enter_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def listen_by_hand(page):
    """Starts a talk whose microphone gives only what `speak` hands it."""
    page.evaluate(
        """() => {
            window.AudioContext = class extends AudioContext {
                constructor() { super({ sampleRate: 16000 }) }
                createMediaStreamSource() { return { connect: (node) => (window.capture = node) } }
            };
        }"""
    )
    press(page, "Start listening")
    expect(page.get_by_role("status")).to_have_text("Listening")


def speak(page, audio):
    page.evaluate(
        """(base64) => {
            const samples = new Int16Array(Uint8Array.from(atob(base64), (each) => each.charCodeAt(0)).buffer);
            for (let at = 0; at < samples.length; at += 1600) {
                capture.port.onmessage({ data: samples.slice(at, at + 1600) });
            }
        }""",
        base64.b64encode(to_pcm(audio)).decode(),
    )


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


def fill_storage(page):
    page.evaluate(
        """() => {
            for (let size = 2 ** 23, text = localStorage.filler ?? ""; size >= 1; size /= 2) {
                try { localStorage.filler = text + "x".repeat(size); text = localStorage.filler } catch {}
            }
        }"""
    )


def expect_problem(page, text):
    expect(page.get_by_role("alert")).to_contain_text(text)
    expect(page.get_by_role("button", name="Start listening")).to_be_enabled()


def tones(folder, text):
    soundfile.write(folder / "tones.wav", say(text), 16000)
    return folder / "tones.wav"
