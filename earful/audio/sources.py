"""What can be transcribed, and how a reader is asked for it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import numpy.typing as npt

from earful.errors import TooLongError

Array = npt.NDArray[Any]


Opener = Callable[[], BinaryIO]
"""Opens a file anew, so that several threads can each read their own part of it."""


class Upload(NamedTuple):
    """A file's bytes, or a way to open it, with its name, whose extension tells a format that has no header."""

    name: str
    data: bytes | Opener


Source = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | Upload | Array | tuple[Array, int] | tuple[int, Array]
)

CUT_SHORT = "the file is cut short or damaged; this is what could be decoded"


def array_and_rate(source: object) -> tuple[Array, int] | None:
    """The parts of a pair such as soundfile's (samples, rate) or SciPy's (rate, samples)."""
    if isinstance(source, tuple) and len(source) == 2:
        for array, rate in (source, source[::-1]):
            if isinstance(array, np.ndarray) and isinstance(rate, int | float | np.number):
                return array, round(float(rate))
    return None


def is_one_source(value: object) -> bool:
    kinds = (str, os.PathLike, bytes, bytearray, memoryview, Upload, np.ndarray)
    return isinstance(value, kinds) or array_and_rate(value) is not None


@dataclass
class Reading:
    """One source being read: what is asked for, and what the user should hear of."""

    split_channels: bool = False
    max_hours: float = 24
    threads: int | None = None
    """For a long file that can be read in parallel. By default, every core."""
    warnings: list[str] = field(default_factory=list)
    rate: int | None = None
    """The source's own, once its first block is read."""

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def check_length(self, seconds: float) -> None:
        if seconds > self.max_hours * 3600:
            raise TooLongError(f"longer than the limit of {self.max_hours:g} hours, which max_hours sets")
