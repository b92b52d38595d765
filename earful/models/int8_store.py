"""A model's 8-bit weights: made on first use, then kept in the user's cache folder."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from earful.kernels.int8 import Int8Linear, Int8Weights, quantize, weight_limit
from earful.kernels.linear import Activation, Linear
from earful.machine import cache_folder, return_freed_memory, written_whole

log = logging.getLogger(__name__)

_RECIPE = 2
"""Raise this with any change to what the stored weights hold, so that old files are not read."""


class Int8Store:
    def __init__(self, files: Sequence[Path]) -> None:
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        identity = (_RECIPE, weight_limit(), stamps)
        self._path = cache_folder() / f"int8-{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}.safetensors"
        self._made: dict[str, torch.Tensor] = {}
        self._file: safe_open | None = None
        try:
            self._file = safe_open(self._path, "pt", backend="pread")
        except (OSError, SafetensorError):
            log.info("Converting the model to int8, which is done once.")
        self.needs_calibration = self._file is None
        """If so, run the network on speech once and call `save`."""

    def linear(
        self, layer: str, read: Callable[[], tuple[torch.Tensor, torch.Tensor]], activation: Activation, heavy: bool
    ) -> Linear:
        names = [f"{layer}.{field}" for field in Int8Weights._fields]
        if self._file is not None:
            return Int8Linear(Int8Weights(*map(self._file.get_tensor, names)), activation, heavy)

        def make(sample: torch.Tensor | None) -> Linear:
            weights = quantize(*read(), sample)
            self._made.update(zip(names, weights, strict=True))
            return_freed_memory()
            return Int8Linear(weights, activation, heavy)

        return _MadeOnFirstCall(make) if heavy else make(None)

    def save(self) -> None:
        try:
            with written_whole(self._path) as scratch:
                save_file(self._made, scratch)
        except (OSError, SafetensorError) as error:
            log.warning("Cannot keep the int8 model (%s), so each start converts it. Set EARFUL_CACHE.", error)
        self._made.clear()
        self.needs_calibration = False


class _MadeOnFirstCall:
    """Calibrating layer by layer as the speech passes through keeps one float32 matrix in memory, not all."""

    def __init__(self, make: Callable[[torch.Tensor], Linear]) -> None:
        self._make = make
        self._linear: Linear | None = None

    def __call__(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        self._linear = self._linear or self._make(x)
        return self._linear(x, residual)
