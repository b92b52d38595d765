"""The stages on either side of the model actor.

Between them a row holds a bounded amount of audio: several whole files, or a part of a long one. The
parts' tokens wait in a folder until the job ends, so no audio is shuffled to bring them together.
"""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.feather

from earful.audio.samples import RATE
from earful.engine import columns
from earful.engine.assemble import assemble, failed
from earful.engine.listen import Heard
from earful.engine.prepare import Prepared, Span
from earful.errors import AudioError
from earful.formats.parquet import schema
from earful.models.catalog import open_model
from earful.options import ClusterOptions

_ROW_SAMPLES = 1400 * RATE
_FILES = pa.list_(
    pa.struct(
        [
            ("path", pa.binary()),  # A file's name need not be valid UTF-8.
            ("pieces", pa.int64()),
            ("part", pa.int64()),
            ("whole", pa.bool_()),
            ("warnings", pa.list_(pa.string())),
            ("error", pa.string()),
        ]
    )
)


@dataclass(frozen=True)
class Stages:
    options: ClusterOptions
    folder: Path
    parts_folder: Path

    def prepare(self, batch: pa.Table) -> Iterator[pa.Table]:
        model, language = open_model(self.options.model), self.options.language
        files: list[dict[str, Any]] = []
        row, samples = Span([], language), 0
        for path in (path for group in batch["paths"].to_pylist() for path in group):
            prepared = Prepared(os.fsdecode(path), model, self.options)
            files.append({"path": path, "pieces": 0, "part": 0, "whole": True})
            try:
                for span in prepared:
                    if samples >= _ROW_SAMPLES:
                        file = files.pop()
                        if file["pieces"]:
                            files.append(file | {"whole": False})
                            file |= {"pieces": 0, "part": file["part"] + 1, "whole": False}
                        yield _row(files, row)
                        files, row, samples = [file], Span([], language), 0
                    row.pieces.extend(span.pieces)
                    files[-1]["pieces"] += len(span.pieces)
                    samples += sum(len(piece.samples) for piece in span.pieces)
            except AudioError as error:
                files[-1]["error"] = str(error)
            files[-1]["warnings"] = prepared.warnings
        yield _row(files, row)

    def assemble(self, batch: pa.Table) -> pa.Table:
        """The rows of the whole files."""
        rows = []
        for files, pieces in zip(batch["files"].to_pylist(), map(iter, columns.read_heard(batch)), strict=True):
            for file in files:
                heard = list(islice(pieces, file["pieces"]))
                if file["whole"]:
                    rows.append(self._result(file, heard))
                    continue
                folder = self.parts_folder / hashlib.sha256(file["path"]).hexdigest()
                folder.mkdir(parents=True, exist_ok=True)
                part = pa.table({"files": pa.array([[file]], _FILES), "heard": columns.heard_column([heard])})
                pyarrow.feather.write_feather(part, folder / f"{file['part']:08}")
        return pa.Table.from_pylist(rows, schema(self.options))

    def join_parts(self) -> Iterator[pa.Table]:
        """The row of each file that came in parts."""
        for folder in sorted(self.parts_folder.glob("*")):
            parts = pa.concat_tables(map(pyarrow.feather.read_table, sorted(folder.iterdir())))
            heard = [piece for part in columns.read_heard(parts) for piece in part]
            yield pa.Table.from_pylist([self._result(parts["files"][-1][0].as_py(), heard)], schema(self.options))

    def _result(self, file: dict[str, Any], heard: list[Heard]) -> dict[str, Any]:
        path = Path(os.fsdecode(file["path"]))
        name, model = _as_text(path.relative_to(self.folder)), open_model(self.options.model)
        result = (
            failed(name, file["error"])
            if file["error"]
            else assemble(name, heard, file["warnings"], model, self.options)
        )
        return result.as_dict() | {"path": _as_text(path)}


def _row(files: list[dict[str, Any]], span: Span) -> pa.Table:
    return pa.table({"files": pa.array([files], _FILES), **columns.span_columns(span)})


def _as_text(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")
