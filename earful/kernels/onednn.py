"""Matrix products and convolutions on the CPU, on weights packed once in oneDNN's layout."""

import platform
from functools import cache
from typing import Literal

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
