"""`/v1/models`. Every name reaches the one model that is loaded."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse

from whisper_trt.languages import LANGUAGE_NAMES


async def list_models(request: Request) -> JSONResponse:
    names = (request.app.state.service.engine.checkpoint.name, "whisper-1")
    return JSONResponse({"object": "list", "data": [_describe(name, request) for name in names]})


async def retrieve_model(request: Request) -> JSONResponse:
    return JSONResponse(_describe(request.path_params["name"], request))


def _describe(name: str, request: Request) -> dict[str, Any]:
    checkpoint = request.app.state.service.engine.checkpoint
    names = {code: LANGUAGE_NAMES[code].title() for code in checkpoint.languages}
    abilities = {"languages": names, "translates": checkpoint.translates}
    return {"id": name, "object": "model", "created": 0, "owned_by": "whisper-trt", **abilities}
