"""The server under load, beside `Engine.transcribe` in the same run.

On a large GPU, use --clients 256 --repeat 40.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.corpus import Corpus, new_parser, print_table, read_corpus, timed
from benchmarks.load import Server, running_server
from earful import Engine
from earful.audio.samples import RATE


def under_load(server: Server, engine: Engine, corpus: Corpus, clients: int, runs: int) -> list[list[str]]:
    library, loads = [], []
    for _ in range(runs):
        took, results = timed(engine.transcribe, corpus.paths)
        expected = [result.text for result in results]
        library.append(took)
        loads.append(server.load(corpus.paths, clients))
    seconds = statistics.median(load.seconds for load in loads)
    shares = [100 * alone / load.seconds for alone, load in zip(library, loads, strict=True)]
    p50, p99 = 1000 * np.percentile([latency for load in loads for latency in load.latencies], [50, 99])
    differing = sum(text != wanted for load in loads for text, wanted in zip(load.texts, expected, strict=True))
    return [
        ["`Engine.transcribe`, times real time", f"{corpus.seconds / statistics.median(library):,.1f}"],
        [f"{clients} clients, times real time", f"{corpus.seconds / seconds:,.1f}"],
        ["The same, % of the library", f"{statistics.median(shares):.0f} ({min(shares):.0f} to {max(shares):.0f})"],
        ["Requests a second", f"{len(corpus.paths) / seconds:,.1f}"],
        ["Latency, median and p99, ms", f"{p50:,.0f}, {p99:,.0f}"],
        ["Texts unlike the library's", f"{differing} of {runs * len(expected)}"],
    ]


def lone_and_long(server: Server, engine: Engine, corpus: Corpus, minutes: float, folder: Path) -> list[list[str]]:
    lone = corpus.paths[int(np.argmin([abs(len(clip) - 7 * RATE) for clip in corpus.clips]))]
    long = folder / "long.flac"
    soundfile.write(long, np.resize(np.concatenate(corpus.clips), int(minutes * 60 * RATE)), RATE)
    rows = []
    for name, file, runs in (("A lone 7 s clip", lone, 31), (f"A FLAC of {minutes:g} minutes", long, 1)):
        times = [timed(engine.transcribe, file)[0] for _ in range(runs)]
        served = statistics.median(server.load([file] * runs, 1).latencies)
        rows.append([f"{name}, ms (the library's)", f"{1000 * served:,.0f} ({1000 * statistics.median(times):,.0f})"])
    return rows


def memory_growth(server: Server, corpus: Corpus, clients: int, requests: int) -> list[list[str]]:
    """On the shortest clips: what leaks, leaks by the request."""
    shortest = sorted(range(len(corpus.clips)), key=lambda number: len(corpus.clips[number]))[:20]
    files = [corpus.paths[shortest[number % len(shortest)]] for number in range(requests)]
    server.load(files[: requests // 10], clients)
    before = server.memory_mb()
    server.load(files, clients)
    after = server.memory_mb()
    return [
        [
            f"Memory before and after {requests:,} requests, MB",
            f"{before:,.0f}, {after:,.0f} ({after / before - 1:+.1%})",
        ]
    ]


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--long-minutes", type=float, default=60)
    parser.add_argument("--memory-requests", type=int, help="measure only the growth of memory over so many")
    arguments = parser.parse_args()
    corpus, clients = read_corpus(arguments.manifest, arguments.repeat), arguments.clients
    with Engine() as engine, running_server() as server, tempfile.TemporaryDirectory() as folder:
        engine.transcribe(corpus.paths[: 4 * clients])
        server.load(corpus.paths[: 4 * clients], clients)
        if arguments.memory_requests:
            rows = memory_growth(server, corpus, clients, arguments.memory_requests)
        else:
            rows = under_load(server, engine, corpus, clients, arguments.runs)
            rows += lone_and_long(server, engine, corpus, arguments.long_minutes, Path(folder))
    print_table([f"{len(corpus.paths)} clips, {corpus.seconds:.0f} s", ""], rows)


if __name__ == "__main__":
    main()
