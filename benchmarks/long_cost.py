"""What long recordings and the recovery of lost speech cost, in speed and in memory."""

import tempfile
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import soundfile

from benchmarks.corpus import new_parser, print_table, read_corpus, timed
from benchmarks.startup import measure
from earful import Engine
from earful.audio.samples import RATE
from earful.models.recovery import glance


def speeds(clips: list[np.ndarray], speech: np.ndarray) -> None:
    engine = Engine()

    def speed(sources: list[np.ndarray]) -> float:
        return sum(map(len, sources)) / RATE / timed(engine.transcribe, sources)[0]

    def bare(sources: list[np.ndarray]) -> float:
        with (
            patch(
                "earful.models.parakeet.listen_closely", lambda piece, _speller, guide, _attempts: glance(piece, guide)
            ),
            patch("earful.models.spelling.Speller.words", lambda *_: []),
        ):
            return speed(sources)

    speed(clips[:30])
    parts = [clips[number::8] for number in range(8)]
    first = [(speed(part), bare(part)) for part in parts[:4]]
    hour = speed([np.resize(speech, 3600 * RATE)])
    pairs = first + [(bare(part), speed(part))[::-1] for part in parts[4:]]
    short = median(ours for ours, _ in pairs)
    rows = [
        ["Short clips", f"{short:,.1f}", "100"],
        ["The same with no recovery and no words", "", f"{100 * median(plain / ours for ours, plain in pairs):.0f}"],
        ["One hour", f"{hour:,.1f}", f"{100 * hour / short:.0f}"],
    ]
    print_table(["Decoded audio", "Times real time", "% of short clips"], rows)


def memory(speech: np.ndarray, hours: float) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for seconds in (600, int(hours * 3600)):
            with soundfile.SoundFile(path := Path(folder, "long.flac"), "w", RATE, 1) as file:
                for left in range(seconds * RATE, 0, -len(speech)):
                    file.write(speech[:left])
            peak = measure("-m", "earful", "transcribe", "--format", "json", path)[1]
            rows.append([f"{seconds / 60:.0f} minutes", f"{peak / 1e6:,.0f}"])
    print_table(["`earful transcribe` on a FLAC of", "Peak memory, MB"], rows)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="long FLAC recordings")
    parser.add_argument("--memory-hours", type=float, help="measure memory at this length, in place of speed")
    arguments = parser.parse_args()
    speech = np.concatenate(
        [soundfile.read(path, dtype="float32")[0] for path in sorted(arguments.folder.glob("*.flac"))]
    )
    if arguments.memory_hours:
        memory(speech, arguments.memory_hours)
    else:
        speeds(read_corpus(arguments.manifest).clips, speech)


if __name__ == "__main__":
    main()
