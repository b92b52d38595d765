"""What the audio endpoints share: one file or several, each to its result."""

import asyncio
import uuid
from abc import ABC, abstractmethod
from typing import Any, Generic

from starlette.responses import Response

from app.http.answers import encoded
from app.http.uploads import Form
from app.recordings import Progress
from app.refusal import Refusal
from app.service import Service
from earful.audio.sources import Upload
from earful.errors import AudioError, TooLongError
from earful.models.catalog import Choice
from earful.models.interface import Result
from earful.options import CallOptions


class AudioRequest(ABC, Generic[Result]):
    def __init__(self, service: Service, form: Form, choice: Choice, options: CallOptions) -> None:
        self._service, self._form, self._choice, self._options = service, form, choice, options
        self._caller = uuid.uuid4().int

    @abstractmethod
    def _as_json(self, result: Result) -> dict[str, Any]: ...

    async def _result(self, upload: Upload, progress: Progress | None = None) -> Result:
        name, recordings = upload.name or "file", self._service.recordings
        try:
            result: Result = await recordings.result(self._choice, upload, self._options, self._caller, progress)
        except AudioError as error:
            code = "audio_too_long" if isinstance(error, TooLongError) else "invalid_audio"
            raise Refusal(code, f"{name}: {error}", "file") from None
        self._service.metrics.audio_seconds.inc(result.duration)
        if result.error:
            raise Refusal("invalid_audio", f"{name}: {result.error}", "file")
        return result

    async def _each_file(self) -> Response:
        """Small files of silence could hold years of audio, so the limit on length is for them all together."""
        uploads = enumerate(upload for _, upload in self._form.files)
        answers, hours_left = [b""] * len(self._form.files), self._options.max_hours

        async def work() -> None:
            nonlocal hours_left
            for number, upload in uploads:
                try:
                    if hours_left <= 0:
                        message = f"{upload.name}: the request's other files fill the limit of hours; send it again."
                        raise Refusal("audio_too_long", message, "file")
                    result = await self._result(upload)
                    hours_left -= result.duration / 3600
                    answer = await asyncio.to_thread(self._as_json, result) | {"error": None}
                except Refusal as refusal:
                    self._service.metrics.errors.labels(refusal.code).inc()
                    answer = refusal.body
                answers[number] = encoded({"filename": upload.name} | answer)

        async with asyncio.TaskGroup() as group:
            for _ in range(min(self._service.sizing.files_at_once, len(answers))):
                group.create_task(work())
        return Response(b'{"results":[' + b",".join(answers) + b"]}", media_type="application/json")
