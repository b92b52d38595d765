"""A bulk job's embeddings, by clip and by speaker."""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from earful.errors import SetupError
from earful.formats.output.export import kaldi_keys
from earful.formats.output.folder import Output


class Vectors(NamedTuple):
    ids: list[str]
    matrix: npt.NDArray[np.float32]
    """A line for each id. One that failed is all NaN."""

    @property
    def is_good(self) -> npt.NDArray[np.bool_]:
        return ~np.isnan(self.matrix[:, 0])


def read_vectors(output: Output) -> Vectors:
    ids, blocks = [], []
    for _, part in output.read(["id", "embedding"]):
        ids += part["id"].to_pylist()
        column = part["embedding"].combine_chunks()
        blocks.append(column.flatten().to_numpy().reshape(-1, column.type.list_size))
    if not ids:
        raise SetupError(f"{output.location} has no rows yet.")
    return Vectors(ids, np.concatenate(blocks))


def by_speaker(clips: Vectors, lines: Mapping[str, list[int]]) -> tuple[Vectors, list[int]]:
    """The mean of each speaker's good clips, as Kaldi's `ivector-mean` takes it, and how many those are."""
    is_good = clips.is_good
    good = [[line for line in each if is_good[line]] for each in lines.values()]
    means = np.full((len(good), clips.matrix.shape[1]), np.nan, np.float32)
    for mean, each in zip(means, good, strict=True):
        if each:
            mean[:] = clips.matrix[each].mean(0)
    return Vectors(list(lines), means), list(map(len, good))


def write_archive(vectors: Vectors, ark: Path) -> None:
    """Kaldi's binary archive and its script file, in Kaldi's order, without the vectors that failed."""
    header, is_good = b"\0BFV \4" + struct.pack("<i", vectors.matrix.shape[1]), vectors.is_good
    with ark.open("wb") as archive, ark.with_suffix(".scp").open("wb") as script:
        location = bytes(ark.absolute())
        for key, line in kaldi_keys(vectors.ids).items():
            if is_good[line]:
                archive.write(f"{key} ".encode())
                script.write(b"%s %s:%d\n" % (key.encode(), location, archive.tell()))
                archive.write(header + vectors.matrix[line].astype("<f4").tobytes())
