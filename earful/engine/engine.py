"""The library's entry point."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, Self, cast, overload

from earful.audio.sources import Source, is_one_source
from earful.engine.feed import Feed
from earful.engine.worker import Worker
from earful.engine.workers import Workers
from earful.models.catalog import Choice
from earful.models.interface import Model
from earful.options import CallOptions, EngineOptions, Task
from earful.results import Embedding, Transcript


class Engine:
    """A speech model and a speaker model on a device. Any number of threads may call it, and share its batches.

    The settings are those of `EngineOptions`. Raises `SetupError` if one of them cannot be used.

    The model for `task` loads now, and the other when it is first wanted. By default that is the speech
    model, unless only a speaker model is named.
    """

    def __init__(
        self, model: str | os.PathLike[str] | None = None, *, task: Task | None = None, **settings: Any
    ) -> None:
        self._options = EngineOptions.parse(settings if model is None else settings | {"model": model})
        self._workers = Workers(self._options)
        task = task or ("embed" if model is None and self._options.speaker_model else "transcribe")
        self._backend = self.parts(task)[1].backend

    @property
    def device(self) -> str:
        return str(self._backend.device)

    @property
    def precision(self) -> str:
        """Of the model that loaded first."""
        return self._backend.precision

    @overload
    def transcribe(self, sources: Source, **settings: Any) -> Transcript: ...

    @overload
    def transcribe(self, sources: Iterable[Source], **settings: Any) -> list[Transcript]: ...

    def transcribe(self, sources: Source | Iterable[Source], **settings: Any) -> Transcript | list[Transcript]:
        """Transcribe paths, files' bytes, 16 kHz arrays or (array, rate) pairs: a list in order.

        One source gives one result. The settings of `CallOptions` may be given for this call.
        A source that cannot be transcribed has the cause in its result's `error`.
        """
        transcripts = list(self.transcribe_iter(sources, **settings))
        return transcripts[0] if is_one_source(sources) else transcripts

    def transcribe_iter(self, sources: Source | Iterable[Source], **settings: Any) -> Iterator[Transcript]:
        """Yield the results in order as they are ready, reading `sources` only a few batches ahead."""
        return Feed[Transcript](*self.parts("transcribe", **settings)).run(_listed(sources))

    @overload
    def embed(self, sources: Source, **settings: Any) -> Embedding: ...

    @overload
    def embed(self, sources: Iterable[Source], **settings: Any) -> list[Embedding]: ...

    def embed(self, sources: Source | Iterable[Source], **settings: Any) -> Embedding | list[Embedding]:
        """A speaker embedding for each source. It is called like `transcribe`."""
        embeddings = list(self.embed_iter(sources, **settings))
        return embeddings[0] if is_one_source(sources) else embeddings

    def embed_iter(self, sources: Source | Iterable[Source], **settings: Any) -> Iterator[Embedding]:
        return Feed[Embedding](*self.parts("embed", **{"channels": "mix"} | settings)).run(_listed(sources))

    def parts(self, task: Task, **settings: Any) -> tuple[Model[Any], Worker, CallOptions]:
        """What a call or a live stream with these settings runs on."""
        options, choice = self._options.for_call(settings), Choice.of(self._options, task)
        model = choice.open()
        model.check(options)
        return model, self._workers.get(choice), options

    def close(self) -> None:
        """Release the models now, without waiting for the engine to be garbage-collected."""
        self._workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _listed(sources: Source | Iterable[Source]) -> Iterable[Source]:
    return cast(Iterable[Source], [sources] if is_one_source(sources) else sources)
