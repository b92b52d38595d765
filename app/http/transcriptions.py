"""Answering one request to /v1/audio/transcriptions or /v1/audio/translations."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any

from starlette.responses import Response, StreamingResponse

from app.http.answers import as_json, encoded, event
from app.http.audio_request import AudioRequest
from app.http.fields import Fields, has_several_files
from app.http.uploads import Form
from app.refusal import Refusal
from app.service import Service
from earful.audio.samples import RATE
from earful.audio.sources import Upload
from earful.formats.files import render
from earful.models.catalog import open_model
from earful.models.listening import Heard
from earful.results import Transcript
from earful.spacing import gap_between

_MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}
_QUICK_WORDS = 300
"""More than these are formatted in a thread, to keep the event loop free."""


class Transcription(AudioRequest[Transcript]):
    def __init__(self, service: Service, form: Form, translate: bool) -> None:
        self._fields = fields = Fields.of(form)
        choice, settings = service.offer.speech_model(fields.model), fields.settings
        self._model = open_model(choice.name)
        if fields.prompt and self._model.takes_prompt:  # To the others it is a hint, which OpenAI's clients may send.
            settings["prompt"] = fields.prompt
        if translate:
            settings["translate"] = True
        super().__init__(service, form, choice, service.offer.checked_options(choice, **settings))

    async def answer(self, cleanup: AsyncExitStack) -> Response:
        if has_several_files(self._form):
            return await self._each_file()
        upload, format = self._form.files[0][1], self._fields.response_format
        if self._fields.stream:
            return await self._stream(upload, cleanup)
        transcript = await self._result(upload)
        quick = len(transcript.words) <= _QUICK_WORDS
        body = self._body(transcript) if quick else await asyncio.to_thread(self._body, transcript)
        return Response(body, media_type=_MEDIA_TYPES.get(format, "application/json"))

    def _body(self, transcript: Transcript) -> bytes:
        format = self._fields.response_format
        if format in ("json", "verbose_json"):
            return encoded(self._as_json(transcript))
        return render(transcript, format).encode()

    def _as_json(self, result: Transcript) -> dict[str, Any]:
        return as_json(result, self._fields, self._options.translate)

    async def _stream(self, upload: Upload, cleanup: AsyncExitStack) -> Response:
        """The status waits for the first text, so that a file which cannot be read still gets its 400."""
        spans: asyncio.Queue[list[Heard] | None] = asyncio.Queue()
        # Split channels are interleaved by sentence, which takes the whole recording.
        progress = spans.put_nowait if self._options.channels == "mix" else None
        work = asyncio.create_task(self._result(upload, progress))
        work.add_done_callback(lambda _: spans.put_nowait(None))
        cleanup.callback(work.cancel)
        first = await spans.get()
        if work.done():
            work.result()

        async def events(heard: list[Heard] | None) -> AsyncIterator[bytes]:
            sent, last = 0, ""
            while heard is not None:
                text = self._model.assemble("", heard, (), self._options).text
                delta = text and gap_between(last, text) + text
                sent, last = sent + len(delta), text or last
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
            yield await asyncio.to_thread(lambda: event(done | self._as_json(transcript)))

        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(events(first), media_type="text/event-stream", headers=headers)


def _delta(text: str, seconds: float) -> bytes:
    return event({"type": "transcript.text.delta", "delta": text, "seconds": round(seconds, 2)})
