"""From a model and a backend to a runner that is ready: load, check, size and capture."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from earful.audio.decode import decode
from earful.audio.samples import EXAMPLE_CLIP, RATE, Samples
from earful.audio.sources import Reading
from earful.engine.runner import Runner
from earful.errors import SetupError
from earful.kernels.backend import Backend
from earful.kernels.card import card_of
from earful.kernels.packing import MIN_CLIP_ROWS, Geometry
from earful.kernels.plan import CPU_BATCH_SECONDS, Plan, cpu_plan, gpu_plan
from earful.kernels.suite import TWINS, checking, triton_kernels
from earful.models.interface import Model, Network
from earful.models.listening import Run
from earful.models.loader import Loader
from earful.options import EngineOptions

log = logging.getLogger(__name__)

_PLAIN = EngineOptions.parse({})


def start_cpu(model: Model[Any], backend: Backend, options: EngineOptions, runners: int) -> list[Runner]:
    """Runners that share one copy of the weights."""
    network = load_network(model, backend, options)
    geometry, budget = network.geometry, int((options.batch_seconds or CPU_BATCH_SECONDS) * RATE)
    plan = cpu_plan(geometry.rows(budget), geometry.rows(model.piece_lengths.whole), geometry)
    return [Runner(network, backend, plan) for _ in range(runners)]


def start_gpu(model: Model[Any], backend: Backend, options: EngineOptions) -> Runner:
    torch.cuda.set_device(backend.device)
    network = load_network(model, backend, options)
    geometry, footprint = network.geometry, network.footprint
    fewest_rows = geometry.rows(model.piece_lengths.whole)
    torch.cuda.empty_cache()
    # With 128 rows to a tile, this gives every multiprocessor the same number of tiles.
    rows = 128 * footprint.tiles_per_multiprocessor * card_of(backend.device).multiprocessors
    if options.batch_seconds:
        rows = int(options.batch_seconds * RATE) // geometry.row_samples
    rows = min(
        rows, int(0.8 * torch.cuda.mem_get_info(backend.device)[0]) // footprint.bytes_per_row, footprint.most_rows
    )
    while True:
        try:
            runner = start_pipelined(model, network, backend, gpu_plan(max(rows, fewest_rows), geometry))
            torch.cuda.empty_cache()  # what the warm-up used; the graphs keep their own
            return runner
        except torch.OutOfMemoryError:
            if rows <= fewest_rows:
                raise
        rows //= 2
        torch.cuda.empty_cache()


def load_network(model: Model[Any], backend: Backend, options: EngineOptions = _PLAIN) -> Network:
    loader = Loader(model.weights, backend)
    network = model.network(loader, options)
    if loader.int8 and loader.int8.needs_calibration:
        clips = _calibration_clips()
        rows = sum(network.geometry.cost(len(clip)) for clip in clips)
        plan = dataclasses.replace(cpu_plan(rows, rows, network.geometry), row_sizes=(rows,))  # with no filler
        Runner(network, backend, plan).run([Run(clip, model.trial_guide) for clip in clips])
        loader.int8.save()
    return network


def start_pipelined(model: Model[Any], network: Network, backend: Backend, plan: Plan) -> Runner:
    """Triton's kernels if they run here and agree with their twins, else the twins; then the graphs."""
    if backend.precision != "fp32" and (obstacle := _try_triton(model, Runner(network, backend, plan), backend)):
        if backend.precision == "fp8":
            raise SetupError(f"Precision fp8 needs Triton, which cannot run here: {obstacle}")
        log.warning("Using the slower PyTorch kernels, since Triton cannot run here: %s", obstacle)
    runner = Runner(network, backend, plan)  # A trial that failed has left clips in its own.
    # The encoder's twins loop over clips on the host, which a graph cannot hold.
    runner.capture(encoder=backend.kernels is not TWINS)
    return runner


def _try_triton(model: Model[Any], runner: Runner, backend: Backend) -> str | None:
    """Switch the backend to Triton, or say what stands in the way."""
    card = card_of(backend.device)
    if not card.runs_triton:
        return f"it does not support {card.name}."
    try:
        kernels = triton_kernels()
        backend.kernels = kernels.wrapped(checking)
        # The real model on real shapes, so the check compiles nothing that is not needed anyway.
        for rows in trial_sizes(runner.plan):
            clips = _trial_clips(runner.geometry, rows, model.piece_lengths.whole)
            runner.run([Run(clip, model.trial_guide) for clip in clips])
    except Exception as error:  # No compiler, no Triton, a failed compilation or a wrong result.
        backend.kernels = TWINS
        if isinstance(error, torch.OutOfMemoryError):
            raise
        return (str(error).strip() or repr(error)).splitlines()[-1]
    backend.kernels = kernels
    return None


def trial_sizes(plan: Plan) -> list[int]:
    """The smallest, a middling and the largest batch: between them they reach every size of tile."""
    return sorted({plan.row_sizes[0], plan.row_sizes[len(plan.row_sizes) // 2], plan.max_rows})


def _example() -> Samples:
    return np.concatenate(list(decode(EXAMPLE_CLIP, Reading())))[:, 0]


def _trial_clips(geometry: Geometry, rows: int, longest_piece: int) -> Iterator[Samples]:
    """Speech of uneven lengths that nearly fills `rows`."""
    speech = np.resize(_example(), longest_piece)
    while rows >= max(2 * MIN_CLIP_ROWS, geometry.cost(0)):
        clip = speech[: rows * 3 // 5 * geometry.row_samples - 777]
        rows -= geometry.cost(len(clip))
        yield clip


def _calibration_clips() -> list[np.ndarray]:
    """The example clip as it is, and slowed to a deeper voice in noise."""
    speech = _example() / 2.0**15
    deeper = np.interp(np.arange(0, len(speech), 0.75), np.arange(len(speech)), speech)
    noisy = deeper + np.random.default_rng(0).normal(0, 0.2 * speech.std(), len(deeper))
    return [speech.astype(np.float32), noisy.astype(np.float32)]
