"""The greedy transducer step on the GPU: one program per clip, and nothing read by the host."""

import torch
import triton
import triton.language as tl

from earful.kernels.tokens import TOKEN_FIELDS
from earful.kernels.transducer import Cursors, Vocabulary


@triton.jit
def _tanh(x):
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _lstm_cell(gates, cell, hidden, wanted, hidden_stride, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    clip = tl.program_id(0)
    if tl.load(wanted + clip) != 0:
        unit = tl.arange(0, BLOCK)
        inside = unit < WIDTH
        gate = gates + clip * 4 * WIDTH + unit
        kept = tl.sigmoid(tl.load(gate + WIDTH, inside)) * tl.load(cell + clip * WIDTH + unit, inside)
        new_cell = kept + tl.sigmoid(tl.load(gate, inside)) * _tanh(tl.load(gate + 2 * WIDTH, inside))
        shown = tl.sigmoid(tl.load(gate + 3 * WIDTH, inside)) * _tanh(new_cell)
        tl.store(cell + clip * WIDTH + unit, new_cell, inside)
        tl.store(hidden + clip * hidden_stride + unit, shown.to(hidden.dtype.element_ty), inside)


@triton.jit
def _advance(
    logits, embedding, durations, allowed, encoded, rows, ends, written, repeats, emitted, scripts, records,
    embedded, current, embedded_stride,
    TOKENS: tl.constexpr, DURATIONS: tl.constexpr, BLANK: tl.constexpr, MAX_REPEATS: tl.constexpr,
    WIDTH: tl.constexpr, FIELDS: tl.constexpr,
    TOKEN_BLOCK: tl.constexpr, DURATION_BLOCK: tl.constexpr, WIDTH_BLOCK: tl.constexpr,
):  # fmt: skip
    clip = tl.program_id(0)
    row, end = tl.load(rows + clip), tl.load(ends + clip)
    line, repeated = tl.load(written + clip), tl.load(repeats + clip)
    logits += clip * (TOKENS + DURATIONS)
    candidate = tl.arange(0, TOKEN_BLOCK)
    scores = tl.load(logits + candidate, candidate < TOKENS, float("-inf"))
    may_use = tl.load(allowed + tl.load(scripts + clip) * TOKENS + candidate, candidate < TOKENS, 0)
    scores = tl.where(may_use != 0, scores, float("-inf"))
    best, token = tl.max(scores, 0, return_indices=True)
    token = tl.minimum(token, TOKENS - 1)  # NaN scores must not send a read out of bounds
    probability = 1 / tl.sum(tl.exp(scores - best), 0)
    option = tl.arange(0, DURATION_BLOCK)
    choice = tl.argmax(tl.load(logits + TOKENS + option, option < DURATIONS, float("-inf")), 0)
    duration = tl.load(durations + tl.minimum(choice, DURATIONS - 1))

    emits = (row < end) & (token != BLANK)
    move = tl.where(emits & (repeated + 1 < MAX_REPEATS), duration, tl.maximum(duration, 1))
    move = tl.where(row < end, move, 0)
    tl.debug_barrier()  # Every warp has read the cursors before one of them writes.
    if emits:
        tl.store(records + line * FIELDS, token.to(tl.float32))
        tl.store(records + line * FIELDS + 1, row.to(tl.float32))
        tl.store(records + line * FIELDS + 2, duration.to(tl.float32))
        tl.store(records + line * FIELDS + 3, probability)
    tl.store(repeats + clip, tl.where(move == 0, repeated + emits.to(tl.int32), 0))
    tl.store(written + clip, line + emits.to(tl.int32))
    tl.store(emitted + clip, emits.to(tl.int32))
    tl.store(rows + clip, row + move)
    unit = tl.arange(0, WIDTH_BLOCK)
    inside = unit < WIDTH
    tl.store(embedded + clip * embedded_stride + unit, tl.load(embedding + token * WIDTH + unit, inside), inside)
    next_row = tl.maximum(tl.minimum(row + move, end - 1), 0)
    tl.store(current + clip * WIDTH + unit, tl.load(encoded + next_row * WIDTH + unit, inside), inside)


def lstm_cell(gates: torch.Tensor, cell: torch.Tensor, hidden: torch.Tensor, wanted: torch.Tensor) -> None:
    clips, width = cell.shape
    _lstm_cell[(clips,)](gates, cell, hidden, wanted, hidden.stride(0), width, triton.next_power_of_2(width))


def advance(
    logits: torch.Tensor,
    vocabulary: Vocabulary,
    encoded: torch.Tensor,
    cursors: Cursors,
    records: torch.Tensor,
    embedded: torch.Tensor,
    current: torch.Tensor,
) -> None:
    (tokens, width), durations = vocabulary.embedding.shape, len(vocabulary.durations)
    _advance[(len(logits),)](
        logits, vocabulary.embedding, vocabulary.durations, vocabulary.allowed, encoded, *cursors, records,
        embedded, current, embedded.stride(0),
        tokens, durations, vocabulary.blank, vocabulary.max_repeats, width, TOKEN_FIELDS,
        *map(triton.next_power_of_2, (tokens, durations, width)), num_warps=16,
    )  # fmt: skip
