"""Whisper on the device: features, encoder and decoder."""

import torch

from earful.kernels.dense_convolution import Convolution
from earful.kernels.packing import Geometry, Packing
from earful.kernels.plan import Footprint, Plan
from earful.kernels.spectrum import FilterBank
from earful.models.loader import Loader
from earful.models.mel import slaney_filters
from earful.models.transformer import Block, BlockNames
from earful.models.whisper.config import WINDOW_ROWS, Config
from earful.models.whisper.decoder import CachedDecoder, DecoderWeights, slot_bytes
from earful.models.whisper.vocabulary import Vocabulary
from earful.search import attention
from earful.search.guidance import Guidance
from earful.search.scorers import Tables

GEOMETRY = Geometry(hop=160, stride=2, window=2 * WINDOW_ROWS, tile=128)

_TRANSFORM = 400
_CACHE_BYTES_PER_WINDOW = 700 << 20
"""What a lane's slots may take, for each window that the encoder takes at once."""
_SLOTS_PER_WINDOW, _FEW_SLOTS = 5, 8


def filter_bank(mels: int, device: torch.device) -> FilterBank:
    window, filters = torch.hann_window(_TRANSFORM, device=device), slaney_filters(mels, _TRANSFORM).to(device)
    return FilterBank.of("whisper", GEOMETRY, 0.0, 1e-10, window, filters)


class Encoder:
    def __init__(self, config: Config, load: Loader) -> None:
        name, self._backend = "model.encoder", load.backend
        self._stem = [
            Convolution.of(*load.weights(f"{name}.conv{n}", flat=False), load.backend.product_dtype, "gelu", (n, 1))
            for n in (1, 2)
        ]
        self._positions = load.tensor(f"{name}.embed_positions.weight").to(load.backend.dtype)
        parts = ("self_attn_layer_norm", "self_attn", "final_layer_norm", "fc1", "fc2")
        self._blocks = [
            Block(load, BlockNames(*(f"{name}.layers.{number}.{part}" for part in parts)), config.heads)
            for number in range(config.encoder_blocks)
        ]
        self._norm = load.norm(f"{name}.layer_norm", load.backend.dtype)

    def __call__(self, features: torch.Tensor, packing: Packing) -> torch.Tensor:
        x = features.to(self._backend.product_dtype)
        for layer in self._stem:
            x = self._backend.kernels.convolve(x, layer, packing, None)
        x = (x.unflatten(0, (-1, WINDOW_ROWS)) + self._positions).flatten(0, 1)
        for block in self._blocks:
            x = block(x, packing)
        return self._norm(x)


class WhisperNetwork:
    geometry = GEOMETRY

    def __init__(self, config: Config, vocabulary: Vocabulary, load: Loader, guidance: Guidance) -> None:
        self._config, self._backend, self._tables = config, load.backend, Tables(guidance, load.backend)
        self._bank = filter_bank(config.mels, load.backend.device)
        self._encoder, self._decoder = Encoder(config, load), DecoderWeights(config, load)
        self._vocabulary = attention.Vocabulary(
            vocabulary.start, vocabulary.end, _bans(vocabulary).to(load.backend.device)
        )
        self._slot_bytes = slot_bytes(config, load.backend, guidance.beam)
        caches = 3 * self._slots(100) * self._slot_bytes // (100 * WINDOW_ROWS)
        self.footprint = Footprint(bytes_per_row=80 * config.width + caches, widest_row=4 * config.width)

    def encode(self, samples: torch.Tensor, packing: Packing) -> torch.Tensor:
        return self._encoder(self._backend.kernels.log_mel(samples, self._bank, packing), packing)

    def new_search(self, plan: Plan) -> attention.AttentionSearch:
        config, backend = self._config, self._backend
        decoder = CachedDecoder(
            config, self._decoder, backend, self._slots(plan.max_rows // WINDOW_ROWS), self._tables.guidance.beam
        )
        # Fewer steps between clips make larger batches, and keep a text that is under way waiting longer.
        patience = 6 * config.encoder_blocks // config.decoder_blocks
        return attention.AttentionSearch(decoder, self._vocabulary, self._tables, plan, config.width, patience)

    def _slots(self, windows: int) -> int:
        wanted = max(_SLOTS_PER_WINDOW * windows, _FEW_SLOTS)
        return max(min(wanted, windows * _CACHE_BYTES_PER_WINDOW // self._slot_bytes), windows)


def _bans(vocabulary: Vocabulary) -> torch.Tensor:
    ids = torch.arange(vocabulary.size)
    sets = (vocabulary.never, vocabulary.never | vocabulary.never_first, vocabulary.languages.values())
    later, first, language = (torch.isin(ids, torch.tensor(list(each))) for each in sets)
    return torch.where(torch.stack([later, first, ~language]), -torch.inf, 0.0)
