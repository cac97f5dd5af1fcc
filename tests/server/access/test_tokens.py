"""Short-lived tokens, through Deepgram's and OpenAI's SDKs."""

import logging
import time

import jwt
import openai
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from deepgram import DeepgramClient, DeepgramClientEnvironment
from deepgram.core.api_error import ApiError

from tests.scripted import say, scripted_model
from tests.server.access.support import bearer, grant, holding, status, token_of, upgrade
from tests.server.clients import HTTP, connected, encoded, raw, streaming
from tests.server.running import running
from tests.server.test_openai_realtime import Realtime
from tests.support import silence
from whisper_trt.server.access.editing import add_key
from whisper_trt.server.access.key_file import read_keys

API_KEY = "a-key-that-is-long-enough"
AUDIO = say("apple bread")
SESSION = {
    "type": "transcription",
    "audio": {"input": {"format": {"type": "audio/pcmu"}, "transcription": {"language": "de", "prompt": "Grüße"}}},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("keys") / "keys.toml"


@pytest.fixture(scope="module")
def key(path):
    return add_key(path, "web")


@pytest.fixture(scope="module")
def server(path, key):
    with scripted_model() as model, running(model, keys=path, api_key=API_KEY) as server:
        yield server


def deepgram(server, **credentials):
    places = DeepgramClientEnvironment(
        base=server.url, production=server.ws_url, agent=server.ws_url, agent_rest=server.url
    )
    return DeepgramClient(environment=places, telemetry_opt_out=True, **credentials)


def open_ai(server, key):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


def test_deepgrams_sdk_makes_and_uses_a_token(server, key):
    granted = deepgram(server, api_key=key).auth.v1.tokens.grant()
    assert type(granted).model_validate(granted.dict()).expires_in == 30
    browser = deepgram(
        server, access_token=deepgram(server, api_key=key).auth.v1.tokens.grant(ttl_seconds=600).access_token
    )
    heard = browser.listen.v1.media.transcribe_file(request=encoded(AUDIO))
    assert heard.results.channels[0].alternatives[0].transcript == "apple bread"
    with browser.listen.v1.connect(model="nova-3", encoding="linear16", sample_rate=16000) as connection:
        connection.send_media(raw(AUDIO))
        connection.send_close_stream()
        finals = [each for each in connection if each.type == "Results" and each.is_final]
    assert finals[0].channel.alternatives[0].transcript == "apple bread"
    with pytest.raises(ApiError) as refused:
        browser.auth.v1.tokens.grant()
    assert (refused.value.status_code, refused.value.body["err_code"]) == (403, "FORBIDDEN")


def test_openais_sdk_makes_a_token_whose_session_applies_on_another_replica(server, path, key, serve, model):
    with open_ai(server, key) as backend:
        secret = backend.realtime.client_secrets.create(session=SESSION, expires_after={"seconds": 900})
    assert type(secret).model_validate(secret.to_dict()).value.startswith("ek_")
    assert 800 < secret.expires_at - time.time() <= 901
    with open_ai(serve(keys=path), secret.value) as browser:
        with browser.realtime.connect(extra_query={"intent": "transcription"}) as connection:
            session = Realtime(connection)
            assert session.created.session.audio.to_dict() == secret.session.audio.to_dict()
            session.append(AUDIO, silence(3), subtype="ULAW", rate=8000)
            assert session.transcript() == "apple bread" and model.engine.requests[-1].language == "de"
        assert browser.audio.transcriptions.create(model="whisper-1", file=encoded(AUDIO)).text == "apple bread"
        with pytest.raises(openai.PermissionDeniedError, match="cannot make another token"):
            browser.realtime.client_secrets.create()


def test_each_way_that_a_browser_shows_a_token_works_and_is_not_logged(server, key, caplog):
    caplog.set_level(logging.DEBUG, "whisper_trt")
    token = token_of(server, key)
    for path in ("/", "/v1/realtime", "/v1/listen"):
        assert upgrade(server, f"{path}?token={token}").status_code == 101
        for offered in (["bearer", token], ["token", token], ["realtime", f"openai-insecure-api-key.ek_{token}"]):
            with connected(server, path, subprotocols=offered) as stream:
                assert stream.websocket.subprotocol == offered[0]
    assert HTTP.post(f"{server.url}/v1/listen?token={token}", content=encoded(AUDIO)).status_code == 200
    assert status(server, token, "/metrics") == 403
    assert "key=web" in caplog.text and not any(part in caplog.text for part in (key, *token.split(".")))


def test_a_stream_outlives_its_token(server, key, monkeypatch):
    with streaming(server, connection=holding(token := token_of(server, key))) as stream:
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 602)
        assert "expired" in HTTP.get(f"{server.url}/v1/models", headers=bearer(token)).text
        time.sleep(0.3)  # So that the server has looked at the stream again.
        stream.send(AUDIO)
        assert stream.finish() == "apple bread"


