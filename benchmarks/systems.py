"""Earful and its peer, each in a process of its own so that neither's threads or memory touch the other."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.corpus import read_corpus, timed
from earful.audio.samples import RATE

Runnable = Callable[[list[np.ndarray]], list[Any]]
"""From clips to their texts or vectors."""

RACE_HEADER = ["System", "Times real time", "Against the peer", "One 7 s clip, ms"]


def in_sorted_batches(run: Runnable, size: int, clips: list[np.ndarray]) -> list[Any]:
    order, results = sorted(range(len(clips)), key=lambda number: len(clips[number])), {}
    for numbers in (order[first : first + size] for first in range(0, len(order), size)):
        results.update(zip(numbers, run([clips[number] for number in numbers]), strict=True))
    return [results[number] for number in range(len(clips))]


def earful(model: str, precision: str) -> tuple[str, Runnable]:
    """Whisper is asked for what its peers are: text, in English. The others give word times as well."""
    from earful import Engine
    from earful.models.catalog import open_model

    settings = {"language": "en", "word_times": False} if open_model(model).takes_prompt else {}
    engine = Engine(model, precision=precision, **settings)
    return f"Earful {engine.precision}", lambda clips: [result.text for result in engine.transcribe(clips)]


_transcribe: Runnable
_clips: list[np.ndarray]


def _load(manifest: Path, repeat: int, system: Callable[..., tuple[str, Runnable]], *settings: object) -> str:
    global _transcribe, _clips
    _clips = read_corpus(manifest, repeat).clips
    name, _transcribe = system(*settings)
    return name


def _run(count: int | None, samples: int | None) -> tuple[float, list[Any]]:
    clips = [max(_clips, key=len)[:samples]] if samples else _clips[:count]
    return timed(_transcribe, clips)


class System:
    def __init__(self, manifest: Path, repeat: int, *system: object) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.name: str = self._process.submit(_load, manifest, repeat, *system).result()

    def run(self, count: int | None = None) -> tuple[float, list[Any]]:
        """The seconds taken for the first `count` clips or all, and their results."""
        return self._process.submit(_run, count, None).result()

    def run_one(self, seconds: float) -> float:
        return self._process.submit(_run, None, int(seconds * RATE)).result()[0]


def race(
    rivals: list[System], seconds: float, warm_up: int, runs: int, lone_runs: int = 21, peers: int = 1
) -> list[tuple[list[str], list[Any]]]:
    """Each rival's row under `RACE_HEADER`, and its results. Ratios are to the fastest of the first `peers`."""
    for rival in rivals:
        rival.run(warm_up)
    # Interleaved, since a machine's speed drifts.
    rounds = [[rival.run() for rival in rivals] for _ in range(runs)]
    rows = []
    for number, rival in enumerate(rivals):
        speed = median(seconds / each[number][0] for each in rounds)
        ratio = median(min(took for took, _ in each[:peers]) / each[number][0] for each in rounds)
        latency = median(rival.run_one(7) for _ in range(lone_runs))
        rows.append(([rival.name, f"{speed:,.1f}", f"{ratio:.2f}", f"{latency * 1000:.1f}"], rounds[-1][number][1]))
    return rows
