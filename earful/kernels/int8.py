"""Products in 8 bits on the CPU."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from earful.kernels.linear import Activation, activate

_Product = Callable[[torch.Tensor], torch.Tensor]
"""From unsigned levels to float32."""
_AS_FLOATS: tuple[object, ...] = (1.0, 0, torch.float32, "none", [], "")


class Int8Weights(NamedTuple):
    """A product made ready for 8 bits: y = (x * gain + shift) (weight * scale)ᵀ + bias."""

    weight: torch.Tensor  # [outputs, inputs], int8
    scale: torch.Tensor  # [outputs]
    bias: torch.Tensor  # [outputs]
    sums: torch.Tensor  # [outputs]: each row of weight * scale, summed
    gain: torch.Tensor  # [inputs]
    shift: torch.Tensor  # [inputs]


def quantize(weight: torch.Tensor, bias: torch.Tensor, sample: torch.Tensor | None) -> Int8Weights:
    """Round a product's weights, first evening out the channels of a `sample` of its inputs.

    A few channels are far larger than the rest, and would leave those no precision under one scale
    per frame. So each channel's mean moves into the bias and half its range into the weights
    (SmoothQuant, arXiv 2211.10438). Nothing is ever clipped, however unlike the sample an input is.
    """
    gain, mean = torch.ones(weight.shape[1]), torch.zeros(weight.shape[1])
    if sample is not None:
        mean, spread = sample.mean(0), sample.std(0)
        spread += spread.median()  # A channel that is quiet in the sample may not be in use.
        gain = (weight.square().mean(0).sqrt().clamp_min(1e-8) / spread.clamp_min(1e-8)).sqrt()
        bias, weight = bias + weight @ mean, weight / gain
    scale = weight.abs().amax(1).clamp_min(1e-20) / weight_limit()
    rounded = (weight / scale[:, None]).round_()
    return Int8Weights(rounded.to(torch.int8), scale, bias, rounded.sum(1) * scale, gain, -mean * gain)


class Int8Linear:
    """A product in 8 bits, with a range for each frame. Its sums are exact, so batching changes nothing."""

    def __init__(self, weights: Int8Weights, activation: Activation, overwrite_input: bool) -> None:
        has_only_avx2 = weight_limit() < 127 and torch.backends.cpu.get_cpu_capability() != "AVX512"
        form = _as_convolution if has_only_avx2 else _as_matrix
        self._multiply = form(weights.weight, weights.scale)
        self._bias, self._sums, self._gain, self._shift = weights[2:]
        self._activation, self._overwrite_input = activation, overwrite_input

    def __call__(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        x = torch.addcmul(self._shift, x, self._gain, out=x if self._overwrite_input else None)
        # Made for embedding tables, but just what is wanted, in one pass: each row as unsigned levels
        # (oneDNN has no fast code for signed ones on these weights), followed by its step and its minimum.
        levels, ranges = torch.ops.quantized.embedding_bag_byte_prepack(x).tensor_split([x.shape[1]], 1)
        step, low = ranges.clone(memory_format=torch.contiguous_format).view(torch.float32).split(1, 1)
        y = self._multiply(levels.contiguous())
        torch.addcmul(self._bias, y, step, out=y).addcmul_(low, self._sums)
        return activate(y if residual is None else y.add_(residual), self._activation)


def _as_matrix(weight: torch.Tensor, scale: torch.Tensor) -> _Product:
    packed, zero = torch.ops.onednn.qlinear_prepack(weight, None), torch.zeros(1, dtype=torch.long)
    return lambda x: torch.ops.onednn.qlinear_pointwise.default(x, 1.0, 0, packed, scale, zero, None, *_AS_FLOATS)


def _as_convolution(weight: torch.Tensor, scale: torch.Tensor) -> _Product:
    """With only AVX2, oneDNN's product packs its weights again at each call, and its convolution does not.

    With AVX-512 it is the convolution that does so, for some numbers of rows, and is then a hundred times slower.
    """
    shape, zero = ([1, 1], [0, 0], [1, 1], 1), torch.zeros(1, dtype=torch.long)
    packed = torch.ops.onednn.qconv_prepack(
        weight[..., None, None], scale, 1.0, 0, *shape, [1, weight.shape[1], 1, 256]
    )
    convolve = torch.ops.onednn.qconv_pointwise.default

    def product(x: torch.Tensor) -> torch.Tensor:
        image = x[None, None].permute(0, 3, 1, 2)
        y: torch.Tensor = convolve(image, 1.0, 0, packed, scale, zero, None, *shape, *_AS_FLOATS)
        return y[0, :, 0].T

    return product


@cache
def weight_limit() -> int:
    """The largest weight that multiplies exactly: without VNNI, pairs of products saturate at 16 bits."""
    multiply = _as_matrix(torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64))
    return 127 if (multiply(torch.full((16, 64), 255, dtype=torch.uint8)) == 64 * 127 * 255).all() else 64
