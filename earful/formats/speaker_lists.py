"""Trial lists and `utt2spk` files, whose names are matched to an output's ids."""

import csv
import os
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from earful.audio.decode import EXTENSIONS
from earful.errors import SetupError
from earful.formats.manifests.item import wrong
from earful.formats.manifests.lines import read_lines
from earful.stores import Stores

_LABELS = dict.fromkeys(("target", "tgt", "1", "1.0", "true"), True)
_LABELS |= dict.fromkeys(("nontarget", "non-target", "imp", "impostor", "0", "0.0", "false"), False)
_SAMPLED_LINES = 200
_AMBIGUOUS = -1


class Trials(NamedTuple):
    pairs: npt.NDArray[np.intp]
    """[trials, 2], as places among the ids."""
    is_target: npt.NDArray[np.bool_]


class _Names(dict[str, int | None]):
    """Each name's place among the ids, or None. A name may also lack the extension, or have Kaldi's dashes."""

    def __init__(self, ids: Sequence[str]) -> None:
        super().__init__(zip(ids, range(len(ids)), strict=True))
        self._ids, self._loose = ids, dict[str, int]()

    def __missing__(self, name: str) -> int | None:
        if not self._loose:
            for place, key in enumerate(map(_loosely, self._ids)):
                self._loose[key] = _AMBIGUOUS if key in self._loose else place
        found = self._loose.get(_loosely(name), _AMBIGUOUS)
        self[name] = None if found == _AMBIGUOUS else found
        return self[name]


def _loosely(name: str) -> str:
    stem, extension = os.path.splitext(name := name.strip().replace("\\", "/").removeprefix("./"))
    return "_".join((stem if extension.lower() in EXTENSIONS else name).replace("/", "-").split())


def read_trials(given: str, ids: Sequence[str]) -> Trials:
    """Kaldi's lines are `a b target`, and VoxCeleb's `1 a b`."""
    names, places = _Names(ids), array("q")
    rows = _rows(given, 3)
    head = list(islice(rows, _SAMPLED_LINES))
    # Ids may be numbers, so the label is on the side where most lines have one.
    votes = [sum(len(row) == 3 and row[side].lower() in _LABELS for _, row in head) for side in (0, 2)]
    label, one, other = (0, 1, 2) if votes[0] > votes[1] else (2, 0, 1)
    for line, row in chain(head, rows):
        if len(row) != 3 or (is_target := _LABELS.get(row[label].lower())) is None:
            if not places and all(names[name] is None for name in row):
                continue  # a title or a header
            raise wrong(given, line, "a trial is two ids and then target or nontarget, or 1 or 0 and then two ids.")
        first, second = names[row[one]], names[row[other]]
        if first is None or second is None:
            missing = row[one] if first is None else row[other]
            raise wrong(given, line, f"the output has no id {missing}. Its ids look like {ids[0]}.")
        places.extend((first, second, is_target))
    if not places:
        raise SetupError(f"{given} has no trials: lines such as `a b target`, or `1 a b`.")
    table = np.asarray(places, np.intp).reshape(-1, 3)
    return Trials(table[:, :2], table[:, 2] == 1)


def read_speakers(given: str, ids: Sequence[str]) -> tuple[dict[str, list[int]], int]:
    """From `utt2spk`: each speaker's places among the ids, and how many of its clips are not among them."""
    names, absent = _Names(ids), 0
    speakers: dict[int, str] = {}
    for line, row in _rows(given, 2):
        if (place := names[row[0]]) is None:
            absent += bool(speakers)  # Those before the first clip may be a title or a header.
        elif len(row) != 2:
            raise wrong(given, line, "it should hold a clip's id and then its speaker's.")
        elif speakers.setdefault(place, row[1]) != row[1]:
            raise wrong(given, line, f"{row[0]} already has the speaker {speakers[place]}.")
    if not speakers:
        raise SetupError(f"No line of {given} starts with an id of the output. Its ids look like {ids[0]}.")
    places: dict[str, list[int]] = {}
    for place, speaker in speakers.items():
        places.setdefault(speaker, []).append(place)
    return places, absent


def _rows(given: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and fields, split at whatever gives most of the first lines so many."""
    stores = Stores()
    lines = read_lines(stores, stores.add(given))
    head = list(islice(lines, _SAMPLED_LINES))
    fits = {mark: sum(len(row) == width for row in _split(iter(head), mark)) for mark in ("\t", ";", ",", None)}
    separator = max(fits, key=fits.__getitem__) if any(fits.values()) else None
    for line, row in enumerate(_split(chain(head, lines), separator), 1):
        if row and not row[0].startswith("#"):
            yield line, row


def _split(lines: Iterator[str], mark: str | None) -> Iterator[list[str]]:
    if mark is None:
        return map(str.split, lines)
    # A line at a time, so that a stray quote cannot swallow the next.
    rows = (next(csv.reader([line], delimiter=mark), []) if '"' in line else line.split(mark) for line in lines)
    return ([*filter(None, map(str.strip, row))] for row in rows)
