"""The operations as one set, and the check of one set against another."""

import dataclasses
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import torch

from earful.kernels.casts import FP8


@dataclasses.dataclass(frozen=True)
class Kernels:
    """One implementation of each operation; the twins' docstrings say what they do."""

    log_mel: Callable[..., torch.Tensor]
    waveform_features: Callable[..., torch.Tensor]
    subsample: Callable[..., torch.Tensor]
    linear: Callable[..., torch.Tensor]
    layer_norm: Callable[..., torch.Tensor]
    attend: Callable[..., torch.Tensor]
    attend_plain: Callable[..., torch.Tensor]
    attend_cache: Callable[..., torch.Tensor]
    depthwise_conv: Callable[..., torch.Tensor]
    convolve: Callable[..., torch.Tensor]
    gate_by_context: Callable[..., None]
    pool_statistics: Callable[..., torch.Tensor]
    lstm_cell: Callable[..., None]
    advance: Callable[..., None]

    def wrapped(self, wrap: Callable[[str, Callable[..., Any]], Callable[..., Any]]) -> "Kernels":
        return Kernels(**{name: wrap(name, operation) for name, operation in vars(self).items()})


_MODULES = (
    "spectrum waveform subsampling linear norm attention plain_attention "
    "convolution dense_convolution pooling transducer"
).split()


def _collect(suffix: str) -> Kernels:
    modules = [vars(import_module(f"earful.kernels.{module}{suffix}")) for module in _MODULES]
    names = [field.name for field in dataclasses.fields(Kernels)]
    return Kernels(**{name: module[name] for module in modules for name in names if name in module})


TWINS = _collect("")


def triton_kernels() -> Kernels:
    """Imported on demand: Triton is slow to import, and many systems have none."""
    return _collect("_triton")


class KernelMismatchError(RuntimeError):
    """A kernel's result is not its twin's."""


def checking(name: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """The same kernel, compared with its twin the first time it meets arguments of a shape."""
    twin, seen = getattr(TWINS, name), set()

    def run(*arguments: Any) -> Any:
        shapes = tuple((tensor.shape, tensor.dtype) for tensor in _tensors(arguments))
        if shapes in seen:
            return kernel(*arguments)
        seen.add(shapes)
        copies = _copy(arguments)
        result, expected = kernel(*arguments), twin(*copies)
        # An operation that returns nothing has written to its arguments.
        pairs = zip(_tensors(arguments), _tensors(copies), strict=True) if result is None else [(result, expected)]
        if not all(_agree(*pair) for pair in pairs):
            raise KernelMismatchError(f"the {name} kernel does not agree with its PyTorch twin")
        return result

    return run


def _agree(result: torch.Tensor, expected: torch.Tensor) -> bool:
    if not result.is_floating_point():
        return torch.equal(result, expected)
    tolerance = 0.1 if result.dtype == FP8 else 0.03
    result, expected = (tensor.float().reshape(len(tensor), -1) for tensor in (result, expected))
    # Row by row, since a fault at the edge of a clip spoils few rows.
    sizes = expected.norm(dim=1)
    return bool(((result - expected).norm(dim=1) <= tolerance * (sizes + sizes.mean())).all())


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _tensors(item)


def _copy(value: Any) -> Any:
    """In float32, so that the twin's own rounding is not held against the kernel."""
    if isinstance(value, torch.Tensor):
        return value.to(torch.float32 if value.is_floating_point() else value.dtype, copy=True)
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_copy, value))
    return value
