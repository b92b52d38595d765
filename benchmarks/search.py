"""Beam search, language models and keywords.

`accuracy` and `keywords` are on the speakers that no default was chosen on.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import jiwer
import numpy as np
import torch

from benchmarks.accuracy import difference_interval
from benchmarks.corpus import Corpus, half_of, new_parser, print_table, read_corpus, timed
from benchmarks.remembering import remembering
from earful import Engine
from earful.models.catalog import open_model
from earful.models.parakeet.network import ParakeetNetwork
from earful.options import DEFAULT_MODEL
from earful.scoring.normalize import normalizer
from earful.search.ngram.lexicon import words_of
from earful.search.ngram.training import Corpus as Text

_COMMON_WORDS = 3000


def texts_of(engine: Engine, clips: list[np.ndarray], **settings: object) -> list[str]:
    return [result.text for result in engine.transcribe(clips, **settings)]


def marks(texts: list[str]) -> tuple[int, int]:
    """Capitals, and punctuation marks."""
    return sum(map(str.isupper, " ".join(texts))), sum(letter in ".,?!;:" for letter in " ".join(texts))


def accuracy(corpus: Corpus, model: str, lm: Path) -> None:
    rows, greedy = [], None
    for name, settings in {
        "Greedy": {},
        "With the model": {"lm": lm},
        "Beam 4": {"beam": 4},
        "Both": {"beam": 4, "lm": lm},
    }.items():
        with Engine(model, **settings) as engine:
            texts = texts_of(engine, corpus.clips)
        errors, words = corpus.errors(texts)
        greedy = errors if greedy is None else greedy
        interval = "{:+.2f} to {:+.2f}".format(*difference_interval(errors, greedy, words))
        rows.append([name, f"{corpus.wer(texts):.2f}", interval, *map(str, marks(texts))])
    print_table(["Search", "WER %", "Against greedy (95%)", "Capitals", "Punctuation marks"], rows)


def rare_words(corpus: Corpus, text: Path) -> list[str]:
    """Those of the references that are not among the text's commonest."""
    normalize = normalizer("en")
    common = {word for word, _ in Counter(normalize(text.read_text("utf-8")).split()).most_common(_COMMON_WORDS)}
    written = set(words_of(" ".join(corpus.references)))  # not the normaliser's own spellings
    return sorted({word for each in corpus.references for word in normalize(each).split()} & written - common)


def wrong_words(reference: str, text: str) -> tuple[list[str], int, int]:
    """The reference's words that the text lacks, the words that it adds, and the reference's length."""
    found = jiwer.process_words(normalizer("en")(reference), normalizer("en")(text))
    wrong = [run for run in found.alignments[0] if run.type in ("substitute", "delete")]
    words = found.references[0]
    return [word for run in wrong for word in words[run.ref_start_idx : run.ref_end_idx]], found.insertions, len(words)


def keyword_lists(corpus: Corpus, greedy: list[str], rare: list[str]) -> tuple[list[set[str]], list[list[str]]]:
    """Each clip's rare words that greedy gets wrong, and a list of 100 with them and others that it lacks."""
    random, missed, lists = np.random.default_rng(0), [], []
    for reference, text in zip(corpus.references, greedy, strict=True):
        missed.append(set(wrong_words(reference, text)[0]).intersection(rare))
        others = sorted(set(rare) - set(words_of(reference)))
        lists.append([*sorted(missed[-1]), *random.choice(others, 100 - len(missed[-1]), replace=False).tolist()])
    return missed, lists


def recall(corpus: Corpus, missed: list[set[str]], texts: list[str]) -> tuple[int, float]:
    """How many of those words are wrong, and the WER on all others."""
    still = others = words = 0
    for reference, wanted, text in zip(corpus.references, missed, texts, strict=True):
        wrong, added, length = wrong_words(reference, text)
        own = sum(word in wanted for word in wrong)
        still, others, words = still + own, others + len(wrong) - own + added, words + length - len(wanted)
    return still, 100 * others / words


def with_lists(engine: Engine, clips: list[np.ndarray], lists: list[list[str]], **settings: object) -> list[str]:
    with ThreadPoolExecutor(64) as callers:
        return list(callers.map(lambda clip, it: engine.transcribe(clip, keywords=it, **settings).text, clips, lists))


