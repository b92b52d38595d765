"""Manifests in text: JSON Lines, tables, and plain lists of paths. Their contents tell them apart."""

import csv
import json
import logging
import os
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import Any

from earful.audio.decode import EXTENSIONS
from earful.formats.manifests.columns import Columns, find_column
from earful.formats.manifests.item import Audio, Context, Item, locate, wrong
from earful.formats.manifests.lines import read_lines

log = logging.getLogger(__name__)

_SEPARATORS = ",\t;|"
_LINES_SEARCHED = 30
"""For a header below a title."""
_LONGEST_FIELD = 1 << 26


def read_text(manifest: str, context: Context) -> Iterator[Item]:
    rest = read_lines(context.stores, manifest)
    head = list(islice(rest, _LINES_SEARCHED))
    lines = chain(head, rest)
    filled = [(number, line.strip()) for number, line in enumerate(head, 1) if _is_filled(line)]
    if filled and (filled[0][1].startswith(("{", "[{")) or filled[0][1] == "["):
        return _json_lines(lines, manifest, context)
    for number, line in enumerate(head, 1):
        if separator := _header_separator(line.lstrip("# "), context):
            return _table(chain([line.lstrip("# ")], islice(lines, number, None)), number, separator, manifest, context)
        if _is_filled(line) and _is_path(line, manifest, context):
            if context.options.audio_column is None:
                if number > filled[0][0]:
                    log.info("%s: the lines above line %d are no paths, and are taken for a title.", manifest, number)
                return _paths(islice(lines, number - 1, None), number, manifest, context)
            break
    if not filled:
        return _paths(lines, 1, manifest, context)
    number, line = filled[0]
    raise wrong(
        manifest,
        number,
        f"{line[:200]!r} is not a recording's path, a JSON object, or a header with a column such as "
        f"{context.options.audio_column or 'path'}. Add a header, or name the column with --audio-column.",
    )


def _is_filled(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _unquoted(field: str) -> str:
    inner = field[1:-1]
    return (
        inner.replace('""', '"')
        if len(field) > 1 and field[0] == field[-1] == '"' and '"' not in inner.replace('""', "")
        else field
    )


def _is_path(line: str, manifest: str, context: Context) -> bool:
    written = _unquoted(line.strip())
    looks_right = os.path.splitext(written)[1].lower() in EXTENSIONS
    return looks_right or context.stores.is_file(locate(context.root_for(manifest), written))


def _header_separator(line: str, context: Context) -> str | None:
    separator = max(_SEPARATORS, key=line.count)
    names = [_unquoted(name.strip()) for name in line.split(separator)]
    return separator if find_column("audio", names, context.options) else None


def _paths(lines: Iterator[str], first: int, manifest: str, context: Context) -> Iterator[Item]:
    root = context.root_for(manifest)
    for number, line in enumerate(lines, first):
        if _is_filled(line):
            written = _unquoted(line.strip())
            yield Item(written, Audio(locate(root, written)), manifest, number)


def _json_lines(lines: Iterator[str], manifest: str, context: Context) -> Iterator[Item]:
    by_keys: dict[tuple[str, ...], Columns] = {}
    for number, line in enumerate(lines, 1):
        if not _is_filled(line):
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too large")
            raise wrong(
                manifest, number, f"this is not JSON ({cause}). Each line should be one whole object."
            ) from None
        if not isinstance(row, dict):
            raise wrong(manifest, number, "each line should be one JSON object.")
        if (keys := tuple(row)) not in by_keys:
            by_keys[keys] = Columns(list(keys), manifest, number, context)
        yield by_keys[keys].item(row, number)


def _table(lines: Iterator[str], first: int, separator: str, manifest: str, context: Context) -> Iterator[Item]:
    rows = _rows(lines, first, separator, manifest)
    names = [name.strip() for name in next(rows)[1]]
    columns = Columns(names, manifest, first, context, decimal_comma=separator != ",")
    for number, fields in rows:
        if any(map(str.strip, fields[len(names) :])):
            cause = (
                f"there are {len(fields)} fields and {len(names)} columns. Put text that holds {separator!r} in quotes."
            )
            raise wrong(manifest, number, cause)
        if any(map(str.strip, fields)) and fields != names:  # Files joined end to end repeat their header.
            row: dict[str, Any] = dict(zip(names, fields, strict=False))
            yield columns.item(row, number)


def _rows(lines: Iterator[str], first: int, separator: str, manifest: str) -> Iterator[tuple[int, list[str]]]:
    """Common Voice quotes nothing, and a sentence of its may open a quotation that never closes. So between
    tabs a quotation mark counts only where the lines do not fit the header without it."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    pairs, number, width = pairwise(chain(lines, [""])), first, None
    for line, following in pairs:
        width = line.count(separator) if width is None else width
        fits = line.count(separator) == width and (following.count(separator) == width or not following.strip())
        if '"' not in line or (separator in "\t|" and fits):
            yield number, list(map(_unquoted, line.rstrip("\r\n").split(separator)))
            number += 1
            continue
        rest = chain([line], (more for more, _ in pairs))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            yield number, next(reader)
        except csv.Error as error:
            raise wrong(manifest, number, f"its quotation marks do not match ({error}).") from None
        number += reader.line_num
