import json
import socket
import threading
from contextlib import contextmanager, suppress

import numpy as np
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.scripted import hear, speech
from tests.support import silence
from whisper_trt.errors import DecodingError


def talk(sentences, words=6, seed=0):
    """The audio and the words of scripted sentences, each followed by a pause of a second."""
    spoken = [speech(words, seed * 1000 + index) for index in range(sentences)]
    audio = np.concatenate([part for sentence, _ in spoken for part in (sentence, silence(1))])
    return audio, " ".join(text for _, text in spoken)


def write_talk(path, sentences=1, seed=0):
    audio, text = talk(sentences, seed=seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        soundfile.write(file, audio, 16_000, format="FLAC" if path.suffix == ".flac" else "WAV")
    return text


def fail_on(model, words):
    """The engine fails every window in which these words are said in a row, after any lead-in."""

    def refuse(request):
        heard = " ".join(word for word, _, _ in hear(request.audio[request.prefix_samples :]))
        return DecodingError("Scripted.") if " ".join(words) in heard else None

    model.engine.refuse = refuse


def completed_text(segments):
    return "".join(segment.text for segment in segments if segment.completed).strip()


@contextmanager
def closed_port():
    """Bound, so that nothing else can take it, and not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def mock_server(converse, **ready):
    """Yields a URL. `converse(handshake, socket)` plays the server's part once it is ready, with the keys `ready`."""

    def handle(connection):
        with suppress(ConnectionClosed):
            handshake = json.loads(connection.recv())
            connection.send(json.dumps({"uid": handshake["uid"], "message": "SERVER_READY", **ready}))
            converse(handshake, connection)

    with serve(handle, "127.0.0.1", 0, close_timeout=0.1) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


@contextmanager
def unreliable_network(port, bytes_each_connection, more_each_time=0):
    """Yields a URL, and a list of its connections. Each is cut once the server has answered with so many bytes."""
    connections = []

    def carry(source, target, budget):
        with suppress(OSError):
            while budget > 0 and (data := source.recv(min(budget, 65536))):
                target.sendall(data)
                budget -= len(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                connections.append((client, server))
                budget = bytes_each_connection + more_each_time * (len(connections) - 1)
                for route in ((client, server, float("inf")), (server, client, budget)):
                    threading.Thread(target=carry, args=route, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"ws://127.0.0.1:{listener.getsockname()[1]}", connections
        listener.shutdown(socket.SHUT_RDWR)
    for pair in connections:
        for end in pair:
            end.close()
