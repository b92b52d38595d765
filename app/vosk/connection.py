"""One WebSocket, from its handshake to its closing reason."""

import asyncio
from contextlib import closing, suppress
from functools import partial

import uvicorn
from starlette.websockets import WebSocket, WebSocketDisconnect

from app.admission import Admission
from app.refusal import Refusal
from app.service import Service
from app.vosk.call import Call
from app.vosk.messages import read_command
from earful.errors import AudioError

_CLOSE_CODES = {400: 1007, 413: 1009, 429: 1013, 503: 1013}
_POLICY, _RESTART = 1008, 1012
_LONGEST_REASON = 123
_LARGEST_FRAME = 32 << 20
_FRAME_COST = 200
"""The bytes that Python needs to hold a frame, beyond its own."""


def configure_uvicorn() -> None:
    """Before Serve starts the replica's server, for which it has no such settings.

    uvicorn resets a connection over its own limit, so that the client sees no reason. Compression
    gains little on PCM, and costs each stream processor time and memory.
    """
    settings = {"ws_max_size": 2 * _LARGEST_FRAME, "ws_per_message_deflate": False}
    uvicorn.Config = partial(uvicorn.Config, **settings)  # type: ignore[misc, assignment, arg-type]


class _Inbox:
    """Serve reads a socket whether or not anyone takes its frames, so they are taken at once, and counted."""

    def __init__(self, socket: WebSocket, admission: Admission) -> None:
        self._socket, self._admission = socket, admission
        self._frames: asyncio.Queue[str | bytes | None] = asyncio.Queue()
        self._size = 0

    async def fill(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            frame = message["text"] if message.get("bytes") is None else message["bytes"]
            if len(frame) > _LARGEST_FRAME:
                raise Refusal("upload_too_large", f"A frame may hold {_LARGEST_FRAME >> 20} MB.")
            self._count(len(frame) + _FRAME_COST)
            self._frames.put_nowait(frame)
        raise WebSocketDisconnect

    def end(self) -> None:
        self._frames.put_nowait(None)

    async def take(self) -> str | bytes | None:
        """None when the server is shutting down."""
        if (frame := await self._frames.get()) is not None:
            self._count(-len(frame) - _FRAME_COST)
        return frame

    def close(self) -> None:
        self._count(-self._size)

    def _count(self, change: int) -> None:
        self._admission.count_unread(change, self._size + change)
        self._size += change


async def serve_stream(socket: WebSocket, service: Service) -> None:
    """A refusal too is accepted first, since a browser and most clients show a closing reason and no status."""
    await socket.accept("ws" if "ws" in socket.scope.get("subprotocols", ()) else None)
    try:
        service.access.check(socket.headers, socket.query_params.get("api_key", ""))
        code, reason = await _run(socket, service)
    except Refusal as refusal:
        service.metrics.errors.labels(refusal.code).inc()
        code, reason = _CLOSE_CODES.get(refusal.status, _POLICY), refusal.message
    except (WebSocketDisconnect, OSError):
        return
    with suppress(WebSocketDisconnect, OSError, RuntimeError):
        await socket.close(code, reason.encode()[:_LONGEST_REASON].decode(errors="ignore"))


async def _run(socket: WebSocket, service: Service) -> tuple[int, str]:
    inbox = _Inbox(socket, service.admission)
    with service.admission.admit_stream(inbox.end), closing(inbox), closing(Call(service)) as call:
        filling = asyncio.create_task(inbox.fill())
        answering = asyncio.create_task(_answer(socket, inbox, call, service.options.idle_seconds))
        try:
            await asyncio.wait([filling, answering], return_when=asyncio.FIRST_COMPLETED)
            if filling.done():
                filling.result()
            return answering.result()
        finally:
            filling.cancel()
            answering.cancel()


async def _answer(socket: WebSocket, inbox: _Inbox, call: Call, idle_seconds: float) -> tuple[int, str]:
    reply, ending = None, None
    while True:
        try:
            async with asyncio.timeout(idle_seconds):
                if reply:
                    await socket.send_text(reply)
                if ending:
                    return ending
                frame = await inbox.take()
        except TimeoutError:
            raise Refusal("upload_stalled", f"Nothing was sent or read for {idle_seconds:g} s.") from None
        if frame is None:
            reply, ending = await call.flush(), (_RESTART, "The server is shutting down.")
        elif (command := read_command(frame)) is None:
            assert isinstance(frame, bytes)
            try:
                reply = await call.hear(frame)
            except AudioError as error:
                raise Refusal("invalid_audio", f"Cannot use the audio: {error}.") from None
        else:
            if command.config is not None:
                call.configure(command.config)
            reply = await call.flush() if command.action else None
            ending = (1000, "") if command.action == "eof" else None
