"""The library's entry point."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, Self, cast, overload

from earful.audio.sources import Source, is_one_source
from earful.engine.feed import Feed
from earful.engine.worker import Worker
from earful.models.catalog import open_model
from earful.models.interface import Model
from earful.options import EngineOptions, TranscribeOptions
from earful.results import Transcript


class Engine:
    """A model on a device. Any number of threads may call it, and their audio shares batches.

    The settings are those of `EngineOptions`. Raises `SetupError` if one of them cannot be used.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._options = options = EngineOptions.parse(settings if model is None else settings | {"model": model})
        self._model = open_model(options.model)
        self._model.languages.script(options.language)
        self._worker = Worker(self._model, options)

    @property
    def device(self) -> str:
        return str(self._worker.backend.device)

    @property
    def precision(self) -> str:
        return self._worker.backend.precision

    @overload
    def transcribe(self, sources: Source, **settings: Any) -> Transcript: ...

    @overload
    def transcribe(self, sources: Iterable[Source], **settings: Any) -> list[Transcript]: ...

    def transcribe(self, sources: Source | Iterable[Source], **settings: Any) -> Transcript | list[Transcript]:
        """Transcribe paths, files' bytes, 16 kHz arrays or (array, rate) pairs: a list in order.

        One source gives one result. `language`, `channels` and `max_hours` may be set for this call.
        A source that cannot be transcribed has the cause in its result's `error`.
        """
        transcripts = list(self.transcribe_iter(sources, **settings))
        return transcripts[0] if is_one_source(sources) else transcripts

    def transcribe_iter(self, sources: Source | Iterable[Source], **settings: Any) -> Iterator[Transcript]:
        """Yield the results in order as they are ready, reading `sources` only a few batches ahead."""
        listed = cast(Iterable[Source], [sources] if is_one_source(sources) else sources)
        return Feed(*self.parts(**settings)).run(listed)

    def parts(self, **settings: Any) -> tuple[Model, Worker, TranscribeOptions]:
        """What a call or a live stream with these settings runs on."""
        options = self._options.for_call(settings) if settings else self._options
        self._model.languages.script(options.language)
        return self._model, self._worker, options

    def close(self) -> None:
        """Release the model now, without waiting for the engine to be garbage-collected."""
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
