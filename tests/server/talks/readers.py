"""A plain reader of server-sent events, and a speaker's steps."""

import json
from contextlib import contextmanager

import numpy as np

from tests.scripted import speech
from tests.server.clients import HTTP
from tests.support import silence


class Reader:
    def __init__(self, response):
        self.response, self.events, self.last_id, self._lines = response, [], None, response.iter_lines()

    def until(self, condition=None):
        """With no condition, until the server ends the response."""
        while not (condition and condition()):
            if (line := next(self._lines, None)) is None:
                assert not condition, self.events
                break
            field, _, value = line.partition(": ")
            if field == "id":
                self.last_id = value
            elif field == "event":
                self._name = value
            elif field == "data":
                self.events.append((self._name, json.loads(value)))
        return self

    def of(self, name):
        return [fields for each, fields in self.events if each == name]

    @property
    def states(self):
        return [fields["state"] for fields in self.of("state")]

    @property
    def text(self):
        return "".join(fields["text"] for fields in self.of("final")).strip()


@contextmanager
def reading(server, talk, last_id=None, **query):
    headers = {"Last-Event-ID": last_id} if last_id else {}
    with HTTP.stream("GET", f"{server.url}/talks/{talk}/events", headers=headers, params=query) as response:
        assert response.status_code == 200, response.read()
        yield Reader(response)


def link_of(stream):
    return stream.messages[0]["talk"], stream.messages[0]["talk_secret"]


def utter(stream, seed):
    """Says a sentence, and waits for its text."""
    audio, text = speech(4, seed)
    stream.send(np.concatenate([audio, silence(3)]))
    stream.receive_until(lambda: stream.text.endswith(text))
    return text
