"""A bulk job's rows in other forms."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import pyarrow as pa

from earful.errors import SetupError
from earful.formats.output.folder import Output
from earful.results import Transcript, Word

_CSV_COLUMNS = ["id", "path", "offset", "duration", "language", "text", "reference", "warnings", "error"]
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")


def write_json_lines(output: Output, file: TextIO) -> None:
    for _, part in output.read():
        for row in _rows(part.drop_columns("fingerprint")):
            if row["error"] and "embedding" in row:
                row["embedding"] = None  # JSON has no NaN.
            file.write(json.dumps(row, ensure_ascii=False) + "\n")


def write_csv(output: Output, file: TextIO) -> None:
    file.write("\ufeff")  # Excel takes a file without this mark for a local encoding.
    # Every text is quoted, so that a spreadsheet which splits at semicolons finds no formula inside one.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_CSV_COLUMNS)
    for row in _sorted_rows(output, _CSV_COLUMNS):
        row["warnings"] = "; ".join(row["warnings"])
        writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row.values())


def write_kaldi_text(output: Output, file: TextIO) -> None:
    """A failed input has its id alone, so that Kaldi's scoring counts its words as deleted."""
    rows = list(_sorted_rows(output, ["id", "text", "error"]))
    for key, line in kaldi_keys([row["id"] for row in rows]).items():
        file.write(f"{key} {'' if rows[line]['error'] else rows[line]['text']}".rstrip() + "\n")


def kaldi_key(name: str) -> str:
    return re.sub(r"\s", "_", name)


def kaldi_keys(ids: Sequence[str]) -> dict[str, int]:
    """Each id as Kaldi can hold it, with its place, in Kaldi's order."""
    places: dict[str, int] = {}
    for place, key in enumerate(map(kaldi_key, ids)):
        if places.setdefault(key, place) != place:
            raise SetupError(f"Kaldi's ids hold no spaces, and without them two ids are both {key}.")
    return dict(sorted(places.items()))


def recording_names(output: Output) -> list[str]:
    """Those that `recordings` gives."""
    parts = output.read(["id", "recording", "error"])
    return sorted({row["recording"] or row["id"] for _, part in parts for row in _rows(part) if not row["error"]})


def recordings(output: Output) -> Iterator[Transcript]:
    """The words of each recording, with its segments back in their places."""
    segmented: dict[str, list[Word]] = defaultdict(list)
    ends: dict[str, float] = defaultdict(float)
    for _, part in output.read(["id", "recording", "offset", "duration", "words", "error"]):
        for row in _rows(part):
            if row["error"]:
                continue
            words = [Word(**word) for word in row["words"]]
            if (name := row["recording"]) is None:
                yield Transcript(row["id"], row["duration"], words=tuple(words))
                continue
            offset = row["offset"]
            segmented[name] += (word._replace(start=word.start + offset, end=word.end + offset) for word in words)
            ends[name] = max(ends[name], offset + row["duration"])
    for name, words in segmented.items():
        yield Transcript(name, ends[name], words=tuple(sorted(words, key=lambda word: word.start)))


def _rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(256):
        yield from batch.to_pylist()


def _sorted_rows(output: Output, columns: list[str]) -> Iterator[dict[str, Any]]:
    if parts := [part for _, part in output.read(columns)]:
        yield from _rows(pa.concat_tables(parts).select(columns).sort_by("id"))
