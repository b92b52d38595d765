"""Activations for other kernels to end in."""

import triton
import triton.language as tl

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def gate(value, logit):
    """value * sigmoid(logit). By way of tanh it takes one special-function instruction, not two."""
    if _INTERPRETED:
        return value * tl.sigmoid(logit)
    else:
        tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [0.5 * logit], tl.float32, True, 1)
        return tl.fma(0.5 * value, tanh, 0.5 * value)


@triton.jit
def silu(x):
    return gate(x, x)


@triton.jit
def gelu(x):
    """The tanh form, which is within 0.0005 of the exact one: less than 16 bits can tell at that size."""
    return gate(x, x * (1.5957691216 + 0.0713548163 * x * x))


@triton.jit
def activate(y, ACTIVATION: tl.constexpr):
    """Those that keep the shape."""
    if ACTIVATION == "relu":
        y = tl.maximum(y, 0.0)
    if ACTIVATION == "silu":
        y = silu(y)
    if ACTIVATION == "gelu":
        y = gelu(y)
    return y
