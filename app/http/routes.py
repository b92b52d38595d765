"""The routes."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, Metric
from ray import serve
from ray.serve.handle import DeploymentHandle
from starlette.exceptions import HTTPException

from app.http.embeddings import answer_embeddings
from app.http.fields import EmbeddingFields, Fields, request_schema
from app.http.transcriptions import Transcription
from app.http.uploads import Form, discard_rest
from app.metrics import exposition
from app.offer import public_name
from app.refusal import Refusal
from app.service import Service
from app.vosk.connection import serve_stream

_PAGE = Path(__file__).parents[1] / "page"
_PAGE_POLICY = "default-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_NEEDS_KEY: dict[str, Any] = {"security": [{"key": []}]}
_SWAGGER = {"validatorUrl": None}
"""Swagger would send the address of the server to a validator on the internet."""


async def _until_answered() -> AsyncIterator[AsyncExitStack]:
    """Closed after a streamed answer's last byte too, and when the client leaves."""
    async with AsyncExitStack() as stack:
        yield stack


_Cleanup = Annotated[AsyncExitStack, Depends(_until_answered)]


def build_api(service: Service) -> FastAPI:
    api = FastAPIOffline(title="Earful", version=version("earful"), redoc_url=None, swagger_ui_parameters=_SWAGGER)
    about = {"object": "model", "created": int(time.time()), "owned_by": "earful"}

    @api.websocket("/{path:path}")
    async def live(socket: WebSocket) -> None:
        await serve_stream(socket, service)

    async def receive(request: Request, cleanup: AsyncExitStack) -> Form:
        service.access.check(request.headers)
        ticket = cleanup.enter_context(service.admission.admit())
        service.admission.check_upload(ticket, int(request.headers.get("content-length", 0)))
        cleanup.enter_context(service.metrics.request_seconds.time())
        form = cleanup.enter_context(closing(Form()))
        await form.read(request, partial(service.admission.count_upload, ticket))
        return form

    @api.post("/v1/audio/transcriptions", openapi_extra=request_schema(Fields) | _NEEDS_KEY)
    async def transcribe(request: Request, cleanup: _Cleanup) -> Response:
        """Transcribe a recording, or several."""
        return await Transcription(service, await receive(request, cleanup), translate=False).answer(cleanup)

    @api.post("/v1/audio/translations", openapi_extra=request_schema(Fields) | _NEEDS_KEY)
    async def translate(request: Request, cleanup: _Cleanup) -> Response:
        """The same into English, with a Whisper model that can."""
        return await Transcription(service, await receive(request, cleanup), translate=True).answer(cleanup)

    @api.post("/v1/audio/embeddings", openapi_extra=request_schema(EmbeddingFields) | _NEEDS_KEY)
    async def embed(request: Request, cleanup: _Cleanup) -> Response:
        """The speaker embedding of a recording, or of each of several."""
        return await answer_embeddings(service, await receive(request, cleanup))

    @api.get("/v1/models", openapi_extra=_NEEDS_KEY)
    async def list_models(request: Request) -> dict[str, Any]:
        service.access.check(request.headers)
        return {"object": "list", "data": [{"id": name} | about for name in service.offer.names]}

    @api.get("/v1/models/{name:path}", openapi_extra=_NEEDS_KEY)
    async def describe_model(request: Request, name: str) -> dict[str, Any]:
        service.access.check(request.headers)
        return {"id": name if name in service.offer.names else public_name(service.offer.speech_model(name))} | about

    @api.head("/health", include_in_schema=False)
    @api.get("/health")
    async def health() -> Response:
        """200 while a model replica answers, else 503."""
        healthy = not service.admission.draining and await service.client.model_answers()
        return JSONResponse({"healthy": healthy}, 200 if healthy else 503)

    @api.get("/metrics", openapi_extra=_NEEDS_KEY, response_class=Response)
    async def metrics(request: Request) -> Response:
        """Every replica's counts, for Prometheus."""
        service.access.check(request.headers)
        ingresses = serve.get_deployment_handle(serve.get_replica_context().deployment)
        found = await asyncio.gather(_snapshots(ingresses), _snapshots(service.models))
        return Response(exposition([*found[0], *found[1]]), media_type=CONTENT_TYPE_LATEST)

    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    @api.exception_handler(Refusal)
    async def refuse(request: Request, refusal: Refusal) -> Response:
        service.metrics.errors.labels(refusal.code).inc()
        await discard_rest(request)
        return JSONResponse(refusal.body, refusal.status, refusal.headers)

    @api.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        code = "method_not_allowed" if error.status_code == 405 else "not_found"
        return await refuse(request, Refusal(code, f"There is no {request.method} {request.scope['path']}; see /docs."))

    api.mount("/page", StaticFiles(directory=_PAGE))
    api.openapi().setdefault("components", {})["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    if origins := service.access.origins:
        api.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods="*", allow_headers="*", expose_headers=["Retry-After"]
        )
    return api


async def _snapshots(replicas: "DeploymentHandle[Any]") -> list[list[Metric]]:
    """Those of the replicas that answer: metrics matter most when one does not."""
    with suppress(Exception):
        found = await replicas.broadcast("metrics").results_async(timeout_s=3, return_exceptions=True)
        return [snapshot for snapshot in found if isinstance(snapshot, list)]
    return []
