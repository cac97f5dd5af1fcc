"""`/v1/models`. Every name reaches the one model that is loaded."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse


async def list_models(request: Request) -> JSONResponse:
    names = (request.app.state.service.engine.checkpoint.name, "whisper-1")
    return JSONResponse({"object": "list", "data": [_describe(name) for name in names]})


async def retrieve_model(request: Request) -> JSONResponse:
    return JSONResponse(_describe(request.path_params["name"]))


def _describe(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "whisper-trt"}
