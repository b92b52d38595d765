"""The columns of a bulk job's output."""

import pyarrow as pa

from earful.options import TranscribeOptions


def schema(options: TranscribeOptions) -> pa.Schema:
    times = [("start", pa.float64()), ("end", pa.float64())]
    channel = [("channel", pa.int64())] if options.channels == "split" else []
    return pa.schema(
        [
            ("id", pa.string()),
            ("path", pa.string()),
            ("duration", pa.float64()),
            ("language", pa.string()),
            ("text", pa.string()),
            ("words", pa.list_(pa.struct([("word", pa.string()), *times, ("confidence", pa.float64()), *channel]))),
            ("segments", pa.list_(pa.struct([*times, ("text", pa.string()), *channel]))),
            ("warnings", pa.list_(pa.string())),
            ("error", pa.string()),
            ("recording", pa.string()),
            ("offset", pa.float64()),
            ("reference", pa.string()),
            ("reference_language", pa.string()),
            ("fingerprint", pa.int64()),
        ]
    )
