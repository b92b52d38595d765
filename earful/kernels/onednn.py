"""Matrix products and convolutions on the CPU, on weights packed once in oneDNN's layout."""

import platform
from functools import cache
from typing import Literal, NamedTuple

import torch

from earful.kernels.linear import Activation, activate

_AFTER: dict[Activation, tuple[str, list[float], str]] = {
    "none": ("none", [], ""),
    "relu": ("relu", [], ""),
    "gelu": ("gelu", [], "none"),
}
"""The activations that oneDNN applies itself, while the sums are still in registers."""


def fast_precisions() -> list[str]:
    """What oneDNN has tuned products for on this processor, fastest first.

    On ARM it accepts int8 and bfloat16 too, but runs them in its slow reference code.
    """
    if not torch.backends.mkldnn.is_available():
        return []
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return ["fp32"] if torch.ops.mkldnn._is_mkldnn_acl_supported() else []
    return ["int8", "bf16", "fp32"] if has_bf16() else ["int8", "fp32"]


def has_bf16() -> bool:
    """In hardware: older AVX-512 processors only emulate it."""
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


class PackedLinear:
    """A product in float32 or bfloat16."""

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor,
        activation: Activation,
        dtype: torch.dtype,
        out_dtype: torch.dtype,
    ) -> None:
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), 256)
        self._bias, self._activation, self._dtype, self._out_dtype = bias.to(dtype), activation, dtype, out_dtype

    def __call__(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        x = x.to(self._dtype).contiguous()
        fused: Activation = self._activation if residual is None and self._activation in _AFTER else "none"
        y: torch.Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, *_AFTER[fused])
        y = y.to(self._out_dtype) if residual is None else y.to(self._out_dtype).add_(residual)
        return y if fused == self._activation else activate(y, self._activation)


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
        self._packed = torch.ops.onednn.qlinear_prepack(weights.weight, None)
        self._scale, self._bias, self._sums, self._gain, self._shift = weights[1:]
        self._zero_points = torch.zeros(1, dtype=torch.long)
        self._activation, self._overwrite_input = activation, overwrite_input

    def __call__(self, x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        x = torch.addcmul(self._shift, x, self._gain, out=x if self._overwrite_input else None)
        # Made for embedding tables, but just what is wanted, in one pass: each row as unsigned levels
        # (oneDNN has no fast code for signed ones on these weights), followed by its step and its minimum.
        levels, ranges = torch.ops.quantized.embedding_bag_byte_prepack(x).tensor_split([x.shape[1]], 1)
        step, low = ranges.clone(memory_format=torch.contiguous_format).view(torch.float32).split(1, 1)
        y = _multiply(levels.contiguous(), self._packed, self._scale, self._zero_points)
        torch.addcmul(self._bias, y, step, out=y).addcmul_(low, self._sums)
        return activate(y if residual is None else y.add_(residual), self._activation)


def _multiply(
    levels: torch.Tensor, packed: torch.Tensor, scale: torch.Tensor, zero_points: torch.Tensor
) -> torch.Tensor:
    product: torch.Tensor = torch.ops.onednn.qlinear_pointwise.default(
        levels, 1.0, 0, packed, scale, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return product


@cache
def weight_limit() -> int:
    """The largest weight that multiplies exactly: without VNNI, pairs of products saturate at 16 bits."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    levels = torch.full((16, 64), 255, dtype=torch.uint8)
    exact = _multiply(levels, packed, torch.ones(64), torch.zeros(1, dtype=torch.long)) == 64 * 127 * 255
    return 127 if exact.all() else 64


def runs_fused(x: torch.Tensor) -> bool:
    """Whether oneDNN has tuned convolutions for such a tensor here."""
    return x.is_cpu and x.dtype in _convolution_dtypes()


@cache
def _convolution_dtypes() -> list[torch.dtype]:
    return [torch.float32] * ("int8" in fast_precisions()) + [torch.bfloat16] * ("bf16" in fast_precisions())


def fused_convolution(
    image: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    residual: torch.Tensor | None,
    activation: Activation,
    *shape: object,
) -> torch.Tensor:
    """`shape` is the padding, stride, dilation and groups."""
    operations, after = torch.ops.mkldnn, _AFTER[activation]
    if residual is None:
        y: torch.Tensor = operations._convolution_pointwise.default(image, weight, bias, *shape, *after)
    else:
        bias = bias.to(image.dtype)
        y = operations._convolution_pointwise_.binary(residual, image, weight, bias, *shape, "add", None, *after)
    return y


def plain_product(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, after: Literal["none", "sigmoid"] = "none"
) -> torch.Tensor:
    """On weights that are used once. `after` is taken of the float32 sums, before they are rounded."""
    y: torch.Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, after, [], "")
    return y
