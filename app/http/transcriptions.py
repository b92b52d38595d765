"""Answering one request to /v1/audio/transcriptions."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any

from starlette.responses import Response, StreamingResponse

from app.http.answers import as_json, encoded, event
from app.http.fields import Fields, has_several_files
from app.http.uploads import Form
from app.refusal import Refusal
from app.service import Service
from app.transcriber import Progress
from earful.audio.samples import RATE
from earful.audio.sources import Upload
from earful.engine.assemble import assemble
from earful.engine.listen import Heard
from earful.errors import AudioError, SetupError, TooLongError
from earful.formats.files import render
from earful.results import Transcript

_MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}
_QUICK_WORDS = 300
"""More than these are formatted in a thread, to keep the event loop free."""


class Transcription:
    def __init__(self, service: Service, form: Form) -> None:
        self._service, self._form = service, form
        self._fields = Fields.of(form, service.model_name)
        self._caller = uuid.uuid4().int
        self._options = service.options.for_call(self._fields.settings)
        try:
            service.model.languages.script(self._options.language)
        except SetupError as error:
            raise Refusal("invalid_request", str(error), "language") from None

    async def answer(self, cleanup: AsyncExitStack) -> Response:
        if has_several_files(self._form):
            return Response(await self._each_file(), media_type="application/json")
        upload, format = self._form.files[0][1], self._fields.response_format
        if self._fields.stream:
            return await self._stream(upload, cleanup)
        transcript = await self._transcribe(upload)
        quick = len(transcript.words) <= _QUICK_WORDS
        body = self._body(transcript) if quick else await asyncio.to_thread(self._body, transcript)
        return Response(body, media_type=_MEDIA_TYPES.get(format, "application/json"))

    def _body(self, transcript: Transcript) -> bytes:
        format = self._fields.response_format
        if format in ("json", "verbose_json"):
            return encoded(as_json(transcript, self._fields))
        return render(transcript, format).encode()

    async def _transcribe(self, upload: Upload, progress: Progress | None = None) -> Transcript:
        name = upload.name or "file"
        try:
            transcript = await self._service.transcriber.transcribe(upload, self._options, self._caller, progress)
        except AudioError as error:
            code = "audio_too_long" if isinstance(error, TooLongError) else "invalid_audio"
            raise Refusal(code, f"{name}: {error}", "file") from None
        self._service.metrics.audio_seconds.inc(transcript.duration)
        if transcript.error:
            raise Refusal("invalid_audio", f"{name}: {transcript.error}", "file")
        return transcript

    async def _each_file(self) -> bytes:
        """Small files of silence could hold years of audio, so the limit on length is for them all together."""
        uploads = enumerate(upload for _, upload in self._form.files)
        results, hours_left = [b""] * len(self._form.files), self._options.max_hours

        async def work() -> None:
            nonlocal hours_left
            for number, upload in uploads:
                try:
                    if hours_left <= 0:
                        message = f"{upload.name}: the request's other files fill the limit of hours; send it again."
                        raise Refusal("audio_too_long", message, "file")
                    transcript = await self._transcribe(upload)
                    hours_left -= transcript.duration / 3600
                    result = await asyncio.to_thread(as_json, transcript, self._fields) | {"error": None}
                except Refusal as refusal:
                    self._service.metrics.errors.labels(refusal.code).inc()
                    result = refusal.body
                results[number] = encoded({"filename": upload.name} | result)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(self._service.sizing.files_at_once, len(results))):
                group.create_task(work())
        return b'{"results":[' + b",".join(results) + b"]}"

    async def _stream(self, upload: Upload, cleanup: AsyncExitStack) -> Response:
        """The status waits for the first text, so that a file which cannot be read still gets its 400."""
        spans: asyncio.Queue[list[Heard] | None] = asyncio.Queue()
        # Split channels are interleaved by sentence, which takes the whole recording.
        progress = spans.put_nowait if self._options.channels == "mix" else None
        work = asyncio.create_task(self._transcribe(upload, progress))
        work.add_done_callback(lambda _: spans.put_nowait(None))
        cleanup.callback(work.cancel)
        first = await spans.get()
        if work.done():
            work.result()

        async def events(heard: list[Heard] | None) -> AsyncIterator[bytes]:
            sent = 0
            while heard is not None:
                text = assemble("", heard, (), self._service.model, self._options).text
                delta = f" {text}" if sent and text else text
                sent += len(delta)
                yield _delta(delta, (heard[-1].start + heard[-1].length) / RATE)
                heard = await spans.get()
            try:
                transcript = work.result()
            except Refusal as refusal:
                self._service.metrics.errors.labels(refusal.code).inc()
                yield event(refusal.body)
                return
            if rest := transcript.text[sent:]:
                yield _delta(rest, transcript.duration)
            done: dict[str, Any] = {"type": "transcript.text.done"}
            yield await asyncio.to_thread(lambda: event(done | as_json(transcript, self._fields)))

        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(events(first), media_type="text/event-stream", headers=headers)


def _delta(text: str, seconds: float) -> bytes:
    return event({"type": "transcript.text.delta", "delta": text, "seconds": round(seconds, 2)})
