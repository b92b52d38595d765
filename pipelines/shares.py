"""Sharing the inputs out among decoding tasks, by how much audio they are likely to hold."""

import pickle
from collections.abc import Hashable, Iterator, Mapping

from earful.formats.manifests.item import Audio, Item
from earful.stores import Stamp
from pipelines.plan import Input

_BYTES_A_SECOND = {".wav": 40_000, ".sph": 16_000, "flac": 18_000}
_COMPRESSED_BYTES_A_SECOND = 8000
_COMMAND_SECONDS = 30
_LEAST_SECONDS = 1.0
"""An input costs about this much however short it is."""
_LONGEST_STATED = 24 * 3600
_CELLS_TOGETHER = 1000


def likely_seconds(each: Input) -> float:
    item, audio, stretch = each.item, each.item.audio, each.item.stretch
    if stretch and stretch.end and not stretch.in_samples:
        seconds = stretch.end - stretch.start
    elif item.seconds:
        seconds = item.seconds
    elif audio.kind == "command":
        seconds = _COMMAND_SECONDS
    else:
        whole = each.stamp.size if each.stamp else 0
        size = audio.place[1] if audio.kind == "bytes" else whole
        rate = _BYTES_A_SECOND.get((audio.name or audio.location)[-4:].lower(), _COMPRESSED_BYTES_A_SECOND)
        seconds = size / rate if size <= whole else _COMMAND_SECONDS
    return min(max(seconds, _LEAST_SECONDS), _LONGEST_STATED)


def share_out(inputs: list[Input], likely: Mapping[str, float], seconds: float) -> Iterator[list[Input]]:
    """Shares of about `seconds`, given each id's. Longer ones go first, so that none is left for the end."""
    runs: dict[Hashable, list[Input]] = {}
    for each in inputs:
        audio = each.item.audio
        # A recording's segments stay together, and so do Parquet cells, which are read a row group at a time.
        key = (audio.location, audio.place[0], audio.place[1] // _CELLS_TOGETHER) if audio.kind == "cell" else audio
        runs.setdefault(key, []).append(each)
    lengths = [sum([likely[each.item.id] for each in run]) for run in runs.values()]
    long = [(length, run) for length, run in zip(lengths, runs.values(), strict=True) if length > seconds]
    yield from (run for _, run in sorted(long, key=lambda pair: -pair[0]))
    share: list[Input] = []
    filled = 0.0
    for length, run in zip(lengths, runs.values(), strict=True):
        if length <= seconds:
            share += run
            filled += length
            if filled >= seconds:
                yield share
                share, filled = [], 0
    if share:
        yield share


def pack(share: list[Input]) -> bytes:
    """As plain tuples, which pickle several times faster than named ones."""
    return pickle.dumps([(item[0], item[1][:], item[2:], stamp and stamp[:]) for item, stamp in share])


def unpack(share: bytes) -> list[Input]:
    rows = pickle.loads(share)
    return [Input(Item(name, Audio(*audio), *rest), stamp and Stamp(*stamp)) for name, audio, rest, stamp in rows]
