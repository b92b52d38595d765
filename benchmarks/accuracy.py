"""Each precision's word error rate against fp32's, and whether batching changes any transcript."""

import numpy as np

from benchmarks import peers, systems
from benchmarks.corpus import new_parser, print_table, read_corpus
from earful.options import DEFAULT_MODEL


def difference_interval(errors: np.ndarray, baseline: np.ndarray, words: np.ndarray) -> np.ndarray:
    """A paired bootstrap over clips: the 95% interval of the difference in WER."""
    draws = np.random.default_rng(0).integers(len(words), size=(5000, len(words)))
    return np.percentile(100 * (errors - baseline)[draws].sum(1) / words[draws].sum(1), [2.5, 97.5])


def simulated(model: str, precision: str) -> tuple[str, systems.Runnable]:
    """A GPU precision's rounding on the CPU: the twins round wherever the kernels do, and more."""
    from unittest.mock import patch

    import torch

    from earful.kernels.backend import Backend

    with patch("earful.engine.worker.choose_backend", return_value=Backend(torch.device("cpu"), precision)):
        name, transcribe = systems.earful(model, "auto")
    return f"{name}, simulated", transcribe


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--precisions", nargs="*", default=["auto"])
    parser.add_argument("--simulate", nargs="*", default=[], help="GPU precisions to imitate on the CPU")
    parser.add_argument("--reference", action="store_true", help="also run transformers in fp32, clip by clip")
    parser.add_argument("--alone", action="store_true", help="also run each clip alone")
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.manifest)
    kinds = [(systems.earful, precision) for precision in ["fp32", *arguments.precisions]]
    kinds += [(simulated, precision) for precision in arguments.simulate]
    kinds += [(peers.transformers, 1, "float32")] * arguments.reference
    rows, exact = [], None
    for system, *settings in kinds:
        name, transcribe = system(arguments.model, *settings)
        texts = transcribe(corpus.clips)
        exact = exact or texts
        (errors, words), baseline = corpus.errors(texts), corpus.errors(exact)[0]
        low, high = difference_interval(errors, baseline, words)
        changed = "not run"
        if arguments.alone and system is systems.earful:
            changed = str(sum(transcribe([clip]) != [text] for clip, text in zip(corpus.clips, texts, strict=True)))
        above = f"{corpus.wer(texts) - corpus.wer(exact):+.2f} ({low:+.2f} to {high:+.2f})"
        rows.append([name, f"{corpus.wer(texts):.2f}", above, str(sum(map(str.__ne__, texts, exact))), changed])
        del transcribe
    print(f"{len(corpus.clips)} clips, {words.sum()} words")
    print_table(["System", "WER %", "Above fp32 (95%)", "Texts unlike fp32's", "Texts that differ alone"], rows)


if __name__ == "__main__":
    main()
