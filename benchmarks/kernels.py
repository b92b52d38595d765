"""Where a GPU's time goes, kernel by kernel, and how much of the wall time it is busy."""

import torch

from benchmarks.corpus import new_parser, print_table, read_corpus, timed
from earful import Engine


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--repeat", type=int, default=4)
    arguments = parser.parse_args()
    corpus, engine = (
        read_corpus(arguments.manifest, arguments.repeat),
        Engine(device="cuda", precision=arguments.precision),
    )
    engine.transcribe(corpus.clips)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        wall, _ = timed(engine.transcribe, corpus.clips)
    events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
    busy = sum(event.device_time_total for event in events) / 1000
    print(f"{corpus.seconds:.0f} s of audio in {wall * 1000:.0f} ms; kernels and copies on all streams: {busy:.0f} ms")
    rows = [[event.key[:60], str(event.count), f"{event.device_time_total / 1000:.1f}"] for event in events[:16]]
    print_table(["Kernel", "Launches", "ms"], rows)


if __name__ == "__main__":
    main()
