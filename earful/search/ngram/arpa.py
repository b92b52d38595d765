"""Reading an ARPA file, plain or gzipped."""

import gzip
import math
import re
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from earful.errors import SetupError

START, END, UNKNOWN = b"<s>", b"</s>", b"<unk>"
MOST_ORDERS = 10

_COUNT = re.compile(rb"ngram\s+(\d{1,3})\s*=\s*(\d{1,12})")
_LONGEST_LINE = 1 << 16
_NEVER = -99.0


class Level(NamedTuple):
    """The n-grams of one order. Its numbers are natural logarithms."""

    words: npt.NDArray[np.int32]  # [n-grams, order]
    probabilities: npt.NDArray[np.float32]
    backoffs: npt.NDArray[np.float32]
    lines: npt.NDArray[np.int64]


class Arpa(NamedTuple):
    path: Path
    words: list[bytes]
    """In the order of the first level."""
    levels: list[Level]


def wrong(path: Path, line: int, cause: str) -> SetupError:
    return SetupError(f"{path}, line {line}: {cause}", "lm")


def read_arpa(path: Path) -> Arpa:
    try:
        with path.open("rb") as file:
            if (start := file.peek(8)).startswith(b"mmap lm "):
                raise SetupError(f"{path} is KenLM's binary form. Give the ARPA file that it was built from.", "lm")
            stream = gzip.GzipFile(fileobj=file) if start.startswith(b"\x1f\x8b") else file
            return _Reader(path, iter(lambda: stream.readline(_LONGEST_LINE), b"")).read()
    except (OSError, EOFError, zlib.error) as error:
        raise SetupError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.", "lm") from None


class _Reader:
    def __init__(self, path: Path, lines: Iterator[bytes]) -> None:
        self._path, self._lines = path, enumerate(lines, 1)
        self._number, self._line = 0, b""
        self._ids: dict[bytes, int] = {}

    def read(self) -> Arpa:
        self._number = next((number for number, line in self._lines if line.strip().endswith(b"\\data\\")), 0)
        if not self._number:
            raise SetupError(
                f"{self._path} is no ARPA file: it has no \\data\\ line. `earful lm` makes one from text.", "lm"
            )
        counts: list[int] = []
        while (count := _COUNT.fullmatch(self._next())) and int(count[1]) == len(counts) + 1 <= MOST_ORDERS:
            counts.append(int(count[2]))
        if not counts or not counts[0] or count:
            raise self._wrong(f"the header should count the n-grams of each order, from 1 up to at most {MOST_ORDERS}.")
        levels = [self._level(order, count) for order, count in enumerate(counts, 1)]
        self._expect("\\end\\")
        return Arpa(self._path, list(self._ids), levels)

    def _level(self, order: int, count: int) -> Level:
        self._expect(f"\\{order}-grams:")
        words, numbers, lines, ids, self._line = array("i"), array("d"), array("q"), self._ids, b""
        for number, line in self._lines:
            self._number = number
            if not (fields := line.split()):
                continue
            if line.lstrip().startswith(b"\\"):
                self._line = line.strip()
                break
            if not order < len(fields) <= order + 2:
                raise self._wrong(f"a {order}-gram is a probability, {order} words and perhaps a back-off weight.")
            if order == 1 and ids.setdefault(fields[1], len(ids)) != len(lines):
                raise self._wrong(f"the word {_shown(fields[1])} is there twice.")
            try:
                words.extend(map(ids.__getitem__, fields[1 : order + 1]))
                numbers.extend((float(fields[0]), float(fields[-1]) if len(fields) > order + 1 else 0.0))
            except KeyError as error:
                raise self._wrong(f"the word {_shown(error.args[0])} is not among the 1-grams.") from None
            except ValueError:
                raise self._wrong("the probability or the back-off weight is not a number.") from None
            lines.append(self._number)
        if len(lines) != count:
            cut = "" if self._line else " The file is cut short."
            raise self._wrong(f"there are {len(lines):,} {order}-grams, and the header says {count:,}.{cut}")
        probabilities, backoffs = np.maximum(np.asarray(numbers).reshape(-1, 2).T, _NEVER)
        if len(bad := np.flatnonzero(~((probabilities <= 0) & (backoffs <= -_NEVER)))):
            raise wrong(self._path, lines[bad[0]], "its numbers should be logarithms, and a probability's 0 or less.")
        natural = (np.float32(math.log(10)) * each.astype(np.float32) for each in (probabilities, backoffs))
        return Level(np.asarray(words, np.int32).reshape(-1, order), next(natural), next(natural), np.asarray(lines))

    def _next(self) -> bytes:
        """The next line that is not empty, or nothing at the end."""
        self._number, self._line = next(((n, it.strip()) for n, it in self._lines if it.strip()), (self._number, b""))
        return self._line

    def _expect(self, line: str) -> None:
        if self._line != line.encode():
            raise self._wrong(f"{line} should be here." if self._line else f"the file is cut short before {line}")

    def _wrong(self, cause: str) -> SetupError:
        return wrong(self._path, self._number, cause)


def _shown(word: bytes) -> str:
    return repr(word[:50].decode(errors="replace"))
