"""Running batches on the device, with neighbouring batches overlapped.

Each batch under way has a lane: its own buffers, stream and search, for copying in, searching and
copying out. All lanes share the encoder, which has a stream of its own. `launch` only queues work, so
the host prepares the next batch while the device runs. A search may hand some clips back before
others, and take new ones in their place.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from earful.audio.samples import Samples, copy_as_float
from earful.engine.graphs import GraphStream
from earful.kernels.backend import Backend
from earful.kernels.packing import Packing, build_index, index_size
from earful.kernels.plan import Plan
from earful.models.interface import Network
from earful.models.listening import Run
from earful.search.interface import Work

_COPY_THREADS = 4
_PARALLEL_COPY_SAMPLES = 2_000_000


class _Lane:
    def __init__(self, network: Network, backend: Backend, plan: Plan) -> None:
        # Urgent, or the search's many small kernels would queue behind the next batch's encoder.
        self.stream = GraphStream(backend.device, urgent=True)
        self.samples = torch.zeros(network.geometry.sample_capacity(plan.max_rows), device=backend.device)
        self.index = torch.zeros(index_size(plan.max_rows), dtype=torch.int32, device=backend.device)
        self.host_samples, self.host_index = backend.host_twin(self.samples), backend.host_twin(self.index)
        self.search = network.new_search(plan)
        self.owners: dict[int, Any] = {}
        """Of the search's slots."""


def _encode(network: Network, samples: torch.Tensor, index: torch.Tensor, out: torch.Tensor, rows: int) -> None:
    out[:rows].copy_(network.encode(samples, Packing(index, rows, network.geometry)))


class Runner:
    def __init__(self, network: Network, backend: Backend, plan: Plan) -> None:
        self.plan, self.geometry, self.device = plan, network.geometry, backend.device
        self._resting = deque(_Lane(network, backend, plan) for _ in range(plan.lanes))
        """Those with nothing queued. One that still holds clips is the first."""
        self._running: deque[_Lane] = deque()
        self.capacity = sum(lane.search.room for lane in self._resting)
        """The rows that can be under way at once."""
        self._stream = GraphStream(backend.device)
        # The encoder's graphs read and write these, whichever lane the batch is in.
        lane = self._resting[0]
        self._samples, self._index, self._encoded = map(
            torch.zeros_like, (lane.samples, lane.index, lane.search.encoded)
        )
        encode = partial(_encode, network, self._samples, self._index, self._encoded)
        self._encoders: dict[int, Work] = {rows: partial(encode, rows) for rows in plan.row_sizes}
        self._copiers = ThreadPoolExecutor(_COPY_THREADS, "earful-copy")
        torch.get_device_module(backend.device).synchronize()  # The weights were made on another stream.

    @property
    def running(self) -> int:
        """The lanes that have work queued."""
        return len(self._running)

    @property
    def room(self) -> int:
        """The rows that `launch` can take now."""
        return self._resting[0].search.room if self._resting else 0

    @property
    def is_paused(self) -> bool:
        """Whether clips wait for a `launch`, with or without new ones, to go on."""
        return bool(self._resting and self._resting[0].owners)

    def capture(self, encoder: bool) -> None:
        """Put the search, and the encoder if asked, into graphs: the largest first, whose memory the rest reuse."""
        for rows in reversed(self.plan.row_sizes if encoder else ()):
            with self._stream.current():
                self._index[: index_size(rows)].copy_(torch.from_numpy(build_index([], self.geometry, rows)))
            self._encoders[rows] = self._stream.capture(self._encoders[rows])
        for lane in self._resting:
            lane.search.capture(lane.stream.capture)

    def launch(self, runs: Sequence[Run], owners: Sequence[Any], may_wait: bool = False) -> None:
        """Queue a batch's work. `finish` gives each result back with its owner.

        With `may_wait`, the search may hold the clips until it has the next batch too.
        """
        lane = self._resting[0]
        if runs:
            lane.owners.update(zip(self._begin(lane, runs), owners, strict=True))
        with lane.stream.current():
            lane.search.advance(may_wait)
        self._running.append(self._resting.popleft())

    def finish(self) -> list[tuple[Any, Any]]:
        """Wait for the oldest lane, and return the owners and results of the clips that have ended there."""
        lane = self._running[0]
        with lane.stream.current():
            lane.stream.wait()
            while (found := lane.search.look()) is None:
                lane.search.advance(may_wait=False)
                lane.stream.wait()
        results = [(lane.owners.pop(slot), result) for slot, result in found.items()]
        self._running.popleft()
        (self._resting.appendleft if lane.owners else self._resting.append)(lane)
        return results

    def run(self, runs: Sequence[Run]) -> list[Any]:
        """One batch from start to end, on an idle runner."""
        self.launch(runs, range(len(runs)))
        found = dict(self.finish())
        while self.is_paused:
            self.launch((), ())
            found.update(self.finish())
        return [found[number] for number in range(len(runs))]

    def _begin(self, lane: _Lane, runs: Sequence[Run]) -> Sequence[int]:
        pieces, guides = zip(*runs, strict=True)
        lengths = [len(piece) for piece in pieces]
        rows = self.plan.rows_for(sum(map(self.geometry.cost, lengths)))
        samples, index = slice(sum(lengths)), slice(index_size(rows))
        self._stage(pieces, lane.host_samples.numpy())
        lane.host_index.numpy()[index] = build_index(lengths, self.geometry, rows)
        with lane.stream.current():
            lane.samples[samples].copy_(lane.host_samples[samples], non_blocking=True)
            lane.index[index].copy_(lane.host_index[index], non_blocking=True)
        self._stream.follow(lane.stream)
        with self._stream.current():
            self._samples[samples].copy_(lane.samples[samples])
            self._index[index].copy_(lane.index[index])
            self._encoders[rows]()
            lane.search.encoded[:rows].copy_(self._encoded[:rows])
        lane.stream.follow(self._stream)
        with lane.stream.current():
            return lane.search.begin(Packing(lane.index, rows, self.geometry), lengths, guides)

    def _stage(self, pieces: Sequence[Samples], buffer: np.ndarray) -> None:
        """Put the pieces end to end. One thread copies more slowly than a large GPU transcribes."""
        ends = np.cumsum([len(piece) for piece in pieces]).tolist()

        def copy(first: int, every: int) -> None:
            for piece, end in zip(pieces[first::every], ends[first::every], strict=True):
                copy_as_float(piece, buffer[end - len(piece) : end])

        if ends[-1] < _PARALLEL_COPY_SAMPLES:
            copy(0, 1)
        else:
            list(self._copiers.map(partial(copy, every=_COPY_THREADS), range(_COPY_THREADS)))
