"""A process's models, each loaded when it is first wanted."""

import threading
from typing import TYPE_CHECKING

from earful.engine.scheduler import BatchObserver
from earful.errors import EarfulError
from earful.models.catalog import Choice
from earful.options import EngineOptions

if TYPE_CHECKING:
    from earful.engine.worker import Worker


class Workers:
    def __init__(self, options: EngineOptions, observer: BatchObserver | None = None) -> None:
        self._options, self._observer = options, observer
        self._loaded: dict[Choice, Worker] = {}
        self._loading, self._is_closed = threading.Lock(), False

    def has(self, choice: Choice) -> bool:
        return choice in self._loaded

    def get(self, choice: Choice) -> "Worker":
        """Callers of the models that are there never wait for one that is loading."""
        if choice not in self._loaded:
            with self._loading:
                if self._is_closed:
                    raise EarfulError("The engine is closed.")
                if choice not in self._loaded:
                    from earful.engine.worker import Worker  # Only the process that runs a model needs torch.

                    self._loaded[choice] = Worker(choice.open(), choice.options_of(self._options), self._observer)
        return self._loaded[choice]

    def close(self) -> None:
        with self._loading:
            self._is_closed = True
            for worker in self._loaded.values():
                worker.close()
