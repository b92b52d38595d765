"""Whether speech is lost or misplaced in long recordings, and in short ones padded with silence.

The folder holds recordings, each with a .tsv of its sentences: start, end and text.
"""

import csv
from itertools import pairwise
from pathlib import Path

import jiwer
import numpy as np
import soundfile
from whisper_normalizer.english import EnglishTextNormalizer

from benchmarks.corpus import Corpus, new_parser, print_table, read_corpus
from earful import Engine, Transcript, Word
from earful.audio.samples import RATE

SHIFTS = (0, 0.04, 0.16, 7)


def zeros(seconds: float) -> np.ndarray:
    return np.zeros(round(seconds * RATE), np.float32)


class Chapters:
    """Long recordings, and what the engine makes of their sentences one by one."""

    def __init__(self, tables: list[Path], engine: Engine) -> None:
        clips, references, self.alone = [], [], []
        for table in tables:
            rows = list(csv.DictReader(table.read_text().splitlines(), delimiter="\t"))
            clips.append(soundfile.read(table.with_suffix(".flac"), dtype="float32")[0])
            references.append(" ".join(row["text"] for row in rows))
            bounds = [(round(float(row["start"]) * RATE), round(float(row["end"]) * RATE)) for row in rows]
            results = engine.transcribe([clips[-1][start:end] for start, end in bounds])
            self.alone.append(
                [
                    word
                    for (start, _), result in zip(bounds, results, strict=True)
                    for word in later(result, start / RATE)
                ]
            )
        self.corpus = Corpus(tables, clips, references)
        self.sentence_wer = self.corpus.wer([" ".join(word.word for word in words) for words in self.alone])

    def score(self, found: list[list[Word]]) -> list[str]:
        texts, normalize = [" ".join(word.word for word in words) for words in found], EnglishTextNormalizer()
        aligned = jiwer.process_words([*map(normalize, self.corpus.references)], [*map(normalize, texts)]).alignments
        missing = [run.ref_end_idx - run.ref_start_idx for runs in aligned for run in runs if run.type == "delete"]
        drifts = [drift for pair in zip(self.alone, found, strict=True) for drift in _drifts(*pair)]
        wer, on_time = self.corpus.wer(texts), 100 * np.mean(np.array(drifts) <= 0.1605, 0)
        return [
            f"{wer:.2f}",
            f"{wer - self.sentence_wer:+.2f}",
            str(max(missing, default=0)),
            *map("{:.1f}".format, on_time),
        ]


def later(result: Transcript, seconds: float) -> list[Word]:
    return [word._replace(start=word.start + seconds, end=word.end + seconds) for word in result.words]


def _drifts(expected: list[Word], found: list[Word]) -> list[tuple[float, float]]:
    """For each word that both have, the differences in its start and its end."""
    texts = (" ".join(word.word.lower().strip(".,?!") or "-" for word in words) for words in (expected, found))
    pairs = [
        (expected[run.ref_start_idx + number], found[run.hyp_start_idx + number])
        for run in jiwer.process_words(*texts).alignments[0]
        for number in range((run.ref_end_idx - run.ref_start_idx) * (run.type == "equal"))
    ]
    return [(abs(ours.start - theirs.start), abs(ours.end - theirs.end)) for ours, theirs in pairs]


def long_rows(engine: Engine, chapters: Chapters, brief: bool) -> list[list[str]]:
    rows, clips = [], chapters.corpus.clips
    for shift in SHIFTS[: 1 if brief else None]:
        results = engine.transcribe([np.concatenate([zeros(shift), clip]) for clip in clips])
        rows.append([f"Shifted by {shift} s", *chapters.score([later(result, -shift) for result in results])])
    if not brief:
        copies = -(-3600 // int(chapters.corpus.seconds))
        result = engine.transcribe(np.concatenate(clips * copies))
        bounds = np.cumsum([0, *map(len, clips)]) / RATE + (copies - 1) * chapters.corpus.seconds
        found = [
            [word for word in later(result, -start) if 0 <= (word.start + word.end) / 2 < end - start]
            for start, end in pairwise(bounds)
        ]
        rows.append([f"At the end of {result.duration / 60:.0f} minutes", *chapters.score(found)])
    return rows


def padded_rows(engine: Engine, corpus: Corpus) -> list[list[str]]:
    short = corpus.only(number for number, clip in enumerate(corpus.clips) if len(clip) < 3 * RATE)
    rows = []
    for pad in (0, 0.4, 3):
        results = engine.transcribe([np.concatenate([zeros(pad), clip, zeros(pad)]) for clip in short.clips])
        texts = [result.text for result in results]
        rows.append([f"{pad} s", str(len(texts)), str(texts.count("")), f"{short.wer(texts):.2f}"])
    return rows


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--brief", action="store_true", help="only the recordings as they are")
    arguments = parser.parse_args()
    engine = Engine(arguments.model)
    chapters = Chapters(sorted(arguments.folder.glob("*.tsv")), engine)
    print(f"{chapters.corpus.seconds:.0f} s; sentence by sentence, WER is {chapters.sentence_wer:.2f}%")
    header = ["Recordings", "WER %", "Above sentences", "Longest run missing", "Starts within 0.16 s, %", "Ends, %"]
    print_table(header, long_rows(engine, chapters, arguments.brief))
    if not arguments.brief:
        print_table(
            ["Zeros on each side", "Clips", "Empty", "WER %"], padded_rows(engine, read_corpus(arguments.manifest))
        )


if __name__ == "__main__":
    main()
