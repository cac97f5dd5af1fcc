"""The API key, origins and TLS."""

import logging
import shutil
import socket
import ssl
import subprocess

import httpx
import pytest
from starlette.testclient import TestClient
from websockets.exceptions import InvalidStatus

from tests.scripted import say
from tests.server.clients import HTTP, connected, encoded, streaming, upload
from whisper_trt.errors import OptionError
from whisper_trt.server.app import create_app
from whisper_trt.server.process.listening import Tls
from whisper_trt.server.settings import ServerSettings

KEY = "s3cret-key"
WAV = encoded(say("apple bread"))


def upgrade_status(server, path="/", **options):
    try:
        with connected(server, path, **options):
            return 101
    except InvalidStatus as refused:
        return refused.response.status_code


def test_the_key_guards_everything_but_health_and_the_page(serve):
    server = serve(api_key=KEY)
    for path in ("/", "/health", "/page/icon.svg"):
        assert HTTP.get(server.url + path).status_code == 200
    for headers in ({}, {"authorization": f"Bearer {KEY}x"}, {"authorization": b"Bearer \xff"}, {"authorization": KEY}):
        for path in ("/metrics", "/v1/models", "/v1/models/whisper-1"):
            assert HTTP.get(server.url + path, headers=headers).status_code == 401
        assert upload(server, WAV, headers=headers).json()["error"]["code"] == "invalid_api_key"
    for path in ("/", "/health", "/page/x", "/v1/realtime", "/?token=", "/?token=wrong"):
        assert upgrade_status(server, path) == 401
    assert HTTP.get(f"{server.url}/page/%2e%2e/settings.py").status_code == 404
    assert HTTP.get(f"{server.url}/metrics", headers={"authorization": f"bearer {KEY}"}).status_code == 200


@pytest.mark.parametrize(
    ("path", "connection", "subprotocol"),
    [
        ("/", {"additional_headers": {"Authorization": f"Bearer {KEY}"}}, None),
        (f"/?token={KEY}", {}, None),
        ("/", {"subprotocols": ["bearer", KEY]}, "bearer"),
        ("/", {"subprotocols": ["realtime", f"openai-insecure-api-key.{KEY}"]}, "realtime"),
    ],
)
def test_each_way_to_give_the_key_works_and_is_not_logged(serve, caplog, path, connection, subprotocol):
    caplog.set_level(logging.INFO)
    server = serve(api_key=KEY)
    with streaming(server, path, connection) as stream:
        stream.send(say("apple"))
        assert (stream.finish(), stream.websocket.subprotocol) == ("apple", subprotocol)
    assert KEY not in caplog.text + repr(server.service.settings) and "apple" not in caplog.text


def test_pages_from_other_origins_are_refused_unless_allowed(serve):
    server = serve(allowed_origins=("https://App.example:443/",))
    for origin in (server.url, "https://app.example", "chrome-extension://abcdef", "moz-extension://1234"):
        assert upgrade_status(server, origin=origin) == 101
    for origin in ("https://other.example", "https://app.example.other.example", "http://127.0.0.1:1", "null"):
        assert upgrade_status(server, origin=origin) == upgrade_status(server, "/v1/realtime", origin=origin) == 403
        assert upload(server, WAV, headers={"origin": origin}).json()["error"]["code"] == "origin_not_allowed"
    assert upgrade_status(serve(allowed_origins=("*",)), origin="https://other.example") == 101


def statuses_as(server, host, **headers):
    """Of an upload and of an upgrade, from a page that reaches the server under that name."""
    headers |= {"host": host, "origin": f"http://{host}"}
    upgrade = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    lines = [f"{name}: {value}" for name, value in (headers | upgrade | {"sec-websocket-key": "A" * 22 + "=="}).items()]
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall("\r\n".join(["GET / HTTP/1.1", *lines, "", ""]).encode())
        upgraded = int(connection.recv(100).split()[1])
    return upload(server, WAV, headers=headers).status_code, upgraded


def test_with_no_key_loopback_answers_only_to_the_machines_own_names(serve):
    server = serve()
    for host in ("LocalHost:80", "localhost.", "app.localhost", "[::1]:9090", "192.0.2.1", socket.gethostname()):
        assert statuses_as(server, host) == (200, 101), host
    for host in ("site.example:9090", "localhost.site.example", "127.0.0.1.site.example", "notlocalhost", "[", ":"):
        assert statuses_as(server, host) == (403, 403), host
    error = HTTP.get(f"{server.url}/metrics", headers={"host": "site.example"}).json()["error"]
    assert error["code"] == "host_not_allowed" and "--allowed-hosts" in error["message"]
    assert HTTP.get(f"{server.url}/health", headers={"host": "site.example"}).status_code == 200


def test_a_proxys_name_needs_allowing_or_a_key(serve):
    server = serve(allowed_hosts="Speech.example, other.example")
    assert [statuses_as(server, host) for host in ("speech.example:8443", "a.example")] == [(200, 101), (403, 403)]
    assert statuses_as(serve(allowed_hosts="*"), "speech.example") == (200, 101)
    assert statuses_as(serve(api_key=KEY), "speech.example", authorization=f"Bearer {KEY}") == (200, 101)
    for wrong in ("https://speech.example", "speech.example:443", "*.example"):
        with pytest.raises(OptionError, match="no scheme or port"):
            ServerSettings(allowed_hosts=wrong)


@pytest.mark.parametrize(("local", "status"), [("192.0.2.1", 200), ("127.0.1.1", 403), ("::ffff:127.0.0.1", 403)])
def test_names_are_checked_only_on_loopback(model, local, status):
    app = create_app(model, ServerSettings())

    async def reached_at_local(scope, receive, send):
        await app(scope | {"server": (local, 9090)}, receive, send)

    assert TestClient(reached_at_local).get("/v1/models", headers={"host": "service.example"}).status_code == status


def test_an_allowed_page_can_send_the_key_and_read_the_reply(serve):
    server, origin = serve(allowed_origins=("https://app.example",), api_key=KEY), {"origin": "https://app.example"}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    preflight = HTTP.options(f"{server.url}/v1/audio/transcriptions", headers=origin | asking)
    reply = upload(server, WAV, headers=origin | {"authorization": f"Bearer {KEY}"})
    for response in (preflight, reply):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "https://app.example")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def make_certificate(folder):
    """Writes cert.pem and key.pem, and gives a client's context that trusts them."""
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext"
    subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=folder / "cert.pem")
    trust.maximum_version = ssl.TLSVersion.TLSv1_2  # In 1.3, the test client's two threads race over session tickets.
    return trust


def test_tls(serve, tmp_path):
    trust = make_certificate(tmp_path)
    server = serve(tls=Tls(str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")))
    assert httpx.get(f"{server.url}/health", verify=trust, trust_env=False).status_code == 200
    with streaming(server, connection={"ssl": trust}) as stream:
        stream.send(say("apple"))
        assert stream.finish() == "apple"
