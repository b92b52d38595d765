"""A manifest's clips, and scoring transcripts of them."""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jiwer
import numpy as np
from whisper_normalizer.english import EnglishTextNormalizer

from earful.audio.convert import as_float
from earful.audio.decode import decode
from earful.audio.samples import RATE
from earful.audio.sources import Reading
from earful.errors import EarfulError
from earful.formats.manifests import read_inputs
from earful.options import ManifestOptions
from earful.stores import Stores


class Corpus(NamedTuple):
    paths: list[Path]
    clips: list[np.ndarray]
    references: list[str]

    @property
    def seconds(self) -> float:
        return sum(map(len, self.clips)) / RATE

    def only(self, numbers: Iterable[int]) -> "Corpus":
        numbers = list(numbers)
        return Corpus(*([column[number] for number in numbers] for column in self))

    def lasting(self, seconds: float) -> "Corpus":
        """The first clips that add up to so much, starting again if they run out."""
        lengths = [len(clip) for clip in self.clips] * (int(seconds / self.seconds) + 1)
        return self.only(n % len(self.clips) for n in range(np.searchsorted(np.cumsum(lengths), seconds * RATE) + 1))

    def errors(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each clip's word errors and reference words, after Whisper's English normaliser."""
        normalize, counts = EnglishTextNormalizer(), {}
        for pair in set(zip(self.references, texts, strict=True)):
            found = jiwer.process_words(*map(normalize, pair))
            missed = found.substitutions + found.deletions
            counts[pair] = (missed + found.insertions, missed + found.hits)
        errors, words = np.array([counts[pair] for pair in zip(self.references, texts, strict=True)]).T
        return errors, words

    def wer(self, texts: list[str]) -> float:
        errors, words = self.errors(texts)
        return float(100 * errors.sum() / words.sum())


def read_corpus(manifest: Path, repeat: int = 1) -> Corpus:
    """In a seeded random order. Each repeat is read again, so that no two clips share memory."""
    stores = Stores()
    try:
        items = read_inputs(stores.add(str(manifest)), ManifestOptions(), stores) * repeat
        if any(item.stretch or item.audio.kind != "file" for item in items):
            raise SystemExit(f"{manifest} has segments, shards or commands, and the peers need whole files.")
        items = [items[number] for number in np.random.default_rng(0).permutation(len(items))]
        paths = [Path(item.audio.location) for item in items]
        clips = [as_float(np.concatenate(list(decode(path, Reading())))[:, 0]) for path in paths]
    except EarfulError as error:
        raise SystemExit(f"{manifest}: {error}") from None
    return Corpus(paths, clips, [item.reference or "" for item in items])


def half_of(corpus: Corpus, tuning: bool) -> Corpus:
    """Defaults were chosen on every other speaker, who is what a file's name has before its first dash."""
    speakers = [path.stem.partition("-")[0] for path in corpus.paths]
    wanted = set(sorted(set(speakers))[not tuning :: 2])
    return corpus.only(number for number, speaker in enumerate(speakers) if speaker in wanted)


def with_noise(samples: np.ndarray, decibels: float | None) -> np.ndarray:
    """White, and so far below the speech."""
    if decibels is None:
        return samples
    noise = np.random.default_rng(0).normal(0, samples.std() * 10 ** (-decibels / 20), len(samples))
    return samples + noise.astype(np.float32)


def timed(work: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path, help="a folder or a manifest of files, as for `earful bulk`")
    return parser


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print_row(row)


def print_row(row: list[str]) -> None:
    print("| " + " | ".join(row) + " |", flush=True)
