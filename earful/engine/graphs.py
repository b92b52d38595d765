"""CUDA graphs: all capturing happens here, at start-up."""

from typing import Any

import torch

from earful.search.interface import Work


class GraphStream:
    """A stream and the graphs that run on it. They run one at a time, so they share one memory pool.

    On the CPU the stream is PyTorch's do-nothing stand-in, so the pipeline is the same code there.
    """

    def __init__(self, device: torch.device, urgent: bool = False) -> None:
        self._module: Any = torch.get_device_module(device)
        self._stream = self._module.Stream(priority=-1 if urgent else 0)
        self._done = self._module.Event()
        self._pool: Any = None

    def current(self) -> Any:
        """A context in which work is queued on this stream."""
        return self._module.stream(self._stream)

    def follow(self, other: "GraphStream") -> None:
        """Hold later work back until all that is now queued on `other` has run."""
        self._stream.wait_stream(other._stream)

    def wait(self) -> None:
        """Block the host until all that is queued has run."""
        self._done.record(self._stream)
        self._done.synchronize()

    def capture(self, work: Work) -> Work:
        """Record `work`, which must leave its results in buffers that outlive the graph."""
        graph = torch.cuda.CUDAGraph()
        with self.current():
            work()  # Compiling a kernel or planning a transform is not allowed during a capture.
            self.wait()
            # Not `torch.cuda.graph`, which collects garbage and empties the allocator's cache each
            # time. Thread-local, so that another thread's CUDA calls neither fail nor spoil it.
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        self._pool = graph.pool()
        return graph.replay
