"""The same files through each interface, beside the library in the same run."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.dataset

from benchmarks.corpus import new_parser, print_table, read_corpus
from benchmarks.load import running_server
from earful import Engine

_EARFUL = [sys.executable, "-m", "earful"]


def command_line(files: list[Path]) -> list[str]:
    lines = subprocess.check_output([*_EARFUL, "transcribe", "--format", "json", *files]).splitlines()
    return [json.loads(line)["text"] for line in lines]


def bulk(files: list[Path]) -> list[str]:
    with tempfile.TemporaryDirectory() as output:
        subprocess.run([*_EARFUL, "bulk", files[0].parent, output], check=True, capture_output=True)
        return pyarrow.dataset.dataset(output).to_table().sort_by("id")["text"].to_pylist()


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--clients", type=int, default=16)
    arguments = parser.parse_args()
    corpus, results = read_corpus(arguments.manifest, arguments.repeat), {}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number:08}{path.suffix}") for number, path in enumerate(corpus.paths)]
        for file, path in zip(files, corpus.paths, strict=True):
            file.symlink_to(path)

        def measure(name: str, transcribe: Callable[[list[Path]], list[str]]) -> None:
            started = time.perf_counter()
            results[name] = transcribe(files), time.perf_counter() - started

        with Engine() as engine:
            engine.transcribe(files[:8])
            measure("`Engine.transcribe`, loaded", lambda files: [result.text for result in engine.transcribe(files)])
        measure("`earful transcribe`, whole command", command_line)
        with running_server() as server:
            server.load(files[:8], 8)
            measure(
                f"HTTP, {arguments.clients} clients, started", lambda files: server.load(files, arguments.clients).texts
            )
        measure("`earful bulk`, whole command", bulk)
    expected = next(iter(results.values()))[0]
    rows = [
        [name, f"{seconds:.1f}", f"{corpus.seconds / seconds:,.1f}", str(sum(map(str.__ne__, texts, expected)))]
        for name, (texts, seconds) in results.items()
    ]
    print(f"{len(files)} files, {corpus.seconds:.0f} s")
    print_table(["Interface", "Seconds", "Times real time", "Texts unlike the library's"], rows)


if __name__ == "__main__":
    main()
