"""Answering one request to /v1/audio/embeddings."""

from typing import Any

from starlette.responses import Response

from app.http.answers import encoded
from app.http.audio_request import AudioRequest
from app.http.fields import EmbeddingFields, has_several_files
from app.http.uploads import Form
from app.offer import public_name
from app.service import Service
from earful.results import Embedding


async def answer_embeddings(service: Service, form: Form) -> Response:
    fields = EmbeddingFields.of(form)
    choice = await service.offer.speaker_model(fields.model)
    options = service.offer.checked_options(choice, **fields.model_dump(exclude={"model"}, exclude_none=True))
    return await _Embedding(service, form, choice, options).answer()


class _Embedding(AudioRequest[Embedding]):
    async def answer(self) -> Response:
        if has_several_files(self._form):
            return await self._each_file()
        result = await self._result(self._form.files[0][1])
        return Response(encoded(self._as_json(result)), media_type="application/json")

    def _as_json(self, result: Embedding) -> dict[str, Any]:
        fields = {name: value for name, value in result.as_dict().items() if name not in ("id", "error") and value}
        return {"model": public_name(self._choice)} | fields
