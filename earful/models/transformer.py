"""The Transformer layers that Whisper and wav2vec2 are made of, on packed rows."""

from typing import NamedTuple

import torch

from earful.kernels.packing import Packing
from earful.models.loader import Loader, Weights


class BlockNames(NamedTuple):
    """In the checkpoint. Each norm is the one whose output the part after it reads."""

    attention_norm: str
    attention: str
    feed_norm: str
    expand: str
    reduce: str


def projections(load: Loader, attention: str, parts: str, heads: int) -> Weights:
    """Those of q, k and v that `parts` names, as one product. The queries come out scaled."""
    found = [load.weights(f"{attention}.{part}_proj") for part in parts]
    gains = [(len(bias) // heads) ** -0.5 if part == "q" else 1.0 for part, (_, bias) in zip(parts, found, strict=True)]
    weight, bias = (
        torch.cat([each * gain for each, gain in zip(kind, gains, strict=True)]) for kind in zip(*found, strict=True)
    )
    return weight, bias


class Block:
    """With `norms_residual` it is the original form, in which the next part's input is also its residual."""

    def __init__(self, load: Loader, names: BlockNames, heads: int, norms_residual: bool = False) -> None:
        self._backend, self._heads, operand = load.backend, heads, load.backend.operand_dtype
        self._qkv = load.normed_linear(
            names.attention_norm, f"{names.attention}.qkv", lambda: projections(load, names.attention, "qkv", heads)
        )
        self._project = load.linear(f"{names.attention}.out_proj", heavy=True)
        expand = load.normed_linear(names.feed_norm, names.expand, activation="gelu", out_dtype=operand)
        reduce = load.linear(names.reduce, heavy=True)
        self._around_attention, around_feed = (
            load.norm(norm, load.backend.dtype) if norms_residual else lambda x: x
            for norm in (names.attention_norm, names.feed_norm)
        )
        self._feed_forward = load.by_rows(lambda x: reduce(expand(x), residual=around_feed(x)))

    def __call__(self, x: torch.Tensor, packing: Packing) -> torch.Tensor:
        backend = self._backend
        mixed = backend.kernels.attend_plain(
            self._qkv(x), self._heads, packing, backend.product_dtype, backend.operand_dtype
        )
        return self._feed_forward(self._project(mixed, residual=self._around_attention(x)))
