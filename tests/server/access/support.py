import httpx
from websockets.exceptions import InvalidStatus

from tests.server.clients import HTTP, connected


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def holding(key):
    """For `connected`, and as the `connection` of `streaming`."""
    return {"additional_headers": bearer(key)}


def status(server, key, path="/v1/models"):
    return HTTP.get(server.url + path, headers=bearer(key)).status_code


def grant(server, key, **body):
    return HTTP.post(f"{server.url}/v1/auth/grant", headers=bearer(key), json=body)


def token_of(server, key, seconds=600):
    return grant(server, key, ttl_seconds=seconds).raise_for_status().json()["access_token"]


def upgrade(server, path, **options):
    try:
        with connected(server, path, **options):
            return httpx.Response(101)
    except InvalidStatus as refused:
        return httpx.Response(refused.response.status_code, content=bytes(refused.response.body))
