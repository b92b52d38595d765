"""Live streams through the server's WebSocket, on recordings that each have a .tsv of their sentences.

accuracy   the finals against the offline transcript, at two rates and in frames of three sizes
streams    --streams callers at once, at real-time pace, in lock step, with frames of 250 ms
memory     1,000 connections that send a little and vanish
"""

import argparse
import asyncio
import json
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from websockets.asyncio.client import connect

from benchmarks.corpus import print_table, with_noise
from benchmarks.load import Server, running_server
from earful import Engine
from earful.audio.samples import RATE
from earful.scoring.errors import Clip, score

_FRAME_SECONDS = 0.25
_STREAMS_PER_PROCESS = 500
Rows = list[list[str]]


def read_pcm(path: Path, rate: int = RATE, noise_db: float | None = None) -> np.ndarray:
    samples = with_noise(soxr.resample(soundfile.read(path, dtype="float32")[0], RATE, rate), noise_db)
    return (samples * 2**15).round().clip(-(2**15), 2**15 - 1).astype(np.int16)


async def at_full_speed(port: int, pcm: bytes, rate: int, size: int, punctuation: bool = True) -> list[dict[str, Any]]:
    async with connect(f"ws://127.0.0.1:{port}", compression=None, max_size=None) as socket:
        await socket.send(json.dumps({"config": {"sample_rate": rate, "punctuation": punctuation}}))
        words = []
        for frame in [*(pcm[at : at + size] for at in range(0, len(pcm), size)), '{"eof" : 1}']:
            await socket.send(frame)
            words += json.loads(await socket.recv()).get("result", [])
        return words


def accuracy(server: Server, paths: list[Path], _: argparse.Namespace) -> Rows:
    references = [" ".join(line.split("\t")[-1] for line in _sentences(path)) for path in paths]

    def wer(texts: list[str]) -> float:
        return score([Clip("", *pair) for pair in zip(references, texts, strict=True)]).words.percent

    rows = []
    with Engine() as engine:
        for name, rate, noise in (
            ("16 kHz", RATE, None),
            ("8 kHz", 8000, None),
            ("16 kHz, white noise at 10 dB", RATE, 10),
        ):
            recordings, started = [read_pcm(path, rate, noise) for path in paths], time.perf_counter()
            offline = [engine.transcribe((samples, rate)).text for samples in recordings]
            middle = time.perf_counter()
            live = [
                asyncio.run(at_full_speed(server.port, samples.tobytes(), rate, rate // 2)) for samples in recordings
            ]
            cost = (time.perf_counter() - middle) / (middle - started)
            texts = [" ".join(word["word"] for word in words) for words in live]
            rows.append([f"{name}: WER of the finals, and offline", f"{wer(texts):.2f}, {wer(offline):.2f}"])
            rows.append([f"{name}: time at full speed, against offline", f"{cost:.2f}"])
            if rate != RATE:
                others = [
                    [asyncio.run(at_full_speed(server.port, samples.tobytes(), rate, size)) for samples in recordings]
                    for size in (rate // 25 + 1, 10**9)
                ]
                same = sum(all(other[number] == words for other in others) for number, words in enumerate(live))
                rows.append(["The same words and times in odd frames of 20 ms and in one", f"{same} of {len(live)}"])
    return rows


def _sentences(path: Path) -> list[str]:
    return [line for line in path.with_suffix(".tsv").read_text().splitlines() if line[:1].isdigit()]


def _callers(port: int, paths: list[Path], numbers: range, seconds: float, start: float) -> tuple[list[float], int]:
    """Each final's delay after its last word, and the number of new partials."""
    recordings, delays, partials = [read_pcm(path) for path in paths], list[float](), 0

    async def caller(number: int) -> None:
        nonlocal partials
        random, size = np.random.default_rng(number), int(_FRAME_SECONDS * RATE)
        samples, began, last = recordings[number % len(recordings)], start + random.uniform(0, 5), ""
        first = random.integers(len(samples))
        await asyncio.sleep(began - time.time() - 2)
        async with connect(f"ws://127.0.0.1:{port}", compression=None) as socket:
            await socket.send(json.dumps({"config": {"sample_rate": RATE}}))
            for count in range(1, int(seconds / _FRAME_SECONDS) + 1):
                await asyncio.sleep(began + count * _FRAME_SECONDS - time.time())
                await socket.send(
                    samples[(first + (count - 1) * size) % len(samples) :][:size].tobytes().ljust(2 * size, b"\0")
                )
                reply = json.loads(await socket.recv())
                if reply.get("result"):
                    delays.append(time.time() - began - reply["result"][-1]["end"])
                partials += reply.get("partial", last) not in (last, "")
                last = reply.get("partial", "")

    async def run() -> None:
        await asyncio.gather(*map(caller, numbers))

    asyncio.run(run())
    return delays, partials


def streams(server: Server, paths: list[Path], arguments: argparse.Namespace) -> Rows:
    rows = []
    for count in arguments.streams:
        processes, start = -(-count // _STREAMS_PER_PROCESS), time.time() + 8
        with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
            shares = [
                pool.submit(_callers, server.port, paths, range(first, count, processes), arguments.seconds, start)
                for first in range(processes)
            ]
        delays = [delay for share in shares for delay in share.result()[0]]
        rate = sum(share.result()[1] for share in shares) / count / arguments.seconds
        p50, p99 = np.percentile(delays, [50, 99])
        rows.append([f"{count} streams: delay of {len(delays)} finals, median and p99, s", f"{p50:.2f}, {p99:.2f}"])
        rows.append([f"{count} streams: new partials a second, each", f"{rate:.2f}"])
    return rows


def memory(server: Server, paths: list[Path], _: argparse.Namespace) -> Rows:
    pcm = read_pcm(paths[0], 8000)[:12_000].tobytes()

    async def vanish(times: int) -> None:
        for _ in range(times):
            socket = await connect(f"ws://127.0.0.1:{server.port}", compression=None)
            await socket.send(pcm)
            await socket.recv()
            socket.transport.abort()

    async def run(total: int) -> float:
        await asyncio.gather(*(vanish(total // 20) for _ in range(20)))
        await asyncio.sleep(3)
        return server.memory_mb()

    before, after = asyncio.run(run(300)), asyncio.run(run(1000))
    return [
        [
            "Memory before and after 1,000 dropped connections, MB",
            f"{before:,.0f}, {after:,.0f} ({after / before - 1:+.1%})",
        ]
    ]


def main() -> None:
    known = {each.__name__: each for each in (accuracy, streams, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="16 kHz FLAC files")
    parser.add_argument("which", nargs="+", choices=known)
    parser.add_argument("--streams", type=int, nargs="+", default=[8, 20])
    parser.add_argument("--seconds", type=float, default=90)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.flac"))
    with running_server() as server:
        rows = [row for name in arguments.which for row in known[name](server, paths, arguments)]
    print_table([f"{len(paths)} recordings", ""], rows)


if __name__ == "__main__":
    main()
