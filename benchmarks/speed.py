"""Throughput and the latency of one clip, from arrays in memory to text, beside the peers."""

from pathlib import Path

from benchmarks import peers, systems
from benchmarks.corpus import new_parser, print_table, read_corpus
from earful.options import DEFAULT_MODEL

PEERS = {
    "transformers": peers.transformers,
    "onnx-asr": peers.onnx_asr,
    "nemo": peers.nemo,
    "faster-whisper": peers.faster_whisper,
}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["transformers"])
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="to run each peer at, in place of its usual one")
    parser.add_argument("--onnx", type=Path, help="for onnx-asr: the folder of Parakeet's fp32 export")
    parser.add_argument("--nemo", type=Path, help="for NeMo: Parakeet's .nemo file")
    parser.add_argument("--precisions", nargs="+", default=["auto"])
    parser.add_argument("--repeat", type=int, default=1, help="copies of the manifest; a GPU needs 5 hours or more")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--warm-up", type=int, default=32, help="clips, for one copy of the manifest")
    parser.add_argument("--lone-runs", type=int, default=21)
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.manifest, arguments.repeat)
    model, sizes = arguments.model, [(size,) for size in arguments.batch_sizes or ()] or [()]
    sources = dict.fromkeys(PEERS, model) | {"onnx-asr": arguments.onnx, "nemo": arguments.nemo}
    if not all(sources[peer] for peer in arguments.peers):
        parser.error("onnx-asr needs --onnx, and nemo needs --nemo")
    others = [(PEERS[peer], sources[peer], *size) for peer in arguments.peers for size in sizes]
    kinds = [*others, *((systems.earful, model, precision) for precision in arguments.precisions)]
    rivals = [systems.System(arguments.manifest, arguments.repeat, *kind) for kind in kinds]
    warm_up = arguments.warm_up * arguments.repeat**2
    results = systems.race(rivals, corpus.seconds, warm_up, arguments.runs, arguments.lone_runs, len(others))
    print(f"{len(corpus.clips)} clips, {corpus.seconds:.0f} s, median of {arguments.runs} runs")
    print_table([*systems.RACE_HEADER, "WER %"], [[*row, f"{corpus.wer(texts):.2f}"] for row, texts in results])


if __name__ == "__main__":
    main()
