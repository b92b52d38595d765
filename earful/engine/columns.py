"""Spans and what was heard in them as Arrow columns, so that they pass between processes in shared memory.

A row holds any number of spans. Other columns travel along untouched.
"""

import pickle
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from earful.audio.cut import Piece
from earful.models.listening import Heard, Span
from earful.options import CallOptions

_PLACES = pa.list_(pa.struct([("start", pa.int64()), ("length", pa.int64()), ("channel", pa.int64())]))
_COUNTS = pa.list_(pa.struct([("pieces", pa.int64()), ("recalled", pa.int64())]))


def span_columns(spans: Sequence[Span]) -> dict[str, pa.Array]:
    """One row."""
    pieces = [piece for span in spans for piece in (*span.pieces, *span.recalled)]
    audio = [np.ascontiguousarray(piece.samples).view(np.uint8) for piece in pieces]
    # Arrow's own builder would copy the audio again each time its buffer grew.
    buffers = [np.cumsum([0, *map(len, audio)], dtype=np.int64), np.concatenate([np.zeros(0, np.uint8), *audio])]
    values = pa.Array.from_buffers(pa.large_binary(), len(audio), [None, *map(pa.py_buffer, buffers)])
    return {
        "audio": pa.ListArray.from_arrays([0, len(audio)], values),
        "places": pa.array([[(piece.start, len(piece.samples), piece.channel) for piece in pieces]], _PLACES),
        "counts": pa.array([[(len(span.pieces), len(span.recalled)) for span in spans]], _COUNTS),
    }


def read_spans(table: pa.Table, options: CallOptions) -> Iterator[list[Span]]:
    """Each row's spans, without copying their samples."""
    rows = zip(table["audio"], table["places"].to_pylist(), table["counts"].to_pylist(), strict=True)
    for audio, places, counts in rows:
        pieces = _pieces(audio.values, places)
        yield [
            Span(list(islice(pieces, each["pieces"])), options, list(islice(pieces, each["recalled"])))
            for each in counts
        ]


def _pieces(audio: pa.Array, places: list[dict[str, int]]) -> Iterator[Piece]:
    _, offsets, data = audio.buffers()
    bounds = np.frombuffer(offsets or b"", np.int64)[audio.offset :].tolist()
    for place, first, last in zip(places, bounds, bounds[1:], strict=False):
        dtype = np.int16 if last - first == 2 * place["length"] else np.float32
        yield Piece(np.frombuffer(data, dtype, place["length"], first), place["start"], place["channel"])


def with_heard(table: pa.Table, rows: Sequence[list[Heard]]) -> pa.Table:
    heard = pa.array(map(pickle.dumps, rows), pa.large_binary())
    return table.drop_columns(["audio", "places", "counts"]).append_column("heard", heard)


def read_heard(table: pa.Table) -> Iterator[list[Heard]]:
    return map(pickle.loads, table["heard"].to_pylist())
