"""Log-mel features on the GPU: framing, cuFFT, the filter bank, and statistics in a fixed order."""

import torch
import triton
import triton.language as tl

from earful.kernels.packing import Packing
from earful.kernels.packing_triton import clip_rows, clip_samples, clip_steps
from earful.kernels.spectrum import DECADE, DEVIATION_FLOOR, FilterBank


@triton.jit
def _frame(
    samples, window, table, row_clips, out, STYLE: tl.constexpr, PREEMPHASIS: tl.constexpr, HOP: tl.constexpr,
    OVERHANG: tl.constexpr, WINDOW: tl.constexpr, STRIDE: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0)
    clip = tl.load(row_clips + row)
    first_row, _ = clip_rows(table, clip)
    first_sample, length = clip_samples(table, clip)
    samples += first_sample
    step = tl.arange(0, STRIDE)[:, None]
    offset = tl.arange(0, BLOCK)[None, :]
    start = ((row - first_row) * STRIDE + step) * HOP
    if STYLE == "kaldi":
        inside = (offset < HOP + OVERHANG) & (start + offset < length)
        current = tl.load(samples + start + offset, inside, 0.0)
        previous = tl.load(samples + start + tl.maximum(offset - 1, 0), inside, 0.0)
        frame = current - (1 - PREEMPHASIS) / (HOP + OVERHANG) * tl.sum(current, 1)[:, None] - PREEMPHASIS * previous
    elif STYLE == "whisper":
        at = tl.abs(start + offset - SIZE // 2)
        at = tl.minimum(at, 2 * (WINDOW * HOP - 1) - at)
        frame = tl.load(samples + at, at < length, 0.0)
    else:
        at = start + offset - SIZE // 2
        current = tl.load(samples + at, (at >= 0) & (at < length), 0.0)
        frame = current - PREEMPHASIS * tl.load(samples + at - 1, (at >= 1) & (at < length), 0.0)
    frame *= tl.load(window + offset, offset < SIZE)
    tl.store(out + (row * STRIDE + step) * SIZE + offset, frame, offset < SIZE)


@triton.jit
def _filter(
    spectrum, first_bins, triangles, out, BINS: tl.constexpr, MELS: tl.constexpr, WIDEST: tl.constexpr,
    STRIDE: tl.constexpr, BLOCK: tl.constexpr, FLOOR: tl.constexpr, STYLE: tl.constexpr,
):  # fmt: skip
    step = tl.program_id(0) * STRIDE + tl.arange(0, STRIDE)[:, None]
    mel = tl.arange(0, BLOCK)[None, :]
    first = spectrum + 2 * (step * BINS + tl.load(first_bins + mel, mel < MELS, 0))
    energy = tl.zeros((STRIDE, BLOCK), tl.float32)
    for k in range(WIDEST):
        weight = tl.load(triangles + k * MELS + mel, mel < MELS, 0.0)
        real = tl.load(first + 2 * k, weight > 0, 0.0)
        imaginary = tl.load(first + 2 * k + 1, weight > 0, 0.0)
        energy += (real * real + imaginary * imaginary) * weight
    energy = energy + FLOOR if STYLE == "nemo" else tl.maximum(energy, FLOOR)
    tl.store(out + step * MELS + mel, tl.log(energy), mel < MELS)


@triton.jit
def _normalize(
    logs, table, out, SCALE: tl.constexpr,
    MELS: tl.constexpr, STRIDE: tl.constexpr, STEPS: tl.constexpr, BANDS: tl.constexpr, FLOOR: tl.constexpr,
):  # fmt: skip
    first_row, rows = clip_rows(table, tl.program_id(1))
    if rows == 0:
        return
    steps = clip_steps(table, tl.program_id(1))
    step = tl.arange(0, STEPS)[:, None]
    mel = tl.program_id(0) * BANDS + tl.arange(0, BANDS)[None, :]
    origin = tl.load(logs + first_row * STRIDE * MELS + mel, mel < MELS)
    at = (first_row * STRIDE + step) * MELS + mel
    sums = tl.zeros((STEPS, BANDS), tl.float32)
    for start in range(0, steps, STEPS):
        inside = (start + step < steps) & (mel < MELS)
        sums += tl.where(inside, tl.load(logs + at + start * MELS, inside) - origin, 0.0)
    mean = tl.sum(sums, 0)[None, :] / tl.maximum(steps, 1)
    gain = tl.full((1, BANDS), 1.0, tl.float32)
    if SCALE:
        squares = tl.zeros((STEPS, BANDS), tl.float32)
        for start in range(0, steps, STEPS):
            inside = (start + step < steps) & (mel < MELS)
            centred = tl.where(inside, tl.load(logs + at + start * MELS, inside) - origin - mean, 0.0)
            squares += centred * centred
        gain /= tl.sqrt(tl.sum(squares, 0)[None, :] / tl.maximum(steps - 1, 1)) + FLOOR
    for start in range(0, rows * STRIDE, STEPS):
        inside = (start + step < steps) & (mel < MELS)
        normal = tl.where(inside, (tl.load(logs + at + start * MELS, inside) - origin - mean) * gain, 0.0)
        tl.store(out + at + start * MELS, normal, (start + step < rows * STRIDE) & (mel < MELS))


def log_mel(samples: torch.Tensor, bank: FilterBank, packing: Packing) -> torch.Tensor:
    geometry, size, (bins, mels), bands = bank.geometry, len(bank.window), bank.filters.shape, 16
    stride, warps = geometry.stride, min(geometry.stride, 4)
    frames = samples.new_empty(packing.rows * stride, size)
    _frame[(packing.rows,)](
        samples, bank.window, packing.table, packing.row_clips, frames, bank.style, bank.preemphasis,
        geometry.hop, geometry.overhang, geometry.window, stride, size, triton.next_power_of_2(size), num_warps=warps,
    )  # fmt: skip
    spectrum = torch.view_as_real(torch.fft.rfft(frames)).contiguous()
    logs = samples.new_empty(len(frames), mels)
    _filter[(packing.rows,)](
        spectrum, bank.first_bins, bank.triangles, logs,
        bins, mels, len(bank.triangles), stride, triton.next_power_of_2(mels), bank.floor, bank.style, num_warps=warps,
    )  # fmt: skip
    if bank.style == "whisper":  # Its clips are all of one length, and a maximum does not depend on the order.
        decades = logs.view(-1, geometry.window * mels).div_(DECADE)
        scaled = torch.maximum(decades, decades.amax(1, keepdim=True) - 8).add_(4).div_(4).view_as(logs)
        return scaled.mul_(packing.has_audio().repeat_interleave(stride)[:, None])
    out = torch.empty_like(logs)
    _normalize[(triton.cdiv(mels, bands), len(packing.table))](
        logs, packing.table, out, bank.style == "nemo", mels, stride, 256, bands, DEVIATION_FLOOR, num_warps=4
    )
    return out
