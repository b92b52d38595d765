"""Speaker embeddings against 3D-Speaker's own code (pip install --no-deps speakerlab).

A clip's speaker is what its file's name has before the first dash, and its session what it has before the last.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import systems
from benchmarks.corpus import new_parser, print_table, read_corpus, timed
from benchmarks.peers import speakerlab
from earful.audio.samples import RATE
from earful.formats.output.folder import Output
from earful.formats.output.schema import as_table, embedding_schema
from earful.options import DEFAULT_SPEAKER_MODEL
from earful.scoring.trials import Tradeoff, cosines
from earful.stores import Stores


def earful(model: str, precision: str, remove_silence: bool) -> tuple[str, systems.Runnable]:
    from earful import Engine

    engine = Engine(speaker_model=model, precision=precision, remove_silence=remove_silence)
    name = f"Earful {engine.precision}{'' if remove_silence else ', silence kept'}"
    return name, lambda clips: [result.embedding for result in engine.embed(clips)]


def accuracy(manifest: Path, model: str) -> None:
    names = np.array([path.stem for path in read_corpus(manifest).paths])
    pairs = np.stack(np.triu_indices(len(names), 1), 1)
    is_target, is_one_session = (
        np.equal(*part[pairs].T) for part in (np.char.partition(names, "-")[:, 0], np.char.rpartition(names, "-")[:, 0])
    )
    kinds = [(speakerlab, model, False), *((earful, model, *it) for it in [("fp32", 0), ("auto", 0), ("auto", 1)])]
    rows, exact = [], None
    for kind in kinds:
        system = systems.System(manifest, 1, *kind)
        found = system.run()[1]
        vectors = np.array([np.full(max(map(np.size, found)), np.nan) if it is None else it for it in found])
        exact = vectors if exact is None else exact
        close = cosines(np.concatenate([exact, vectors]), np.arange(2 * len(exact)).reshape(2, -1).T)
        scores = np.nan_to_num(cosines(vectors, pairs), nan=-1)
        rate, threshold = Tradeoff.of(scores, is_target).equal_error()
        apart, at = Tradeoff.of(scores[~is_one_session], is_target[~is_one_session]).equal_error()
        rates = f"{100 * rate:.3f} at {threshold:.3f}", f"{100 * apart:.3f} at {at:.3f}"
        rows.append([system.name, f"{np.nanmin(close):.6f}", *rates, str(np.isnan(close).sum())])
    print(f"{len(pairs):,} pairs, {is_target.sum():,} of one speaker, {is_one_session.sum():,} of one session")
    print_table(["System", "Least cosine with the reference", "EER %", "Across sessions", "Refused"], rows)


def speed(manifest: Path, model: str, repeat: int) -> None:
    rivals = [systems.System(manifest, repeat, *kind) for kind in [(speakerlab, model), (earful, model, "auto", True)]]
    rows = [row for row, _ in systems.race(rivals, read_corpus(manifest, repeat).seconds, 32 * repeat**2, 3)]
    print_table(systems.RACE_HEADER, rows)


def lengths(manifest: Path, model: str) -> None:
    """Every run has lengths that no earlier one had."""
    embed, speech = earful(model, "auto", True)[1], np.concatenate(read_corpus(manifest).clips)
    random = np.random.default_rng(0)

    def times_real_time(sizes: np.ndarray) -> float:
        starts = random.integers(len(speech) - sizes.max(), size=len(sizes))
        clips = [speech[start : start + size] for start, size in zip(starts, sizes, strict=True)]
        return sizes.sum() / RATE / timed(embed, clips)[0]

    times_real_time(np.full(100, 5 * RATE))
    different = random.choice(np.arange(2 * RATE, 8 * RATE), (3, 1000), replace=False)
    runs = [(times_real_time(np.full(1000, 5 * RATE)), times_real_time(sizes)) for sizes in different]
    shares = ", ".join(f"{100 * varied / equal:.0f}%" for equal, varied in runs)
    equal, varied = map(median, zip(*runs, strict=True))
    print(f"1,000 clips of 5 s: {equal:,.0f}x. 1,000 new lengths from 2 to 8 s: {varied:,.0f}x ({shares}).")


def trials() -> None:
    random = np.random.default_rng(0)
    ids = [f"id{number // 100:05}/{number:011}/00001.wav" for number in range(150_000)]
    with tempfile.TemporaryDirectory() as folder, (output := Output(f"{folder}/out", Stores())).claimed():
        output.write_record({"finished": True, "settings": {"task": "embed"}})
        vectors = random.standard_normal((len(ids), 192), np.float32)
        rows = [{"id": name, "embedding": vector, "error": None} for name, vector in zip(ids, vectors, strict=True)]
        output.add(as_table(rows, embedding_schema(192)))
        pairs = random.integers(len(ids), size=(1_000_000, 2)).tolist()
        Path(folder, "trials").write_text("".join(f"{one % 2} {ids[one]} {ids[other]}\n" for one, other in pairs))
        command = [sys.executable, "-m", "earful", "score", "out", "--trials=trials"]
        took, _ = timed(lambda: subprocess.run(command, cwd=folder, check=True))
        print(f"A million trials among {len(ids):,} clips, the whole command: {took:.1f} s")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=["accuracy", "speed", "lengths", "trials"])
    parser.add_argument("--speaker-model", default=DEFAULT_SPEAKER_MODEL)
    parser.add_argument("--repeat", type=int, default=1, help="copies of the manifest; a GPU needs 5 hours or more")
    arguments = parser.parse_args()
    given = arguments.manifest, arguments.speaker_model
    parts = {
        "accuracy": partial(accuracy, *given),
        "speed": partial(speed, *given, arguments.repeat),
        "lengths": partial(lengths, *given),
        "trials": trials,
    }
    for part in arguments.parts:
        parts[part]()


if __name__ == "__main__":
    main()
