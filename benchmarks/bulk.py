"""Bulk jobs, each beside what should limit it, in the same run.

steady    the real model, against `Engine.transcribe`. For 300 hours on a GPU: all.jsonl --repeat 234
mp3       48 kHz MP3 files and a model that takes no time, against the bare decoders on the same cores
gpus      four simulated GPUs against one, with a model that only waits
ceiling   FLAC files and a model that takes no time
small     the whole command for ten clips
million   a manifest of a million rows, until its first rows are saved, with the real model and with none
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import psutil
import soundfile
import soxr

from benchmarks import simulated
from benchmarks.corpus import Corpus, new_parser, print_table, read_corpus, timed
from earful import Engine
from earful.audio.samples import RATE
from earful.machine import usable_cores

_BULK = [sys.executable, "-m", "earful", "bulk"]
_NO_TIME = 1e7
Rows = list[list[str]]


class Run(NamedTuple):
    seconds: float
    speed: float
    """Once started, as the job's summary gives it."""


def write_manifest(folder: Path, paths: list[Path], references: list[str] | None = None) -> Path:
    with (manifest := folder / "manifest.jsonl").open("w") as file:
        for number, path in enumerate(paths):
            text = {"text": references[number % len(references)]} if references else {}
            file.write(json.dumps({"id": str(number), "audio_filepath": str(path)} | text) + "\n")
    return manifest


def repeated(folder: Path, paths: list[Path], times: int) -> list[Path]:
    """Under other names, since a job decodes a file only once however often it is listed."""
    (folder / "links").mkdir(exist_ok=True)
    links = [folder / f"links/{number}{path.suffix}" for number, path in enumerate(paths * times)]
    for link, path in zip(links, paths * times, strict=True):
        if not link.is_symlink():
            link.symlink_to(path)
    return links


def bulk(manifest: Path, *flags: str, env: dict[str, str] | None = None) -> Run:
    with tempfile.TemporaryDirectory() as output:
        started = time.perf_counter()
        done = subprocess.run(
            [*_BULK, manifest, output, *flags], env=os.environ | (env or {}), capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
    print(done.stderr, file=sys.stderr)
    done.check_returncode()
    speed = re.search(r"ran at ([\d,.]+)x", done.stderr)
    return Run(seconds, float(speed[1].replace(",", "")) if speed else float("nan"))


def steady(corpus: Corpus, repeat: int, folder: Path) -> Rows:
    def library() -> float:
        with Engine() as engine:
            engine.transcribe(corpus.paths[:8])
            return corpus.seconds * min(repeat, 4) / timed(engine.transcribe, corpus.paths * min(repeat, 4))[0]

    before, run, after = (
        library(),
        bulk(write_manifest(folder, repeated(folder, corpus.paths, repeat), corpus.references)),
        library(),
    )
    return [
        ["`Engine.transcribe` before and after, times real time", f"{before:,.1f}, {after:,.1f}"],
        ["The job once started", f"{run.speed:,.1f} ({200 * run.speed / (before + after):.0f}%)"],
        [f"The whole command for {corpus.seconds * repeat / 3600:.1f} h, s", f"{run.seconds:.0f}"],
    ]


def _with_soundfile(path: Path) -> None:
    soxr.resample(*soundfile.read(path, dtype="float32"), RATE)


def _with_pyav(path: Path) -> None:
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(path) as container:
        np.concatenate(
            [out.to_ndarray() for frame in container.decode(audio=0) for out in resampler.resample(frame)], 1
        )


def mp3(corpus: Corpus, repeat: int, folder: Path) -> Rows:
    paths, cores = [folder / f"{number}.mp3" for number in range(len(corpus.clips))], max(usable_cores() - 3, 1)
    for path, clip in zip(paths, corpus.clips, strict=True):
        soundfile.write(path, soxr.resample(clip, RATE, 48_000), 48_000)

    def bare(decoder: Callable[[Path], None]) -> float:
        with ProcessPoolExecutor(cores) as pool:
            took, _ = timed(lambda: list(pool.map(decoder, paths * 3 * cores, chunksize=16)))
            return corpus.seconds * 3 * cores / took

    run = bulk(
        write_manifest(folder, repeated(folder, paths, repeat)),
        f"--data-cpus={cores}",
        env=simulated.environment(_NO_TIME, 1),
    )
    rates = {"soundfile and soxr": bare(_with_soundfile), "PyAV": bare(_with_pyav)}
    return [[f"MP3 with --data-cpus {cores}, times real time", f"{run.speed:,.0f}"]] + [
        [f"The same against bare {name}", f"{100 * run.speed / rate:.0f}% of {rate:,.0f}"]
        for name, rate in rates.items()
    ]


def gpus(corpus: Corpus, repeat: int, folder: Path) -> Rows:
    one, four = (
        bulk(
            write_manifest(folder, repeated(folder, corpus.paths, repeat * count)),
            env=simulated.environment(200, count),
        ).speed
        for count in (1, 4)
    )
    return [["One and four simulated GPUs of 200x", f"{one:,.0f}, {four:,.0f} ({four / one:.2f} times)"]]


def ceiling(corpus: Corpus, repeat: int, folder: Path) -> Rows:
    run = bulk(write_manifest(folder, repeated(folder, corpus.paths, repeat)), env=simulated.environment(_NO_TIME, 1))
    return [["FLAC with no model, times real time", f"{run.speed:,.0f}"]]


def small(corpus: Corpus, _: int, folder: Path) -> Rows:
    return [["Ten clips, the whole command, s", f"{bulk(write_manifest(folder, corpus.paths[:10])).seconds:.1f}"]]


def million(corpus: Corpus, _: int, folder: Path) -> Rows:
    """A million different paths, through links to one folder of links."""
    (folder / "clips").mkdir()
    for number in range(1000):
        (folder / f"clips/{number}.flac").symlink_to(corpus.paths[number % len(corpus.paths)])
        (folder / str(number)).symlink_to("clips")
    paths = [folder / f"{outer}/{inner}.flac" for outer in range(1000) for inner in range(1000)]
    manifest, rows = write_manifest(folder, paths, corpus.references), []
    for name, env in (("the real model", {}), ("no model", simulated.environment(_NO_TIME))):
        output, peak, started = folder / name, 0, time.perf_counter()
        with psutil.Popen([*_BULK, manifest, output], env=os.environ | env) as job:
            while not any(output.glob("*.parquet")) and job.poll() is None:
                peak = max(peak, job.memory_info().rss)
                time.sleep(0.1)
            seconds = time.perf_counter() - started
            job.terminate()
        rows.append([f"A million rows, {name}: s to the first saved, driver's GB", f"{seconds:.1f}, {peak / 1e9:.2f}"])
    return rows


def main() -> None:
    known = {each.__name__: each for each in (steady, mp3, gpus, ceiling, small, million)}
    parser = new_parser(__doc__)
    parser.add_argument("which", nargs="+", choices=known)
    parser.add_argument("--repeat", type=int, default=1)
    arguments = parser.parse_args()
    corpus, rows = read_corpus(arguments.manifest), []
    for name in arguments.which:
        with tempfile.TemporaryDirectory() as folder:
            rows += known[name](corpus, arguments.repeat, Path(folder))
    print_table([f"{len(corpus.paths)} clips, {arguments.repeat} times", ""], rows)


if __name__ == "__main__":
    main()
