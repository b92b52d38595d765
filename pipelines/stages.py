"""The stages on either side of the model actor.

Between them a row holds a bounded amount of audio: several whole inputs, or a part of a long one. What
is heard in such parts goes to the driver, so no audio is shuffled to bring them together.
"""

import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import ray

from earful.audio.samples import RATE
from earful.engine import columns
from earful.errors import SetupError
from earful.formats.manifests.item import as_text
from earful.formats.output.schema import as_table
from earful.machine import keep_freed_memory
from earful.models.listening import Heard, Span
from earful.ray_cluster import is_retry
from earful.stores import is_uri
from pipelines.isolation import isolated_events
from pipelines.plan import Input, fingerprint
from pipelines.reading import End, Reader, by_recording
from pipelines.shares import unpack


class Part(NamedTuple):
    """Of an input, in one row. Most inputs have only one."""

    input: Input
    number: int
    pieces: int
    end: End | None
    """In the last."""


class Delivery(NamedTuple):
    """What the driver gets for a row."""

    rows: pa.Table
    parts: list[tuple[Part, list[Heard]]]
    seconds: float
    """Of audio."""
    idle_seconds: float


@dataclass(frozen=True)
class Stages:
    reader: Reader
    row_seconds: int
    schema: pa.Schema

    def prepare(self, share: bytes) -> Iterator[pa.Table]:
        """Run again, it gives the same rows: Ray passes over those that it already has."""
        keep_freed_memory()
        recordings = by_recording(unpack(share))
        _check_shared(recordings[0][0])
        events = isolated_events(self.reader, recordings) if is_retry() else self.reader.events(recordings)
        parts: list[Part] = []
        row: list[Span] = []
        samples = 0
        for each in (each for inputs in recordings for each in inputs):
            number = pieces = 0
            while isinstance(event := next(events), Span):
                if samples >= self.row_seconds * RATE:
                    if pieces:
                        parts.append(Part(each, number, pieces, None))
                        number, pieces = number + 1, 0
                    yield _row(parts, row)
                    parts, row, samples = [], [], 0
                row.append(event)
                pieces += len(event.pieces)
                samples += event.length
            parts.append(Part(each, number, pieces, event))
        yield _row(parts, row)

    def assemble(self, batch: pa.Table) -> pa.Table:
        rows, unfinished, samples = [], [], 0
        for parts, pieces in zip(batch["parts"].to_pylist(), map(iter, columns.read_heard(batch)), strict=True):
            for part in pickle.loads(parts):
                heard = list(islice(pieces, part.pieces))
                samples += sum(piece.length for piece in heard if piece.channel == 0)
                if part.end and not part.number:
                    rows.append(self.result(part, heard))
                else:
                    unfinished.append((part, heard))
        delivery = Delivery(self.table(rows), unfinished, samples / RATE, sum(batch["idle"].to_pylist()))
        return pa.table({"delivery": [pickle.dumps(delivery)]})

    def result(self, last: Part, heard: list[Heard]) -> dict[str, Any]:
        (item, stamp), end, options = last.input, last.end, self.reader.options
        assert end
        model = self.reader.choice.open()
        result = (
            model.failed(item.id, end.error) if end.error else model.assemble(item.id, heard, end.warnings, options)
        )
        return dict(result.as_dict()) | {
            "path": as_text(item.audio.location) + " |" * (item.audio.kind == "command"),
            "recording": item.stretch and item.stretch.recording,
            "offset": end.offset,
            "reference": item.reference,
            "reference_language": item.language,
            "fingerprint": fingerprint(item, stamp),
        }

    def table(self, results: list[dict[str, Any]]) -> pa.Table:
        return as_table(results, self.schema)


def _check_shared(each: Input) -> None:
    """For a node that joined late. One file may have been deleted since the driver saw it, but hardly its folder."""
    audio = each.item.audio
    folder = audio.name if audio.kind == "command" else os.path.dirname(audio.location)
    if (each.stamp or audio.kind == "command") and not is_uri(folder) and not os.path.isdir(folder):
        raise unshared(folder)


def unshared(path: str) -> SetupError:
    return SetupError(
        f"The node {ray.util.get_node_ip_address()} does not have {as_text(path)}. "
        "Put it on a disk that every node mounts at that path, or in a store such as S3."
    )


def _row(parts: list[Part], spans: list[Span]) -> pa.Table:
    return pa.table({"parts": [pickle.dumps(parts)], **columns.span_columns(spans)})
