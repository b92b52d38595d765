"""Whisper's decoder, on rows that each name a line of a static cache and a position in it.

A slot holds one clip's audio, and has a line for each of its hypotheses.
"""

from collections.abc import Iterator
from functools import partial

import torch

from earful.kernels.backend import Backend
from earful.models.loader import Loader, Weights
from earful.models.transformer import projections
from earful.models.whisper.config import WINDOW_ROWS, Config


class BlockWeights:
    def __init__(self, config: Config, load: Loader, name: str) -> None:
        own, audio = f"{name}.self_attn", f"{name}.encoder_attn"
        normed, read = partial(load.normed_linear, heavy=False), partial(projections, load, heads=config.heads)
        self.qkv = normed(f"{own}_layer_norm", f"{own}.qkv", partial(read, own, "qkv"))
        self.project_own = load.linear(f"{own}.out_proj")
        self.query = normed(f"{audio}_layer_norm", f"{audio}.q_proj", partial(read, audio, "q"))
        self.keys_and_values = load.linear(f"{audio}.kv", partial(read, audio, "kv"))
        self.project_audio = load.linear(f"{audio}.out_proj")
        self.expand = normed(f"{name}.final_layer_norm", f"{name}.fc1", activation="gelu")
        self.reduce = load.linear(f"{name}.fc2")


class DecoderWeights:
    def __init__(self, config: Config, load: Loader) -> None:
        name = "model.decoder"

        def read_head() -> Weights:
            return load.weights("proj_out" if load.has("proj_out.weight") else f"{name}.embed_tokens")

        self.tokens = load.tensor(f"{name}.embed_tokens.weight").to(load.backend.product_dtype)
        self.positions = load.tensor(f"{name}.embed_positions.weight").to(load.backend.dtype)
        self.blocks = [BlockWeights(config, load, f"{name}.layers.{number}") for number in range(config.decoder_blocks)]
        self.head = load.normed_linear(
            f"{name}.layer_norm", "proj_out", read_head, out_dtype=torch.float32, heavy=False
        )


class _Cache:
    """One block's."""

    def __init__(self, config: Config, backend: Backend, slots: int, beam: int, aligning: tuple[int, ...]) -> None:
        def unwritten(*shape: int, dtype: torch.dtype) -> torch.Tensor:
            """On a CPU, what no clip has reached takes no memory."""
            return (torch.empty if backend.device.type == "cpu" else torch.zeros)(
                shape, dtype=dtype, device=backend.device
            )

        heads, size = config.heads, config.width // config.heads
        self.own = unwritten(slots * beam + 1, 2, heads, config.positions, size, dtype=backend.dtype)
        self.audio = unwritten(slots + 1, 2, heads, WINDOW_ROWS, size, dtype=backend.product_dtype)
        self.audio[slots, :, :, 0] = 0
        self.aligning = torch.tensor(aligning, dtype=torch.long, device=backend.device)
        self.queries = unwritten(slots * beam + 1, config.positions, len(aligning), size, dtype=backend.dtype)


def slot_bytes(config: Config, backend: Backend, beam: int) -> int:
    rows = beam * config.positions * backend.dtype.itemsize + WINDOW_ROWS * backend.product_dtype.itemsize
    return 2 * config.decoder_blocks * config.width * rows


class CachedDecoder:
    def __init__(self, config: Config, weights: DecoderWeights, backend: Backend, slots: int, beam: int) -> None:
        self._weights, self._backend, self._heads, self._beam = weights, backend, config.heads, beam
        self.slots, self.positions = slots, config.positions
        self._caches = [_Cache(config, backend, slots, beam, aligning) for aligning in config.aligning_heads]
        lines = torch.arange(slots * beam + 1, device=backend.device)
        self._lineage = lines[:, None].repeat(1, config.positions) if beam > 1 else None

    def remember(self, encoded: torch.Tensor, slots: torch.Tensor) -> None:
        for block, cache in zip(self._weights.blocks, self._caches, strict=True):
            both = block.keys_and_values(encoded).view(len(slots), WINDOW_ROWS, 2, self._heads, -1)
            cache.audio[slots] = both.permute(0, 2, 3, 1, 4).to(cache.audio.dtype)

    def __call__(self, tokens: torch.Tensor, lines: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        attend, weights, slots = self._backend.kernels.attend_cache, self._weights, lines // self._beam
        own_lengths, audio_lengths = positions + 1, torch.where(slots < self.slots, WINDOW_ROWS, 1)
        if self._lineage is not None:
            self._lineage[lines, positions] = lines
        x = weights.tokens[tokens] + weights.positions[positions]
        for block, cache in zip(weights.blocks, self._caches, strict=True):
            qkv = block.qkv(x).unflatten(1, (3, self._heads, -1))
            cache.own[lines, :, :, positions] = qkv[:, 1:]
            x = block.project_own(attend(qkv[:, 0].flatten(1), cache.own, lines, own_lengths, self._lineage), x)
            query = block.query(x)
            if len(cache.aligning):
                cache.queries[lines, positions] = query.unflatten(1, (self._heads, -1))[:, cache.aligning]
            x = block.project_audio(attend(query, cache.audio, slots, audio_lengths, None), x)
            x = block.reduce(block.expand(x), x)
        return x

    def logits(self, states: torch.Tensor) -> torch.Tensor:
        return self._weights.head(states)

    def inherit(self, lines: torch.Tensor, parents: torch.Tensor) -> None:
        if self._lineage is not None:
            self._lineage[lines] = self._lineage[parents]

    def aligning_heads(self, line: int, positions: slice, frames: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        places = torch.arange(positions.start, positions.stop, device=self._backend.device)
        for cache in self._caches:
            if len(cache.aligning):
                queries = cache.queries[line if self._lineage is None else self._lineage[line, positions], places]
                yield queries.transpose(0, 1), cache.audio[line // self._beam, 0, cache.aligning, :frames]