def test_what_the_file_holds_makes_no_token(server, path, key):
    stored = read_keys(path)[0]
    claims, head = {"exp": int(time.time()) + 600}, {"kid": stored.id}
    forged = [jwt.encode(claims, None, "none", head), stored.sha256, stored.public_key, token_of(server, key) + "=="]
    for value in map(bytes.fromhex, (stored.sha256, stored.public_key)):
        forged.append(jwt.encode(claims, Ed25519PrivateKey.from_private_bytes(value), "EdDSA", head))
        forged.append(jwt.encode(claims, value, "HS256", head))
    for header in (b"[" * 4000, b'{"kid": []}', b'{"kid": null}', b"\xff"):
        forged.append(jwt.utils.base64url_encode(header).decode() + ".e30.AAAA")
    assert {status(server, token) for token in forged} == {401}


def test_the_api_key_makes_tokens_unless_it_is_short_and_an_open_server_needs_no_key(server, serve):
    token = token_of(server, API_KEY)
    short = serve(api_key="short")
    assert [status(each, token) for each in (server, serve(api_key=API_KEY), short)] == [200, 200, 401]
    assert "16 characters" in grant(short, "short").json()["err_msg"]
    with open_ai(open_server := serve(), "anything") as backend:
        value = backend.realtime.client_secrets.create(session=SESSION).value
    with connected(open_server, "/v1/realtime", **holding(value)) as stream:
        assert stream.receive()["session"]["audio"]["input"]["format"] == {"type": "audio/pcmu"}
    assert (status(server, value), status(open_server, token)) == (401, 200)


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("auth/grant", b'{"ttl_seconds": 3601}', "ttl_seconds"),
        ("auth/grant", b'{"ttl_seconds": NaN}', "ttl_seconds"),
        ("auth/grant", b'{"ttl": 5}', "unknown field 'ttl'"),
        ("auth/grant", b"\xff", "UTF-8"),
        ("realtime/client_secrets", b"[]", "JSON object"),
        ("realtime/client_secrets", b'{"expires_after": {"seconds": 9}}', "expires_after.seconds"),
        ("realtime/client_secrets", b'{"expires_after": {"anchor": "now"}}', "expires_after.anchor"),
        ("realtime/client_secrets", b'{"session": {"type": "realtime"}}', "session.type"),
        ("realtime/client_secrets", b'{"session":{"audio":{"input":{"transcription":{"language":"xx"}}}}}', "language"),
        (
            "realtime/client_secrets",
            b'{"session": {"audio": {"input": {"transcription": {"prompt": "%s"}}}}}' % (b"x" * 5000),
            "session.update",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_for_a_token_names_its_cause(server, key, route, body, cause):
    response = HTTP.post(f"{server.url}/v1/{route}", headers=bearer(key), content=body)
    assert response.status_code == 400 and cause in response.text
