"""Text as the scorers see it: letters in one case, with no punctuation, however a model cuts it into tokens."""

import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache, cached_property

import numpy as np
import numpy.typing as npt


@cache
def _folded_letter(letter: str) -> str:
    kind = unicodedata.category(letter)
    if letter in "'\u2019":
        return "'"
    if letter.isspace() or kind == "Pd" or letter in "/_":
        return " "
    return letter.casefold().removesuffix("\u0307") if kind[0] in "LMN" else ""


def fold(text: str) -> str:
    """Dashes become spaces."""
    return "".join(map(_folded_letter, text if text.isascii() else unicodedata.normalize("NFC", text)))


def _folded_token(token: bytes) -> bytes:
    try:
        return fold(token.decode()).encode()
    except UnicodeDecodeError:  # a part of a character
        return token.lower()


class Letters:
    """A vocabulary's tokens, folded. Tokens that are then alike are one unit, and unit 0 has no letters."""

    def __init__(self, tokens: Iterable[bytes]) -> None:
        self.of_token = list(map(_folded_token, tokens))
        self.units, self.unit_of = numbered(self.of_token)

    @cached_property
    def _alphabet(self) -> set[int]:
        return {unit[0] for unit in self.units if len(unit) == 1}

    def can_spell(self, folded: str) -> bool:
        return all(
            letter == " " or letter.encode() in self.units or self._alphabet.issuperset(letter.encode())
            for letter in set(folded)
        )


def numbered(texts: list[bytes]) -> tuple[dict[bytes, int], npt.NDArray[np.int64]]:
    """The different texts with the empty one first, and each one's number."""
    numbers = {text: number for number, text in enumerate(dict.fromkeys([b"", *texts]))}
    return numbers, np.array([numbers[text] for text in texts], np.int64)


def prefixes(texts: Iterable[bytes]) -> dict[bytes, int]:
    """The nodes of a trie, each after its parent. The root is 0."""
    nodes = {b"": 0}
    for text in texts:
        for length in range(1, len(text) + 1):
            nodes.setdefault(text[:length], len(nodes))
    return nodes


def spelling_arcs(nodes: Mapping[bytes, int], units: Mapping[bytes, int]) -> npt.NDArray[np.int64]:
    """Every step that a unit can take in a trie, as sorted lines of source, unit and target."""
    longest = max(map(len, units))
    arcs = [
        field
        for prefix, node in nodes.items()
        for cut in range(max(len(prefix) - longest, 0), len(prefix))
        if (unit := units.get(prefix[cut:]))
        for field in (nodes[prefix[:cut]], unit, node)
    ]
    table = np.array(arcs, np.int64).reshape(-1, 3)
    return table[np.lexsort((table[:, 1], table[:, 0]))]
