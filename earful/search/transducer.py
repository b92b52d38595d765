"""What the searches of a token-and-duration transducer (arXiv 2304.06795) share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from earful.kernels.backend import Backend
from earful.kernels.linear import Linear
from earful.kernels.transducer import Vocabulary


@dataclass(frozen=True)
class Transducer:
    """The prediction and joint networks."""

    vocabulary: Vocabulary
    lstm: Sequence[Linear]  # each takes its input and its hidden state side by side
    join: Linear  # projects the prediction, adds the encoder's row, and applies ReLU
    head: Linear


class Prediction(NamedTuple):
    """The prediction network's state, with a row for each hypothesis."""

    states: torch.Tensor  # [rows, 1 + layers, width]: the last token's embedding, then each layer's output
    cells: torch.Tensor  # [layers, rows, width]

    @classmethod
    def empty(cls, transducer: Transducer, backend: Backend, rows: int) -> "Prediction":
        layers, width = len(transducer.lstm), transducer.vocabulary.embedding.shape[1]
        states = torch.zeros(rows, 1 + layers, width, dtype=backend.dtype, device=backend.device)
        return cls(states, torch.zeros(layers, rows, width, device=backend.device))

    def begin(self, vocabulary: Vocabulary, rows: int) -> None:
        self.cells[:, :rows].zero_()
        self.states[:rows].zero_()
        self.states[:rows, 0] = vocabulary.embedding[vocabulary.blank]

    def logits(
        self, transducer: Transducer, backend: Backend, current: torch.Tensor, emitted: torch.Tensor
    ) -> torch.Tensor:
        """Of the tokens and then the durations, at the encoder's `current` rows. Those that `emitted` move first."""
        states = self.states[: len(current)]
        for layer, gates in enumerate(transducer.lstm):
            inputs = states[:, layer : layer + 2].flatten(1)
            backend.kernels.lstm_cell(gates(inputs), self.cells[layer, : len(current)], states[:, layer + 1], emitted)
        return transducer.head(transducer.join(states[:, -1], current))
