"""Turning a checkpoint's tensors into layers in a backend's precision."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from earful.kernels.backend import Backend
from earful.kernels.casts import FP8, FP8_MAX
from earful.kernels.linear import Activation, Linear
from earful.models.checkpoint import Checkpoint
from earful.models.int8_store import Int8Store

BATCH_NORM_EPSILON = 1e-5
_ROWS_AT_ONCE = 384

Weights = tuple[torch.Tensor, torch.Tensor]
"""A matrix [outputs, inputs] and its bias."""


class Loader:
    def __init__(self, files: Sequence[Path], backend: Backend) -> None:
        self.backend, self._checkpoint = backend, Checkpoint(files)
        self.int8 = Int8Store(files) if backend.precision == "int8" else None

    def has(self, name: str) -> bool:
        return name in self._checkpoint.names

    def tensor(self, name: str) -> torch.Tensor:
        """A tensor of the checkpoint, in float32 on the device."""
        return self._checkpoint[name].to(self.backend.device).float()

    def weights(self, layer: str, gain: float = 1.0, flat: bool = True) -> Weights:
        """A layer's weight and bias, times `gain`. A layer without a bias gets zeros."""
        weight = self.tensor(f"{layer}.weight")
        weight = weight.flatten(1) if flat else weight
        bias = self.tensor(f"{layer}.bias") if self.has(f"{layer}.bias") else weight.new_zeros(len(weight))
        return (weight, bias) if gain == 1 else (weight * gain, bias * gain)

    def batch_norm(self, layer: str) -> tuple[torch.Tensor, torch.Tensor]:
        """What it multiplies each channel by, and then adds."""
        gain = self.tensor(f"{layer}.weight") / (self.tensor(f"{layer}.running_var") + BATCH_NORM_EPSILON).sqrt()
        return gain, self.tensor(f"{layer}.bias") - gain * self.tensor(f"{layer}.running_mean")

    def by_rows(self, work: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
        """For `work` that treats rows apart. A CPU takes a few at a time, so that wide results stay in its cache."""
        int8 = self.int8

        def in_turns(x: torch.Tensor) -> torch.Tensor:
            # A product is calibrated by its first call, which must see every row: Whisper's padding has other outliers.
            is_whole = not x.is_cpu or (int8 and int8.needs_calibration)
            return work(x) if is_whole else torch.cat([work(rows) for rows in x.split(_ROWS_AT_ONCE)])

        return in_turns

    def norm(
        self, layer: str, out_dtype: torch.dtype, gain: float = 1.0, activation: Activation = "none"
    ) -> Callable[[torch.Tensor], torch.Tensor]:
        weight, bias = self.tensor(f"{layer}.weight") * gain, self.tensor(f"{layer}.bias") * gain
        backend = self.backend
        return lambda x: backend.kernels.layer_norm(x, weight, bias, out_dtype, activation)

    def linear(
        self,
        layer: str,
        read: Callable[[], Weights] | None = None,
        *,
        activation: Activation = "none",
        heavy: bool = False,
        out_dtype: torch.dtype | None = None,
    ) -> Linear:
        """A product on the layer's weights, or on those that `read` derives, if they are needed at all.

        Heavy products are those that FP8 covers and that int8 calibrates. They run once per batch,
        and may overwrite their input.
        """
        read = read or (lambda: self.weights(layer))
        if self.int8:
            return self.int8.linear(layer, read, activation, heavy)
        return self.backend.linear(*read(), activation, heavy, out_dtype or self.backend.dtype)

    def normed_linear(
        self,
        norm_layer: str,
        layer: str,
        read: Callable[[], Weights] | None = None,
        *,
        activation: Activation = "none",
        heavy: bool = True,
        out_dtype: torch.dtype | None = None,
    ) -> Callable[[torch.Tensor], torch.Tensor]:
        """A layer norm and the product that it feeds."""
        gain, operand = 1.0, self.backend.operand_dtype if heavy else self.backend.dtype
        if operand == FP8:
            # A norm's output has a hard bound, so one fixed gain fills FP8's range and never overflows it.
            weight, bias = self.tensor(f"{norm_layer}.weight"), self.tensor(f"{norm_layer}.bias")
            gain = FP8_MAX / float((weight.abs() * len(weight) ** 0.5 + bias.abs()).max())

        def read_with_gain() -> Weights:
            weight, bias = read() if read else self.weights(layer)
            return weight if gain == 1 else weight / gain, bias

        norm = self.norm(norm_layer, operand, gain)
        linear = self.linear(layer, read_with_gain, activation=activation, heavy=heavy, out_dtype=out_dtype)
        return lambda x: linear(norm(x))