def thousand_words(text: Path) -> list[str]:
    """Ordinary long ones, which sound like many that are said."""
    return sorted({word for word in words_of(text.read_text("utf-8")) if len(word) > 6})[::3][:1000]


def keywords(corpus: Corpus, model: str, text: Path) -> None:
    with Engine(model) as plain, Engine(model, beam=4) as beam:
        greedy = texts_of(plain, corpus.clips)
        missed, lists = keyword_lists(corpus, greedy, rare_words(corpus, text))
        wrong, others = recall(corpus, missed, greedy)
        rows = [["Greedy, with no keywords", "0", f"{others:.2f}", f"{corpus.wer(greedy):.2f}"]]
        for name, engine in {"Greedy": plain, "Beam 4": beam}.items():
            still, others = recall(corpus, missed, with_lists(engine, corpus.clips, lists))
            misled = corpus.wer(texts_of(engine, corpus.clips, keywords=thousand_words(text)))
            rows.append([name, f"{100 * (1 - still / wrong):.0f}", f"{others:.2f}", f"{misled:.2f}"])
    header = f"Of {wrong} rare words, % recovered", "WER % on the others", "WER % with 1,000 ordinary words"
    print_table(["Search", *header], rows)


def speed(corpus: Corpus, model: str, lm: Path, text: Path) -> None:
    plain, beam = Engine(model), Engine(model, beam=4, lm=lm if open_model(model).word_costs else None)
    runs = {
        "Greedy": partial(texts_of, plain),
        "Greedy, 1,000 keywords": partial(texts_of, plain, keywords=thousand_words(text)),
        "Beam 4, with the model if it takes one": partial(texts_of, beam),
    }
    rounds = [[timed(run, corpus.clips)[0] for run in runs.values()] for _ in range(4)][1:]
    rows = [
        [
            name,
            f"{median(corpus.seconds / it[n] for it in rounds):,.1f}",
            f"{median(100 * it[0] / it[n] for it in rounds):.0f}",
        ]
        for n, name in enumerate(runs)
    ]
    print_table(["Search", "Times real time", "% of greedy"], rows)


def load() -> None:
    """Of made-up words in Zipf's proportions, each time in a new process."""
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("etaoinshrdlucmfwypvbgk"), random.integers(3, 11))) for _ in range(200_000)]
    shares = 1 / np.arange(1, len(words) + 1)
    drawn = random.choice(len(words), (145_000, 20), p=shares / shares.sum()).tolist()
    script = (
        "import sys, time; from earful.models.catalog import *; from earful.search.ngram.store import *; "
        "letters = open_model(DEFAULT_MODEL).letters; started = time.time(); "
        "load_language_model(sys.argv[1], letters); print(f'{time.time() - started:.1f}')"
    )
    with tempfile.TemporaryDirectory() as folder, patch.dict("os.environ", EARFUL_CACHE=folder):
        with open(path := f"{folder}/large.arpa", "w") as file:
            count = Text([words[number] for number in line] for line in drawn).write_arpa(3, file)
        times = [subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() for _ in range(2)]
    print(f"{count:,} n-grams: {times[0]} s at first, then {times[1]} s")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("text", type=Path, help="for the language model, and to tell rare words")
    parser.add_argument("parts", nargs="+", choices=["accuracy", "keywords", "speed", "load"])
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--repeat", type=int, default=1, help="for speed, which takes all speakers")
    arguments = parser.parse_args()
    whole, text, model = read_corpus(arguments.manifest, arguments.repeat), arguments.text, arguments.model
    half = half_of(whole, tuning=False)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "earful", "lm", text, lm := Path(folder, "text.arpa")], check=True)
        parts = {
            "accuracy": partial(accuracy, half, model, lm),
            "keywords": partial(keywords, half, model, text),
            "speed": partial(speed, whole, model, lm, text),
            "load": load,
        }
        # On a CPU the encoder is nearly all of the time, and every search gets the same rows from it.
        with nullcontext() if torch.cuda.is_available() else remembering(ParakeetNetwork):
            for part in sorted({"accuracy", "keywords"}.intersection(arguments.parts)):
                parts[part]()
        for part in sorted({"speed", "load"}.intersection(arguments.parts)):
            parts[part]()


if __name__ == "__main__":
    main()
