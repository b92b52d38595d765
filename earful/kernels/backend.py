"""A device, a precision and the kernels that go with them: all that a model knows of the hardware."""

from dataclasses import dataclass

import numpy as np
import torch

from earful.kernels.casts import FP8
from earful.kernels.linear import Activation, Dense, Linear
from earful.kernels.onednn import PackedLinear, has_bf16
from earful.kernels.suite import TWINS, Kernels

_PRODUCT_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.bfloat16}


@dataclass
class Backend:
    device: torch.device
    precision: str
    onednn: bool = False
    """Whether products run on packed oneDNN weights. All else then stays in float32."""
    kernels: Kernels = TWINS
    """Looked up at each call, so the twins can take over from kernels that fail their check."""

    @property
    def dtype(self) -> torch.dtype:
        """The type of activations."""
        return torch.float32 if self.onednn else _PRODUCT_DTYPES[self.precision]

    @property
    def product_dtype(self) -> torch.dtype:
        """The type of attention's products, and of all others that have no 8-bit form."""
        if self.precision == "int8":
            return torch.bfloat16 if has_bf16() else torch.float32
        return _PRODUCT_DTYPES[self.precision]

    @property
    def operand_dtype(self) -> torch.dtype:
        """The type in which the heavy products, those of the encoder's blocks, take their input."""
        return FP8 if self.precision == "fp8" else self.dtype

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """Without waiting for what is queued on the stream. The array must not change afterwards."""
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)

    def host_twin(self, tensor: torch.Tensor) -> torch.Tensor:
        """Host memory that copies to and from `tensor` without blocking: on the CPU, the tensor itself."""
        if self.device.type == "cpu":
            return tensor
        return torch.zeros(tensor.shape, dtype=tensor.dtype, pin_memory=True)

    def multiply_exactly(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        """x Wᵀ in float32, for tables that are computed while loading."""
        if self.onednn:  # more than twice as fast as the BLAS library on AMD's processors
            return PackedLinear(weight, torch.zeros(len(weight)), "none", torch.float32, torch.float32)(x)
        return x @ weight.T

    def linear(
        self, weight: torch.Tensor, bias: torch.Tensor, activation: Activation, heavy: bool, out_dtype: torch.dtype
    ) -> Linear:
        """A floating-point product from float32 weights."""
        if self.onednn:
            return PackedLinear(weight, bias, activation, self.product_dtype, out_dtype)
        dense = Dense.of(weight, bias, activation, self.operand_dtype if heavy else self.dtype, out_dtype)

        def product(x: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
            return self.kernels.linear(x, dense, residual)

        return product
