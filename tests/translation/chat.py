"""A chat endpoint on a real socket. It translates by writing in capitals, unless `answer` is set to something else."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, finish_reason="stop"):
    return 200, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish_reason}]}).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        chat, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        *context, _, sentence = request["messages"][-1]["content"].split("\n")
        before = [line.removeprefix("Said before: ") for line in context if line.startswith("Said before: ")]
        terms = [term for line in context[len(before) :] for term in line.removeprefix("Terms: ").split(", ")]
        data = {"sentence": sentence, "before": before, "terms": terms}
        chat.requests.append(request | data | {"path": self.path, "key": self.headers["Authorization"]})
        chat.running.wait()
        status, body = chat.answer(data["sentence"])
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Chat(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def chat_server():
    """Clear `running` to hold every answer. `settings` are for a server or a translator."""
    with _Chat(("127.0.0.1", 0), _Handler) as chat:
        chat.requests, chat.running = [], threading.Event()
        chat.answer = lambda sentence: completion(sentence.upper())
        chat.url = f"http://127.0.0.1:{chat.server_port}/v1"
        chat.settings = {"translator": chat.url, "translator_model": "capitals"}
        chat.running.set()
        threading.Thread(target=chat.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield chat
        finally:
            chat.running.set()
            chat.shutdown()
