"""Decoding and resampling to 16 kHz mono, against the bare library calls, for a short and a long file."""

import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import av
import numpy as np
import soundfile
import soxr

from benchmarks.corpus import new_parser, print_table, read_corpus, timed
from earful.audio.decode import decode
from earful.audio.samples import RATE
from earful.audio.sources import Reading


class Format(NamedTuple):
    name: str
    codec: str
    rate: int
    layout: str


FORMATS = {
    "flac": Format("FLAC, 16 kHz mono", "flac", RATE, "mono"),
    "flac44": Format("FLAC, 44.1 kHz stereo", "flac", 44_100, "stereo"),
    "wav": Format("WAV, 44.1 kHz stereo", "pcm_s16le", 44_100, "stereo"),
    "mp3": Format("MP3, 48 kHz mono", "libmp3lame", 48_000, "mono"),
    "opus": Format("Opus, 48 kHz mono", "libopus", 48_000, "mono"),
    "m4a": Format("M4A, 44.1 kHz stereo", "aac", 44_100, "stereo"),
}


def write(path: Path, samples: np.ndarray, format: Format) -> None:
    with av.open(str(path), "w") as output:
        stream = output.add_stream(format.codec, format.rate, layout=format.layout)
        frame = av.AudioFrame.from_ndarray(soxr.resample(samples, RATE, format.rate)[None], "flt", "mono")
        frame.sample_rate = format.rate
        output.mux([*stream.encode(frame), *stream.encode()])


def by_soundfile(path: Path) -> np.ndarray:
    samples, rate = soundfile.read(path, dtype="float32")
    samples = samples if samples.ndim == 1 else samples.mean(1)
    return samples if rate == RATE else soxr.resample(samples, rate, RATE)


def by_pyav(path: Path) -> np.ndarray:
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt", "mono", RATE)
        frames = [out for frame in [*container.decode(audio=0), None] for out in resampler.resample(frame)]
        return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def by_earful(path: Path) -> object:
    return list(decode(path, Reading()))


def main() -> None:
    speech, rows = np.concatenate(read_corpus(new_parser(__doc__).parse_args().manifest).clips), []
    with tempfile.TemporaryDirectory() as folder:
        for key, format in FORMATS.items():
            rows.append([format.name])
            for length, runs in ((7, 41), (600, 3)):
                write(path := Path(folder, f"clip.{key[:4]}"), np.resize(speech, length * RATE), format)
                readers = [by_earful, by_pyav] + [by_soundfile] * (key != "m4a")
                ours, *bare = map(
                    median, zip(*([timed(read, path)[0] for read in readers] for _ in range(runs)), strict=True)
                )
                rows[-1] += [f"{length / ours:,.0f}", f"{100 * min(bare) / ours:.0f}"]
    print_table(["Format", "7 s: times real time", "% of the faster library", "10 min: times real time", "%"], rows)


if __name__ == "__main__":
    main()
