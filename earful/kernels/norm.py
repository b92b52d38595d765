"""Layer normalisation."""

import torch
import torch.nn.functional as F

from earful.kernels.casts import cast
from earful.kernels.linear import Activation, activate

EPSILON = 1e-5


def layer_norm(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, out_dtype: torch.dtype, activation: Activation = "none"
) -> torch.Tensor:
    return cast(activate(F.layer_norm(x.float(), weight.shape, weight, bias, EPSILON), activation), out_dtype)
