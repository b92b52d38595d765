"""Text as the scorers see it: letters in one case, with no punctuation, however a model cuts it into tokens."""

import unicodedata
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from earful.search.word_hashes import Spelling, spelling_of
from earful.spacing import has_unspaced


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
        self.units = {text: number for number, text in enumerate(dict.fromkeys([b"", *self.of_token]))}
        self.unit_of = np.array([self.units[text] for text in self.of_token], np.int64)

    @cached_property
    def spellings(self) -> Spelling[Any]:
        """What each token adds to a word. Digits add nothing, or a model of spelt-out text would make words of them."""
        texts = [token.decode(errors="ignore").replace(" ", "") for token in self.of_token]
        return spelling_of(["" if text.isdigit() else text for text in texts])

    @cached_property
    def ends_word(self) -> npt.NDArray[np.bool_]:
        """By token: whether the word before it is then whole."""
        starts = (token.decode(errors="ignore")[:1] for token in self.of_token)
        return np.array([start == " " or has_unspaced(start) for start in starts])

    @cached_property
    def _alphabet(self) -> set[int]:
        return {unit[0] for unit in self.units if len(unit) == 1}

    def can_spell(self, folded: str) -> bool:
        return all(
            letter == " " or letter.encode() in self.units or self._alphabet.issuperset(letter.encode())
            for letter in set(folded)
        )


def prefixes(texts: Iterable[bytes]) -> dict[bytes, int]:
    """The nodes of a trie, each after its parent. The root is 0."""
    nodes = {b"": 0}
    for text in texts:
        for length in range(1, len(text) + 1):
            nodes.setdefault(text[:length], len(nodes))
    return nodes
