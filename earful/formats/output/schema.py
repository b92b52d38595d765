"""The columns of a bulk job's output."""

import math
from typing import Any

import pyarrow as pa

from earful.options import EngineOptions

_TIMES = [("start", pa.float64()), ("end", pa.float64())]


def transcript_schema(options: EngineOptions) -> pa.Schema:
    channel = [("channel", pa.int64())] if options.channels == "split" else []
    return _schema(
        ("language", pa.string()),
        ("text", pa.string()),
        ("words", pa.list_(pa.struct([("word", pa.string()), *_TIMES, ("confidence", pa.float64()), *channel]))),
        ("segments", pa.list_(pa.struct([*_TIMES, ("text", pa.string()), *channel]))),
        *[("alternatives", pa.list_(pa.struct([("text", pa.string()), ("score", pa.float64())])))] * (options.beam > 1),
    )


def embedding_schema(dimensions: int) -> pa.Schema:
    return _schema(("speech_duration", pa.float64()), ("embedding", pa.list_(pa.float32(), dimensions)))


def as_table(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    """A failed row's vector is all NaN: before version 26, pyarrow cannot read a file that has a null one."""
    if "embedding" in schema.names:
        nothing = [math.nan] * schema.field("embedding").type.list_size
        rows = [row | {"embedding": nothing} if row["error"] else row for row in rows]
    return pa.Table.from_pylist(rows, schema)


def _schema(*own: tuple[str, pa.DataType]) -> pa.Schema:
    return pa.schema(
        [
            ("id", pa.string()),
            ("path", pa.string()),
            ("duration", pa.float64()),
            *own,
            ("warnings", pa.list_(pa.string())),
            ("error", pa.string()),
            ("recording", pa.string()),
            ("offset", pa.float64()),
            ("reference", pa.string()),
            ("reference_language", pa.string()),
            ("fingerprint", pa.int64()),
        ]
    )
