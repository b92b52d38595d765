"""The ingress replica. It decodes, cuts and assembles on the CPU, and leaves `infer` to the model replicas."""

from typing import Any

from fastapi import FastAPI
from prometheus_client import Metric
from ray import serve
from ray.serve.handle import DeploymentHandle

from app.access import Access
from app.http.routes import build_api
from app.service import Service
from app.sizing import Sizing
from app.vosk.connection import configure_uvicorn
from earful.machine import keep_freed_memory
from earful.options import ServeOptions


@serve.ingress()
class Ingress:
    def __init__(self, options: ServeOptions, access: Access, sizing: Sizing, models: "DeploymentHandle[Any]") -> None:
        keep_freed_memory()
        configure_uvicorn()
        self._service = Service(options, access, sizing, models)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self._service)

    async def check_health(self) -> None:
        if not await self._service.client.is_gathering():
            raise RuntimeError("Serve's batching loop has ended, so every request would hang.")

    async def metrics(self) -> list[Metric]:
        return self._service.metrics.snapshot()

    async def drain(self) -> None:
        await self._service.admission.drain()
