"""The lines of a text file."""

import io
from collections.abc import Iterator

from earful.errors import SetupError
from earful.stores import Stores, explained


def read_lines(stores: Stores, location: str) -> Iterator[str]:
    """With their ends. A name that ends in .gz or the like is decompressed."""
    with explained(f"read {location}"):
        system, path = stores.locate(location)
        with io.TextIOWrapper(system.open_input_stream(path), "utf-8-sig", "surrogateescape", newline="") as text:
            for number, line in enumerate(text, 1):
                try:
                    line.isascii() or line.encode()
                except UnicodeError:
                    raise SetupError(f"{location}, line {number}: this is not UTF-8 text; save it as UTF-8.") from None
                yield line


def keyed_lines(stores: Stores, location: str) -> Iterator[tuple[int, str, str]]:
    """The number, first word and rest of each line, as Kaldi and LibriSpeech write them."""
    for number, line in enumerate(read_lines(stores, location), 1):
        if words := line.split(None, 1):
            yield number, words[0], words[1].strip() if len(words) > 1 else ""
