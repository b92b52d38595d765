"""An ingress replica's calls to the model replicas: gathered, and repeated when a replica dies."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from typing import Any, NamedTuple

from ray import serve
from ray.serve.handle import DeploymentHandle

from app.offer import no_speaker_model
from app.refusal import Refusal
from earful.audio.samples import RATE
from earful.engine.tasks import Turn, Urgency
from earful.models.catalog import Choice
from earful.models.listening import Heard, Span
from earful.ray_cluster import setup_error_in

log = logging.getLogger("ray.serve")

_GRPC_BYTES = 3 << 20
"""gRPC is the cheaper way for small calls, but Serve's limit on a message is 4 MB. The rest use shared memory."""
_RETRY_PAUSES = (0.1, 0.5, 2, 5, 10)
_PING_SECONDS = 3
_PATIENCE_SECONDS = 120
"""How long requests wait while no replica answers: enough for a new one to load."""


class _Order(NamedTuple):
    span: Span
    turn: Turn
    waiter: "asyncio.Task[Any]"


class ModelClient:
    def __init__(self, replicas: "DeploymentHandle[Any]", call_seconds: int, calls: int) -> None:
        """Clips gather, up to `call_seconds` of audio, only while `calls` calls are already under way."""
        os.environ["grpc_proxy"] = ""  # noqa: SIM112  Or Serve sends its calls through the machine's web proxy.
        self._by_grpc, self._by_store = (replicas.options(_by_reference=by_store) for by_store in (False, True))
        self._silent_since: float | None = None
        self._ping: asyncio.Task[bool] | None = None
        # A size function that raises, or a clip larger than a batch, would stop Serve's loop for good.
        self._batched: Any = serve.batch(
            max_batch_size=call_seconds * RATE,
            batch_size_fn=lambda orders: (
                min(orders[0].span.length, call_seconds * RATE) + sum(order.span.length for order in orders[1:])
            ),
            batch_wait_timeout_s=0,
            max_concurrent_batches=calls,
        )
        self._gatherers: dict[tuple[Choice, Urgency], Any] = {}
        """No final queues behind a partial, and no quick model's clip behind a slow one's."""

    async def infer(self, choice: Choice, span: Span, turn: Turn) -> list[Heard]:
        """Run it as a task of its own. Parts of long recordings travel alone, since a call's results come together."""
        if len(span.pieces) > 1:
            return (await self._call(choice, [(span, turn)]))[0]
        waiter = asyncio.current_task()
        assert waiter
        if (key := (choice, turn.urgency)) not in self._gatherers:
            self._gatherers[key] = self._batched(self._gathering(choice))
        heard: list[Heard] = await self._gatherers[key](_Order(span, turn, waiter))
        return heard

    async def is_gathering(self) -> bool:
        return all([await gatherer._is_batching_task_alive() for gatherer in list(self._gatherers.values())])

    async def model_answers(self) -> bool:
        """Callers share one question."""
        if self._ping is None or self._ping.done():
            self._ping = asyncio.create_task(self._ask())
        return await asyncio.shield(self._ping)

    def _gathering(self, choice: Choice) -> Any:
        async def gather(orders: list[_Order]) -> list[Any]:
            call = asyncio.create_task(self._call(choice, [order[:2] for order in orders]))
            # Serve lets a batch run on after all its callers have left.
            waiters = asyncio.gather(*(order.waiter for order in orders), return_exceptions=True)
            waiters.add_done_callback(lambda _: call.cancel())
            await asyncio.wait([call])
            return [None] * len(orders) if call.cancelled() else call.result()

        return gather

    async def _call(self, choice: Choice, spans: list[tuple[Span, Turn]]) -> list[list[Heard]]:
        size = sum(piece.samples.nbytes for span, _ in spans for piece in (*span.pieces, *span.recalled))
        handle = self._by_grpc if size < _GRPC_BYTES else self._by_store
        for pause in _RETRY_PAUSES:
            if self._has_given_up() and not await self.model_answers():
                break
            try:
                return await self._while_model_answers(handle.infer.remote(choice, spans))
            except Exception as error:  # A lost replica shows as one of many errors of Ray's and gRPC's.
                if cause := setup_error_in(error):  # Only the speaker model loads late.
                    raise no_speaker_model(cause) from None
                log.warning("A call to the model failed: %r", error)
                await asyncio.sleep(pause)
        raise Refusal("unavailable", "No model replica is answering. Try again shortly.")

    async def _while_model_answers(self, response: Any) -> list[list[Heard]]:
        """A call may queue for minutes behind others, but Serve would also let it wait for ever for a replica."""
        answer = asyncio.ensure_future(response)
        try:
            while not (await asyncio.wait([answer], timeout=5))[0]:
                if not await self.model_answers() and self._has_given_up():
                    raise TimeoutError
            if answer.cancelled():
                raise ConnectionError("The replica dropped the call.")
            results: list[list[Heard]] = answer.result()
            self._silent_since = None
            return results
        finally:
            if not answer.done():
                response.cancel()
                answer.cancel()

    def _has_given_up(self) -> bool:
        return self._silent_since is not None and time.monotonic() - self._silent_since > _PATIENCE_SECONDS

    async def _ask(self) -> bool:
        response = self._by_grpc.check_health.remote()
        with suppress(Exception):
            await asyncio.wait_for(response, _PING_SECONDS)
            self._silent_since = None
            return True
        response.cancel()
        self._silent_since = self._silent_since or time.monotonic()
        return False
