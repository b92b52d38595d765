"""Every feature through every interface, on a small input and on one ten times as large, beside its peer.

Library, HTTP, live and peer times are after a warm-up. Those of the command line and of bulk jobs are of the
whole command. WER is on the large input, and memory is the host's, of all the interface's processes.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import interfaces, peers
from benchmarks.corpus import Corpus, half_of, new_parser, print_row, print_table, read_corpus
from benchmarks.decoding import FORMATS, write
from benchmarks.interfaces import Files, Measured, Settings
from benchmarks.load import running_server
from earful.audio.samples import EXAMPLE_CLIP
from earful.options import DEFAULT_MODEL, DEFAULT_SPEAKER_MODEL, Task
from earful.search.ngram.lexicon import words_of

INTERFACES = ["peer", "library", "command", "http", "live", "bulk"]
_LONG = 3
"""A long recording has so many times the audio of the clips."""


class Feature(NamedTuple):
    name: str
    settings: Settings
    peer: tuple[object, ...] = ()
    task: Task = "transcribe"
    format: str = "flac"
    is_long: bool = False


def features(
    whisper: str, wav2vec2: str, speaker: str, lm: str | None, keywords: Path, onnx: Path | None
) -> list[Feature]:
    other_whisper = peers.faster_whisper if find_spec("faster_whisper") else peers.transformers
    other_speaker = (peers.speakerlab, speaker) if find_spec("speakerlab") else ()
    return [
        Feature("parakeet", {}, (peers.onnx_asr, onnx) if onnx else (peers.transformers, DEFAULT_MODEL)),
        Feature("long", {}, is_long=True),
        *(Feature(format, {}, format=format) for format in FORMATS if not format.startswith("flac")),
        Feature("beam", {"beam": 4} | ({"lm": lm} if lm else {})),
        Feature("keywords", {"keywords": keywords}),
        Feature("whisper", {"model": whisper, "language": "en"}, (other_whisper, whisper)),
        Feature("wav2vec2", {"model": wav2vec2}, (peers.transformers, wav2vec2)),
        Feature("embeddings", {"speaker_model": speaker}, other_speaker, "embed"),
    ]


def made(corpus: Corpus, seconds: float, feature: Feature, folder: Path) -> tuple[Files, Corpus]:
    some = corpus.lasting(seconds * (_LONG if feature.is_long else 1))
    if feature.is_long:
        some = Corpus(some.paths[:1], [np.concatenate(some.clips)], [" ".join(some.references)])
    folder /= f"{feature.format}-{seconds}-{feature.is_long}"
    paths = [folder / f"{number:08}.{feature.format}" for number in range(len(some.clips))]
    if not folder.exists():
        folder.mkdir()
        for path, clip in zip(paths, some.clips, strict=True):
            write(path, clip, FORMATS[feature.format])
    return Files(paths, some.seconds), some


def measurements(feature: Feature, wanted: list[str], clients: int, *sizes: Files) -> Iterator[tuple[str, Measured]]:
    task, settings = feature.task, feature.settings
    flags = interfaces.flags_of(settings)
    for each in {task, "transcribe"}:  # Whatever is done only once, such as a download, is done here.
        subprocess.run([sys.executable, "-m", "earful", each, EXAMPLE_CLIP, *flags], check=True, capture_output=True)
    if "peer" in wanted and feature.peer:
        yield interfaces.in_a_process(*sizes, interfaces.from_files, *feature.peer)
    if "library" in wanted:
        yield interfaces.in_a_process(*sizes, interfaces.library, task, settings)
    if "command" in wanted:
        yield "Command line", interfaces.command_line(task, settings, *sizes)
    if {"http", "live"} & set(wanted):
        with running_server(*flags) as server:
            if "http" in wanted:
                yield "HTTP", interfaces.http(server, clients, task, *sizes)
            if "live" in wanted and feature.format == "flac":  # A stream has no format but PCM.
                yield "Live" if task == "transcribe" else "Live, with text", interfaces.live(server, clients, *sizes)
    if "bulk" in wanted:
        yield "Bulk", interfaces.bulk(task, settings, *sizes)


def report(
    feature: Feature, found: Iterator[tuple[str, Measured]], small: Files, large: Files, corpus: Corpus, has_peer: bool
) -> None:
    peer = None
    for name, (start, short, long, peak, texts) in found:
        peer = peer or long
        is_alike = has_peer and (feature.task == "transcribe" or not any(texts))
        speeds = f"{small.seconds / short:,.1f}", f"{large.seconds / long:,.1f}", f"{peer / long:.2f}" * is_alike
        wer = f"{corpus.wer(texts):.2f}" if any(texts) and any(corpus.references) else ""
        print_row([feature.name, name, *speeds, wer, f"{peak / 1e9:.1f}", f"{start:.1f}"])


def write_keywords(corpus: Corpus, path: Path) -> None:
    """The thousand longest words of the references, or with none the names of Python's modules."""
    words = set(words_of(" ".join(corpus.references))) or set(sys.stdlib_module_names)
    path.write_text("\n".join(sorted(words, key=lambda word: (-len(word), word))[:1000]), "utf-8")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of the small input; a large GPU needs 1800")
    parser.add_argument("--features", nargs="+", help="default: all")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--clients", type=int, default=16, help="for HTTP and live; a large GPU needs 256")
    parser.add_argument("--held-out", action="store_true", help="only the speakers that no default was chosen on")
    parser.add_argument("--lm", help="an ARPA file for the beam")
    parser.add_argument("--onnx", type=Path, help="Parakeet's fp32 export, to make onnx-asr its peer on a CPU")
    parser.add_argument("--whisper", default="openai/whisper-base")
    parser.add_argument("--wav2vec2", default="facebook/wav2vec2-base-960h")
    parser.add_argument("--speaker-model", default=DEFAULT_SPEAKER_MODEL)
    arguments = parser.parse_args()
    corpus, wanted, seconds = read_corpus(arguments.manifest), arguments.interfaces, arguments.seconds
    corpus = half_of(corpus, tuning=False) if arguments.held_out else corpus
    with tempfile.TemporaryDirectory() as folder:
        write_keywords(corpus, keywords := Path(folder, "keywords.txt"))
        known = features(
            arguments.whisper, arguments.wav2vec2, arguments.speaker_model, arguments.lm, keywords, arguments.onnx
        )
        if set(names := arguments.features or [it.name for it in known]) - {it.name for it in known}:
            parser.error(f"the features are {', '.join(it.name for it in known)}")
        header = "Small, times real time", "Large", "Against the peer", "WER %", "Peak GB", "Start-up, s"
        print_table(["Feature", "Interface", *header], [])
        for feature in (it for it in known if it.name in names):
            (small, _), (large, said) = (made(corpus, n * seconds, feature, Path(folder)) for n in (1, 10))
            found = measurements(feature, wanted, arguments.clients, small, large)
            report(feature, found, small, large, said, bool(feature.peer) and "peer" in wanted)


if __name__ == "__main__":
    main()
