"""Throughput and the latency of one clip, from arrays in memory to text, beside transformers."""

from benchmarks import systems
from benchmarks.corpus import new_parser, print_table, read_corpus


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--precisions", nargs="+", default=["auto"])
    parser.add_argument("--repeat", type=int, default=1, help="copies of the manifest; a GPU needs 5 hours or more")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.manifest, arguments.repeat)
    kinds = [(systems.transformers, "bfloat16"), *((systems.earful, precision) for precision in arguments.precisions)]
    rivals = [systems.System(arguments.manifest, arguments.repeat, *kind) for kind in kinds]
    results = systems.race(rivals, corpus.seconds, 32 * arguments.repeat**2, arguments.runs)
    print(f"{len(corpus.clips)} clips, {corpus.seconds:.0f} s, median of {arguments.runs} runs")
    print_table([*systems.RACE_HEADER, "WER %"], [[*row, f"{corpus.wer(texts):.2f}"] for row, texts in results])


if __name__ == "__main__":
    main()
