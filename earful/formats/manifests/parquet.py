"""Parquet with a column of paths, or with the recordings themselves as Hugging Face stores them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from earful.formats.manifests.columns import Columns
from earful.formats.manifests.item import Audio, Context, Item
from earful.stores import explained

_BYTES_A_SECOND = 20_000


def read_parquet(manifest: str, context: Context) -> Iterator[Item]:
    """No audio is read here. A row's number stands for its line."""
    with explained(f"read {manifest}"), context.stores.open(manifest) as source:
        file = pyarrow.parquet.ParquetFile(source)
        columns = Columns(file.schema_arrow.names, manifest, 1, context)
        column, line = columns.of["audio"], 0
        kind = file.schema_arrow.field(column).type
        fields = [field.name for field in kind] if pa.types.is_struct(kind) else []
        holds_audio = "bytes" in fields or "array" in fields or "binary" in str(kind)
        paths = [f"{column}.path"] if "path" in fields else [] if holds_audio else [column]
        wanted = [*{name for name in columns.of.values() if name != column}, *paths]
        for group in range(file.num_row_groups):
            about = file.metadata.row_group(group)
            embedded = holds_audio and not _has_no_bytes(about, column)
            rows = file.read_row_group(group, wanted).to_pylist() if wanted else [{} for _ in range(about.num_rows)]
            for number, row in enumerate(rows):
                line += 1
                path = row.get(column)
                row[column] = path.get("path") if isinstance(path, dict) else path
                if not embedded:
                    yield columns.item(row, line)
                    continue
                row[column] = row[column] or f"{manifest.rpartition('/')[2]}#{line}"
                item = columns.item(row, line, Audio(manifest, "cell", (group, number), column))
                yield item._replace(seconds=item.seconds or about.total_byte_size / about.num_rows / _BYTES_A_SECOND)


def _has_no_bytes(group: Any, column: str) -> bool:
    """Hugging Face leaves them out where the path says it all."""
    chunks = (group.column(number) for number in range(group.num_columns))
    counts = next((chunk.statistics for chunk in chunks if chunk.path_in_schema == f"{column}.bytes"), None)
    return bool(counts and counts.null_count == group.num_rows)
