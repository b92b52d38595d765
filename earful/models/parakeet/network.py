"""Parakeet on the device: features, encoder and transducer."""

from functools import partial

import torch

from earful.kernels.attention import reach_for
from earful.kernels.packing import MIN_CLIP_ROWS, Packing
from earful.kernels.plan import Footprint, Plan
from earful.kernels.transducer import Vocabulary
from earful.models.languages import Languages
from earful.models.loader import Loader, Weights
from earful.models.parakeet.config import Config
from earful.models.parakeet.encoder import Encoder
from earful.models.parakeet.features import filter_bank
from earful.search.beam_tdt import BeamTdt
from earful.search.greedy_tdt import GreedyTdt
from earful.search.guidance import Guidance
from earful.search.scorers import Tables
from earful.search.transducer import Transducer


class ParakeetNetwork:
    def __init__(
        self, config: Config, load: Loader, longest_piece: int, languages: Languages, guidance: Guidance
    ) -> None:
        self._backend, self._tables = load.backend, Tables(guidance, load.backend)
        # Each hypothesis of the shortest clips has its logits, a few times over, in each lane.
        logits = guidance.beam * len(guidance.letters.of_token) // MIN_CLIP_ROWS
        self.footprint = Footprint(bytes_per_row=300_000 + 50 * logits, widest_row=max(2 * 32 * 256, logits))
        self._bank = filter_bank(config, load.backend.device)
        self.geometry = self._bank.geometry
        self._encoder = Encoder(config, load, reach_for(self.geometry.rows(longest_piece)))
        self._transducer = _transducer(config, load, languages)

    def encode(self, samples: torch.Tensor, packing: Packing) -> torch.Tensor:
        return self._encoder(self._backend.kernels.log_mel(samples, self._bank, packing), packing)

    def new_search(self, plan: Plan) -> GreedyTdt | BeamTdt:
        return (BeamTdt if self._tables.guidance.beam > 1 else GreedyTdt)(self._transducer, self._tables, plan)


def _transducer(config: Config, load: Loader, languages: Languages) -> Transducer:
    def read_lstm(layer: int) -> Weights:
        def both(kind: str) -> list[torch.Tensor]:
            return [load.tensor(f"decoder.lstm.{kind}_{source}_l{layer}") for source in ("ih", "hh")]

        return torch.cat(both("weight"), 1), torch.add(*both("bias"))

    embedding = load.tensor("decoder.embedding.weight").to(load.backend.dtype)
    durations = torch.tensor(config.durations, dtype=torch.int32, device=load.backend.device)
    allowed = torch.tensor(languages.allowed, dtype=torch.int8, device=load.backend.device)
    return Transducer(
        Vocabulary(embedding, durations, allowed, config.blank, config.max_repeats),
        lstm=[
            load.linear(f"decoder.lstm.{layer}", partial(read_lstm, layer), out_dtype=torch.float32)
            for layer in range(config.lstm_layers)
        ],
        join=load.linear("decoder.decoder_projector", activation="relu"),
        head=load.linear("joint.head", out_dtype=torch.float32),
    )
