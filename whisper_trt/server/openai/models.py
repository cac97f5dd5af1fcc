"""`/v1/models`. A name that is not listed reaches the default model, which is the first."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse

from whisper_trt.languages import LANGUAGE_NAMES
from whisper_trt.transcription.runtime import Runtime


async def list_models(request: Request) -> JSONResponse:
    runtime: Runtime = request.app.state.service.runtime
    names = dict.fromkeys((*runtime.engines, "whisper-1"))
    return JSONResponse({"object": "list", "data": [_describe(name, runtime) for name in names]})


async def retrieve_model(request: Request) -> JSONResponse:
    return JSONResponse(_describe(request.path_params["name"], request.app.state.service.runtime))


def _describe(name: str, runtime: Runtime) -> dict[str, Any]:
    model = runtime.model_or_default(name)
    checkpoint = runtime.engines[model].checkpoint
    names = {code: LANGUAGE_NAMES[code].title() for code in checkpoint.languages}
    abilities = {"model": model, "languages": names, "translates": checkpoint.translates}
    abilities["is_loaded"] = runtime.find_model(name) is not None
    return {"id": name, "object": "model", "created": 0, "owned_by": "whisper-trt", **abilities}
