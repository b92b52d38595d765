"""Spans and what was heard in them as Arrow columns, so that they pass between processes in shared memory.

A row holds any number of pieces. Other columns travel along untouched.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from earful.audio.cut import Piece
from earful.engine.listen import Heard
from earful.engine.prepare import Span
from earful.search.tokens import TOKEN_FIELDS

_PLACE = [("start", pa.int64()), ("length", pa.int64()), ("channel", pa.int64())]
_HEARD = pa.list_(pa.struct([*_PLACE, ("tokens", pa.binary()), ("missed", pa.list_(pa.list_(pa.int64())))]))


def span_columns(span: Span) -> dict[str, pa.Array]:
    """One row."""
    audio = [np.ascontiguousarray(piece.samples).view(np.uint8) for piece in span.pieces]
    # Arrow's own builder would copy the audio again each time its buffer grew.
    buffers = [np.cumsum([0, *map(len, audio)], dtype=np.int64), np.concatenate([np.zeros(0, np.uint8), *audio])]
    pieces = pa.Array.from_buffers(pa.large_binary(), len(audio), [None, *map(pa.py_buffer, buffers)])
    places = [(piece.start, len(piece.samples), piece.channel) for piece in span.pieces]
    return {
        "audio": pa.ListArray.from_arrays([0, len(audio)], pieces),
        "places": pa.array([places], pa.list_(pa.struct(_PLACE))),
        "language": pa.array([span.language], pa.string()),
    }


def read_spans(table: pa.Table) -> Iterator[Span]:
    """Each row's span, without copying its samples."""
    for audio, places, language in zip(table["audio"], table["places"].to_pylist(), table["language"], strict=True):
        _, offsets, data = audio.values.buffers()
        bounds = np.frombuffer(offsets or b"", np.int64)[audio.values.offset :].tolist()
        pieces = []
        for place, first, last in zip(places, bounds, bounds[1:], strict=False):
            dtype = np.int16 if last - first == 2 * place["length"] else np.float32
            pieces.append(Piece(np.frombuffer(data, dtype, place["length"], first), place["start"], place["channel"]))
        yield Span(pieces, language.as_py())


def heard_column(rows: Sequence[Sequence[Heard]]) -> pa.Array:
    return pa.array([[(*heard[:3], heard.tokens.tobytes(), heard.missed) for heard in row] for row in rows], _HEARD)


def with_heard(table: pa.Table, rows: Sequence[Sequence[Heard]]) -> pa.Table:
    return table.drop_columns(["audio", "places", "language"]).append_column("heard", heard_column(rows))


def read_heard(table: pa.Table) -> Iterator[list[Heard]]:
    for row in table["heard"].to_pylist():
        yield [
            Heard(**heard | {"tokens": np.frombuffer(heard["tokens"], np.float32).reshape(-1, TOKEN_FIELDS)})
            for heard in row
        ]
