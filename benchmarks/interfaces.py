"""A small and a large set of files through one interface, or through a peer."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

import pyarrow.dataset
import soundfile

from benchmarks.live import at_full_speed
from benchmarks.load import Server
from benchmarks.memory import Peak
from benchmarks.systems import Runnable
from earful.audio.samples import RATE
from earful.options import Task

Settings = dict[str, Any]
Texts = Callable[[list[Path]], list[str]]
"""An embedding's text is empty."""


class Files(NamedTuple):
    """All that a folder holds, in the order of their names."""

    paths: list[Path]
    seconds: float


class Measured(NamedTuple):
    start_seconds: float
    small_seconds: float
    large_seconds: float
    peak_bytes: int
    texts: list[str]
    """Of the large set."""


def flags_of(settings: Settings) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def library(task: Task, settings: Settings) -> tuple[str, Texts]:
    from earful import Engine

    engine = Engine(task=task, **settings)
    if task == "embed":
        return "Library", lambda paths: ["" for _ in engine.embed(paths)]
    return "Library", lambda paths: [result.text for result in engine.transcribe(paths, word_times=False)]


def from_files(peer: Callable[..., tuple[str, Runnable]], *arguments: object) -> tuple[str, Texts]:
    name, run = peer(*arguments)

    def texts(paths: list[Path]) -> list[str]:
        results = run([soundfile.read(path, dtype="float32")[0] for path in paths])
        return [result if isinstance(result, str) else "" for result in results]

    return name, texts


_texts: Texts


def _load(system: Callable[..., tuple[str, Texts]], *arguments: object) -> tuple[str, int]:
    global _texts
    name, _texts = system(*arguments)
    return name, os.getpid()


def _run(paths: list[Path]) -> list[str]:
    return _texts(paths)


def in_a_process(small: Files, large: Files, *system: object) -> tuple[str, Measured]:
    """`library` or `from_files`, with its arguments."""
    started = time.perf_counter()
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        name, pid = process.submit(_load, *system).result()
        start = time.perf_counter() - started
        return name, _once_started(lambda paths: process.submit(_run, paths).result(), start, pid, small, large)


def http(server: Server, clients: int, task: Task, small: Files, large: Files) -> Measured:
    send = partial(server.load, clients=clients, route="embeddings" if task == "embed" else "transcriptions")
    return _once_started(lambda paths: send(paths).texts, server.start_seconds, server.process.pid, small, large)


def live(server: Server, clients: int, small: Files, large: Files) -> Measured:
    """Each file is a call, in frames of 250 ms that go as fast as they are answered."""

    async def calls(paths: list[Path]) -> list[str]:
        places = asyncio.Semaphore(clients)

        async def call(path: Path) -> str:
            async with places:
                pcm = soundfile.read(path, dtype="int16")[0].tobytes()
                return " ".join(word["word"] for word in await at_full_speed(server.port, pcm, RATE, RATE // 2))

        return await asyncio.gather(*map(call, paths))

    return _once_started(lambda it: asyncio.run(calls(it)), server.start_seconds, server.process.pid, small, large)


def command_line(task: Task, settings: Settings, small: Files, large: Files) -> Measured:
    def run(files: Files) -> tuple[float, int, list[str]]:
        seconds, peak, output = _command(task, *files.paths, *flags_of(settings))
        lines = [""] * len(files.paths) if task == "embed" else output.splitlines()
        return seconds, peak, [line.rpartition("\t")[2] for line in lines]

    return _whole_commands(run, small, large)


def bulk(task: Task, settings: Settings, small: Files, large: Files) -> Measured:
    def run(files: Files) -> tuple[float, int, list[str]]:
        with tempfile.TemporaryDirectory() as output:
            seconds, peak, _ = _command("bulk", files.paths[0].parent, output, f"--task={task}", *flags_of(settings))
            rows = pyarrow.dataset.dataset(output).to_table().sort_by("id").to_pylist()
        return seconds, peak, [row.get("text") or "" for row in rows]

    return _whole_commands(run, small, large)


def _once_started(texts_of: Texts, start: float, pid: int, small: Files, large: Files) -> Measured:
    with Peak(pid) as peak:
        texts_of(small.paths)
        marks = [time.perf_counter()]
        for files in (small, large):
            texts = texts_of(files.paths)
            marks.append(time.perf_counter())
    return Measured(start, marks[1] - marks[0], marks[2] - marks[1], peak.bytes, texts)


def _whole_commands(run: Callable[[Files], tuple[float, int, list[str]]], small: Files, large: Files) -> Measured:
    """The start-up is what the two times leave for no audio at all."""
    (short, low, _), (long, high, texts) = run(small), run(large)
    start = short - max(long - short, 0) * small.seconds / (large.seconds - small.seconds)
    return Measured(start, short, long, max(low, high), texts)


def _command(*arguments: object) -> tuple[float, int, str]:
    started, command = time.perf_counter(), [sys.executable, "-m", "earful", *map(str, arguments)]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, encoding="utf-8") as child, Peak(child.pid) as peak:
        output, messages = child.communicate()
        seconds = time.perf_counter() - started
    if child.returncode:
        raise SystemExit(messages)
    return seconds, peak.bytes, output
