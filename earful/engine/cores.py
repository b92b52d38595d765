"""Sharing the processor's cores among the batches that run on it at once.

Two cores on a batch each are a third faster than two on one batch, which hand every activation from
one's cache to the other's and wait for each other at every operation. A lone batch gets all cores.
"""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

_MAX_RUNNERS = 4
"""More would mostly wait for Python's interpreter lock."""

_SOFT_PAUSE = 1


@cache
def core_share(cores: int | None) -> "CoreShare":
    """One for all of a process's models."""
    return CoreShare(cores)


class CoreShare:
    def __init__(self, cores: int | None) -> None:
        self._cores = cores or torch.get_num_threads()
        # OpenMP's limit is per thread, whereas torch.set_num_threads would reach the caller's threads too.
        self._openmp = ThreadpoolController().select(user_api="openmp").lib_controllers
        self.runners = min(self._cores, _MAX_RUNNERS) if self._openmp else 1
        self._busy: set[int] = set()

    def sharing(self, _name: str, operation: Callable[..., Any]) -> Callable[..., Any]:
        """The same operation, run on the calling thread's share of the cores as it then is."""

        def run(*arguments: Any) -> Any:
            self.claim()
            return operation(*arguments)

        return run

    def claim(self) -> None:
        self._busy.add(threading.get_ident())
        share = max(self._cores // len(self._busy), 1)
        if torch.get_num_threads() != share:
            self._disband()
            for library in self._openmp:
                library.set_num_threads(share)

    def release(self) -> None:
        self._busy.discard(threading.get_ident())
        self._disband()

    def _disband(self) -> None:
        """End this thread's OpenMP team. With more threads than cores, idle or not, GNU's stop spinning."""
        for library in self._openmp:
            if library.prefix == "libgomp" and hasattr(library.dynlib, "omp_pause_resource_all"):
                library.dynlib.omp_pause_resource_all(_SOFT_PAUSE)
