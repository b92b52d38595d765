"""The parts of a greedy transducer step that are not products. They update their state in place."""

from typing import NamedTuple

import torch


class Cursors(NamedTuple):
    """Where each clip's search stands: int32 vectors with one entry per clip."""

    row: torch.Tensor  # the encoder row being read
    end: torch.Tensor  # the row after the clip's last
    written: torch.Tensor  # the next free line of the records
    repeats: torch.Tensor  # tokens emitted on this row so far
    emitted: torch.Tensor  # whether the last step gave a token, so that the LSTM must take it in
    script: torch.Tensor  # its line of `Vocabulary.allowed`


class Vocabulary(NamedTuple):
    """What the joint network's outputs stand for: the tokens, then the durations."""

    embedding: torch.Tensor  # [tokens, width]
    durations: torch.Tensor  # int32
    allowed: torch.Tensor  # [scripts, tokens], int8
    blank: int
    max_repeats: int

    def allowed_only(self, logits: torch.Tensor, scripts: torch.Tensor) -> torch.Tensor:
        """The tokens' logits, in which those that a row's script forbids are overwritten."""
        return logits[..., : len(self.embedding)].masked_fill_(self.allowed[scripts] == 0, -torch.inf)


def lstm_cell(gates: torch.Tensor, cell: torch.Tensor, hidden: torch.Tensor, wanted: torch.Tensor) -> None:
    """Move the wanted clips' `cell` and `hidden` one step on."""
    keep, forget, _, show = gates.sigmoid().chunk(4, 1)
    new_cell = torch.addcmul(forget * cell, keep, gates.chunk(4, 1)[2].tanh())
    update = wanted[:, None] != 0
    cell.copy_(torch.where(update, new_cell, cell))
    hidden.copy_(torch.where(update, show * new_cell.tanh(), hidden))


def advance(
    logits: torch.Tensor,
    vocabulary: Vocabulary,
    encoded: torch.Tensor,
    cursors: Cursors,
    records: torch.Tensor,
    embedded: torch.Tensor,
    current: torch.Tensor,
) -> None:
    """Take each clip's best token and duration, and fetch the next step's `embedded` and `current`.

    The last line of `records` stays zero: clips that emit nothing write there.
    """
    tokens = len(vocabulary.embedding)
    probability, token = vocabulary.allowed_only(logits[:, :tokens].clone(), cursors.script).softmax(1).max(1)
    duration = vocabulary.durations[logits[:, tokens:].argmax(1)]
    active = cursors.row < cursors.end
    emitted = active & (token != vocabulary.blank)
    record = torch.stack([token.float(), cursors.row.float(), duration.float(), probability], 1)
    records[torch.where(emitted, cursors.written, len(records) - 1)] = torch.where(emitted[:, None], record, 0)
    may_stay = emitted & (cursors.repeats + 1 < vocabulary.max_repeats)
    move = torch.where(may_stay, duration, duration.clamp_min(1)) * active
    cursors.repeats.add_(emitted).mul_(move == 0)
    cursors.written.add_(emitted)
    cursors.emitted.copy_(emitted)
    cursors.row.add_(move)
    embedded.copy_(vocabulary.embedding[token])
    current.copy_(encoded[torch.minimum(cursors.row, cursors.end - 1).clamp_min(0)])
